"""Periodic filtering of 2-D float32 arrays, with spectra in OpenCV's packed (CCS) layout.

The search transforms thousands of small images, for which this is twice as fast as PyTorch.
A packed spectrum is a real array of the image's shape. A *gain* is a real frequency response that
is stored at both the real and the imaginary positions, so that `*` and `/` apply it.
"""

from functools import lru_cache

import cv2
import numpy as np

from dpe_cli.imaging.image import Array

type Shape = tuple[int, ...]


def compute_spectrum(image: Array) -> Array:
    """Return the packed spectrum of `image`."""
    return cv2.dft(image)


def invert_spectrum(spectrum: Array) -> Array:
    """Return the image of a packed `spectrum`."""
    return cv2.idft(spectrum, flags=cv2.DFT_SCALE)


def convolve_spectra(first: Array, second: Array) -> Array:
    """Return the complex product of two packed spectra."""
    return cv2.mulSpectrums(first, second, 0)


def correlate_spectra(first: Array, second: Array) -> Array:
    """Return the complex product of `first` and the conjugate of `second`."""
    return cv2.mulSpectrums(first, second, 0, conjB=True)


def compute_packed_otf(kernel: Array, shape: Shape) -> Array:
    """Return the spectrum of `kernel`, which is centered at `size // 2` and fits in `shape`."""
    padded = np.zeros(shape, np.float32)
    padded[index_lags(kernel.shape, shape)] = kernel
    return compute_spectrum(padded)


def convert_to_gain(real_spectrum: Array) -> Array:
    """Return the gain of a packed spectrum whose imaginary parts are 0."""
    return convolve_spectra(real_spectrum, np.ones_like(real_spectrum))


def compute_power_gain(spectrum: Array) -> Array:
    """Return |`spectrum`|² as a gain."""
    return convert_to_gain(correlate_spectra(spectrum, spectrum))


@lru_cache(maxsize=8)
def compute_laplacian_gain(shape: Shape) -> Array:
    """Return the gain of ∇ᵀ∇. The result is cached, and must not be modified."""
    stencil = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]])
    return convert_to_gain(compute_packed_otf(stencil, shape)).clip(0)


def index_lags(window_shape: Shape, shape: Shape) -> tuple[Array, ...]:
    """Return the index of a window that is centered on the origin of a periodic array."""
    pairs = zip(window_shape, shape, strict=True)
    return np.ix_(*((np.arange(size) - size // 2) % period for size, period in pairs))


def compute_gradients(image: Array) -> tuple[Array, Array]:
    """Return the periodic horizontal and vertical forward differences of `image`."""
    horizontal, vertical = np.empty_like(image), np.empty_like(image)
    for difference, values in ((horizontal.T, image.T), (vertical, image)):
        np.subtract(values[1:], values[:-1], out=difference[:-1])
        difference[-1] = values[0] - values[-1]
    return horizontal, vertical


def apply_gradient_adjoint(horizontal: Array, vertical: Array) -> Array:
    """Apply the adjoint of `compute_gradients`."""
    result = -horizontal - vertical
    for total, values in ((result.T, horizontal.T), (result, vertical)):
        total[1:] += values[:-1]
        total[0] += values[-1]
    return result
