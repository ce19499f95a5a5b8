"""Denoising with the blind model."""
