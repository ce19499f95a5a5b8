"""Super-resolution by 2, 3 or 4."""
