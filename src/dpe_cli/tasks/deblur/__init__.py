"""Deconvolution, with a given or an estimated point spread function."""
