"""Parametric point spread functions (PSFs) and resampling kernels.

A PSF has odd sides and sums to 1. A sampling kernel holds the weights of the high-resolution pixels
in one low-resolution pixel. It is centered on that pixel, so its sides have the scale's parity.
"""

import math
from collections.abc import Callable

import numpy as np

from dpe_cli.imaging.image import Array


def create_gaussian_kernel(sigma: float) -> Array:
    """Return a Gaussian PSF with a standard deviation of `sigma` pixels, truncated at 3.5 σ."""
    radius = math.ceil(3.5 * sigma)
    profile = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(np.outer(profile, profile) / profile.sum() ** 2)


def create_disk_kernel(radius: float) -> Array:
    """Return a defocus PSF: each pixel's coverage by a disk of `radius` pixels."""
    size, oversampling = 2 * math.ceil(radius - 0.5) + 1, 8
    offsets = (np.arange(size * oversampling) + 0.5) / oversampling - size / 2
    is_inside = np.hypot(offsets[:, None], offsets) <= max(radius, 0.5)
    coverage = is_inside.reshape(size, oversampling, size, oversampling).sum(axis=(1, 3))
    return np.asarray(coverage / coverage.sum())


def create_motion_kernel(length: float, angle: float) -> Array:
    """Return a linear motion PSF of `length` pixels, `angle` degrees counterclockwise from +x.

    >>> create_motion_kernel(5, 0).tolist()
    [[0.2, 0.2, 0.2, 0.2, 0.2]]
    """
    direction = np.array([-math.sin(math.radians(angle)), math.cos(math.radians(angle))]).round(9)
    # The weight falls to 0 within one pixel of the segment, which adds the last pixel of length.
    half_length = max(length - 1, 0) / 2
    radii = np.ceil(np.abs(direction) * half_length).astype(int)
    offsets = np.moveaxis(np.indices(tuple(2 * radii + 1)), 0, -1) - radii
    nearest = (offsets @ direction).clip(-half_length, half_length)[..., None] * direction
    weights = np.maximum(1 - np.linalg.norm(offsets - nearest, axis=-1), 0)
    return np.asarray(weights / weights.sum())


def evaluate_cubic(offsets: Array, a: float = -0.5) -> Array:
    """Evaluate Keys' cubic kernel. The default `a` gives the bicubic of MATLAB and Pillow."""
    t = np.abs(offsets)
    inner, outer = ((a + 2) * t - (a + 3)) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4)
    return np.asarray(np.where(t <= 1, inner, outer * (t < 2)))


def evaluate_lanczos(offsets: Array, lobe_count: int = 3) -> Array:
    """Evaluate the Lanczos kernel with `lobe_count` lobes on each side."""
    window = np.sinc(offsets / lobe_count)
    return np.asarray(np.sinc(offsets) * window * (np.abs(offsets) < lobe_count))


def build_sampling_kernel(profile: Callable[[Array], Array], scale: int, radius: int = 2) -> Array:
    """Return the separable sampling kernel of a 1-D resampling filter.

    Args:
        profile: The filter, as a function of offsets in low-resolution pixels.
        scale: The downsampling factor.
        radius: The filter's support, in low-resolution pixels.
    """
    size = 2 * radius * scale + scale % 2
    weights = profile((np.arange(size) - (size - 1) / 2) / scale)
    return np.asarray(np.outer(weights, weights) / weights.sum() ** 2)


def center_sampling_kernel(kernel: Array, scale: int) -> Array:
    """Convert a PSF to a sampling kernel, shifting by half a pixel where the parity differs."""
    half_pixel_shift = evaluate_lanczos(np.arange(6) - 2.5)
    half_pixel_shift /= half_pixel_shift.sum()
    for axis, size in enumerate(kernel.shape):
        if (size - scale) % 2:
            kernel = np.apply_along_axis(np.convolve, axis, kernel, half_pixel_shift)
    return kernel
