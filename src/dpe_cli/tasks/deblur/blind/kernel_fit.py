"""The kernel step, which fits the blur from latent to observed edges."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.spectra import (
    compute_laplacian_gain,
    compute_packed_otf,
    compute_spectrum,
    convert_to_gain,
    correlate_spectra,
    index_lags,
    invert_spectrum,
)


class FitSettings(NamedTuple):
    """The settings of `fit_kernel`. The weights are relative to the edges' energy.

    Attributes:
        ridge_weight: The weight of ‖k‖², which keeps faint paths connected.
        smoothness_weight: The weight of ‖∇k‖².
        l1_weight: The weight of ‖k‖₁ times the initial peak, which suppresses a diffuse floor.
        iteration_count: The number of accelerated projected gradient steps.
    """

    ridge_weight: float
    smoothness_weight: float
    l1_weight: float
    iteration_count: int


def fit_kernel(
    latent_spectra: Sequence[Array],
    observed_spectra: Sequence[Array],
    kernel: Array,
    settings: FitSettings,
) -> Array:
    """Return a nonnegative k for which k ∗ latent ≈ observed.

    The normal equations need the correlations only at lags within the kernel's support, so the
    iteration runs on a small grid.

    Args:
        latent_spectra: The packed spectra of the latent image's two gradients.
        observed_spectra: The same for the blurred image.
        kernel: The initial value, whose shape the result has. The result is not normalized.
        settings: The regularization and the iteration count.
    """
    height, width = kernel.shape
    autocorrelation = _correlate(latent_spectra, latent_spectra, (2 * height - 1, 2 * width - 1))
    if (energy := float(autocorrelation.max())) < 1e-9:
        return kernel
    cross_correlation = _correlate(observed_spectra, latent_spectra, kernel.shape)

    grid_shape = tuple(cv2.getOptimalDFTSize(side) for side in autocorrelation.shape)
    gain = convert_to_gain(compute_packed_otf(autocorrelation / energy, grid_shape))
    gain += settings.ridge_weight + settings.smoothness_weight * compute_laplacian_gain(grid_shape)
    target = (cross_correlation / energy - settings.l1_weight * kernel.max()) / gain.max()
    gain /= gain.max()
    grid = np.zeros(grid_shape, np.float32)
    extrapolated = grid[:height, :width]
    extrapolated[...] = kernel
    for index in range(settings.iteration_count):
        response = invert_spectrum(compute_spectrum(grid) * gain)[:height, :width]
        updated = np.maximum(extrapolated + target - response, 0)
        extrapolated[...] = updated + index / (index + 3) * (updated - kernel)
        kernel = updated
    return kernel


def _correlate(first: Sequence[Array], second: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Return the summed correlation of pairs of spectra, in a window of `shape` around lag 0."""
    spectrum = np.add(*map(correlate_spectra, first, second))
    return np.asarray(invert_spectrum(spectrum)[index_lags(shape, spectrum.shape)])


def create_delta_kernel() -> Tensor:
    """Return the identity of convolution."""
    return torch.ones(1, 1)


def compute_spread(kernel: Tensor) -> float:
    """Return the standard deviation along the kernel's principal axis, in pixels.

    >>> compute_spread(torch.tensor([[0.5, 0, 0.5]]))
    1.0
    """
    positions = np.indices(kernel.shape).reshape(2, -1)
    covariance = np.cov(positions, aweights=kernel.flatten().numpy(), bias=True)
    return math.sqrt(max(np.linalg.eigvalsh(covariance)[-1], 0))
