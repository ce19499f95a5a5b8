"""Filling the pixels that a mask marks."""
