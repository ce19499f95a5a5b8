"""Network architectures, their weight files, and the proposers that run them."""
