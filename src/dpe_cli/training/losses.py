"""Losses with one value for each sample, from B×C×H×W squared errors and a B×1×H×W loss mask.

The logarithm gives one decibel the same weight on samples with a low and with a high error.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

MSE_FLOOR = 1e-4
"""Added to the mean squared error, so that a sample with a lower error has less weight."""


def compute_masked_mean(values: Tensor, loss_mask: Tensor) -> Tensor:
    """Return each sample's mean of `values`, weighted by `loss_mask`."""
    return (values * loss_mask).mean(dim=(1, 2, 3)) / loss_mask.mean(dim=(1, 2, 3))


def compute_log_mse(squared_errors: Tensor, loss_mask: Tensor) -> Tensor:
    """Return each sample's log(MSE + `MSE_FLOOR`)."""
    return (compute_masked_mean(squared_errors, loss_mask) + MSE_FLOOR).log()


def compute_log_local_rms(
    squared_errors: Tensor, loss_mask: Tensor, floor: float = MSE_FLOOR
) -> Tensor:
    """Return twice the logarithm of each sample's mean RMS error over 4×4 cells.

    As with an L1 loss, unpredictable texture adds less noise to the gradient than it does with MSE.
    """
    coverage = functional.avg_pool2d(loss_mask, 4, ceil_mode=True)
    masked_errors = squared_errors.mean(dim=1, keepdim=True) * loss_mask
    cell_errors = functional.avg_pool2d(masked_errors, 4, ceil_mode=True)
    cell_rms = (cell_errors / (coverage + 1e-6) + floor).sqrt()
    return 2 * (compute_masked_mean(cell_rms, coverage) + math.sqrt(floor)).log()


def compute_log_spectral_error(errors: Tensor, floor: float = MSE_FLOOR) -> Tensor:
    """Return twice the logarithm of the mean Fourier magnitude of each sample's signed `errors`."""
    spectra = torch.view_as_real(torch.fft.rfft2(errors, norm="ortho"))
    return 2 * (spectra.abs().mean(dim=(1, 2, 3, 4)) + math.sqrt(floor) / 2).log()
