"""Restoration on the identity operator by the blind model, for `denoise` and blind `deblur`."""
