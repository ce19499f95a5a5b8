"""Blind estimation of the point spread function, for an image that comes without a kernel."""
