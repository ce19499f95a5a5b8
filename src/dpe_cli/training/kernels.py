"""Random point spread functions, and simulated errors in their measurement."""

import cv2
import numpy as np
from numpy.random import Generator

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import (
    create_disk_kernel,
    create_gaussian_kernel,
    create_motion_kernel,
)
from dpe_cli.training.degradations import sample_log_uniform


def create_shake_kernel(rng: Generator, extent: float) -> Array:
    """Return a camera-shake PSF: a smooth random trajectory, traversed at a varying speed.

    `extent` is the longer side of the trajectory's bounding box, in pixels.
    """
    harmonics = np.arange(1, 13)[:, None]
    amplitudes = rng.normal(size=(12, 2)) / harmonics ** rng.uniform(0.9, 2.2)
    times = np.linspace(0, rng.uniform(0.25, 1.0), int(12 * extent) + 32)[:, None, None]
    phases = rng.uniform(0, 2 * np.pi, (12, 2))
    points = (amplitudes * np.sin(2 * np.pi * harmonics * times + phases)).sum(axis=1)
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    return _rasterize_trajectory(points * extent / np.ptp(points, axis=0).max())


def smooth_kernel(kernel: Array, sigma: float) -> Array:
    """Convolve `kernel` with a 5×5 Gaussian of `sigma` pixels. Each side grows by 4 pixels."""
    return cv2.GaussianBlur(np.pad(kernel, 2), (5, 5), sigma, borderType=cv2.BORDER_CONSTANT)


def sample_kernel(rng: Generator) -> Array:
    """Return a normalized float32 PSF of camera shake, linear motion, defocus or Gaussian blur."""
    selector = rng.random()
    if selector < 0.72:
        extent = rng.uniform(6, 28) if selector < 0.58 else sample_log_uniform(rng, 3, 95)
        kernel = smooth_kernel(create_shake_kernel(rng, extent), rng.uniform(0.2, 0.75))
    elif selector < 0.80:
        length = sample_log_uniform(rng, 3, 60)
        kernel = create_motion_kernel(length, rng.choice([0, 90, *rng.uniform(0, 180, 4)]))
    elif selector < 0.89:
        kernel = create_disk_kernel(sample_log_uniform(rng, 1, 14))
    elif selector < 0.97:
        kernel = create_gaussian_kernel(sample_log_uniform(rng, 0.4, 4))
    else:
        sigmas = [sample_log_uniform(rng, 0.3, 3) for _ in range(2)]
        kernel = np.outer(*(create_gaussian_kernel(sigma).sum(axis=0) for sigma in sigmas))
    return np.asarray(kernel / kernel.sum(), np.float32)


def perturb_kernel(rng: Generator, kernel: Array) -> Array:
    """Return `kernel` with a random measurement error. Each side grows by 4 pixels."""
    strength = sample_log_uniform(rng, 0.05, 0.45)
    perturbed = smooth_kernel(kernel, rng.uniform(0.1, 0.35 + 0.6 * strength))
    field = cv2.GaussianBlur(rng.normal(size=perturbed.shape), (0, 0), rng.uniform(0.5, 2))
    perturbed = perturbed * np.exp(strength * (field - field.mean()) / field.std())
    perturbed = perturbed ** rng.uniform(1 - strength / 2, 1 + strength / 2)
    halo = cv2.GaussianBlur(perturbed, (0, 0), rng.uniform(1.5, 5))
    perturbed = perturbed + rng.uniform(0, strength / 3) * halo
    return np.asarray(perturbed / perturbed.sum(), np.float32)


def _rasterize_trajectory(points: Array) -> Array:
    """Return the PSF of N×2 (row, column) offsets with equal exposure, by bilinear splatting."""
    rows, columns = (
        np.maximum(1 - np.abs(offsets[:, None] - np.arange(-radius, radius + 1)), 0)
        for offsets, radius in zip(points.T, np.ceil(np.abs(points).max(axis=0)), strict=True)
    )
    return np.asarray(np.einsum("nr,nc->rc", rows, columns) / len(points))
