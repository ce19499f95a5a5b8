"""Measurements that rule out blur estimation from the image alone, before the kernel search."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.fourier import compute_power
from dpe_cli.tasks.deblur.blind.regions import Regions
from dpe_cli.tasks.deblur.blind.spectra import index_lags

FINE_SIGMA, COARSE_SIGMA = 0.7, 2.0
"""The Gaussian scales at which an edge's slope is compared, in pixels."""

DIRECTION_COUNT = 8

CELL_SIZE = 16
"""Each cell of this side contributes its steepest slope, so that no single edge dominates."""

STRONG_CELL_FRACTION = 1 / 30

OVERLAY_CELL_FRACTION, OVERLAY_CELL_OFFSET = 0.1, 600
"""This fraction of the cells in excess of the offset may be a sharp overlay, such as a date."""

MIN_COARSE_SLOPE, EDGELESS_STEEPNESS = 2e-3, 3.0
"""A direction whose slopes are far below this has this steepness, as it shows no blur."""

CENTRAL_LOBE_CORRELATION = 0.6
"""The autocorrelation's central lobe is the connected region above this value."""

_BORDER_WIDTH = 3


def compute_edge_steepness(regions: Regions) -> float:
    """Return the ratio of fine to coarse slope of the strongest edges, in the softest direction.

    It is about 2.6 for an ideal step, higher for thin lines and fine texture, and tends to 1 as
    the edges widen. Any blur widens the edges in at least one direction.
    """
    fine_slopes, coarse_slopes = (
        _compute_strongest_slopes(regions, sigma) for sigma in (FINE_SIGMA, COARSE_SIGMA)
    )
    fine_slopes += EDGELESS_STEEPNESS * MIN_COARSE_SLOPE
    return float((fine_slopes / (coarse_slopes + MIN_COARSE_SLOPE)).min())


def compute_periodicity(regions: Regions) -> float:
    """Return the peak of the gradients' normalized autocorrelation outside its central lobe.

    It is near 1 for a periodic image, which cannot determine a kernel: moving part of the kernel
    by one period changes nothing. The ridge of straight edges belongs to the central lobe.
    """
    gradients = _compute_smoothed_gradients(regions, sigma=1.0)
    gradients -= gradients.mean(dim=(2, 3), keepdim=True)
    height, width = gradients.shape[2:]
    max_lags = height // 3, width // 3
    shape = torch.Size(cv2.getOptimalDFTSize(side + side // 3) for side in (height, width))
    power = compute_power(torch.fft.rfft2(gradients, shape)).sum(dim=(0, 1))
    window = index_lags(tuple(2 * max_lag + 1 for max_lag in max_lags), shape)
    correlation = torch.from_numpy(torch.fft.irfft2(power, shape).numpy()[window])
    row_lags, column_lags = (torch.arange(-max_lag, max_lag + 1).abs() for max_lag in max_lags)
    correlation /= torch.outer(height - row_lags, width - column_lags)
    values = (correlation / correlation[max_lags].clamp_min(1e-12)).numpy()
    _, labels = cv2.connectedComponents((values > CENTRAL_LOBE_CORRELATION).view(np.uint8))
    return float(values[labels != labels[max_lags]].max(initial=0))


def _compute_strongest_slopes(regions: Regions, sigma: float) -> Tensor:
    """Return, for each direction, the mean of the peak slopes of the strongest cells."""
    horizontal, vertical = _compute_smoothed_gradients(regions, sigma)
    angles = torch.arange(DIRECTION_COUNT) * torch.pi / DIRECTION_COUNT
    derivatives = (horizontal * angle.cos() + vertical * angle.sin() for angle in angles)
    peaks = torch.stack(
        [functional.max_pool2d(each.abs_(), CELL_SIZE).flatten() for each in derivatives]
    )
    cell_count = peaks.shape[1]
    overlay_count = round(OVERLAY_CELL_FRACTION * max(cell_count - OVERLAY_CELL_OFFSET, 0))
    strong_count = max(round(STRONG_CELL_FRACTION * cell_count), 2)
    return peaks.topk(overlay_count + strong_count).values[:, overlay_count:].mean(dim=1)


def _compute_smoothed_gradients(regions: Regions, sigma: float) -> Tensor:
    """Return 2×N×H×W gradients at pixel corners, without a border, and 0 near transparency."""
    smoothed = np.stack([cv2.GaussianBlur(gray, (0, 0), sigma) for gray in regions.gray])
    horizontal, vertical = np.diff(smoothed, axis=2), np.diff(smoothed, axis=1)
    gradients = np.stack(
        [horizontal[:, 1:] + horizontal[:, :-1], vertical[..., 1:] + vertical[..., :-1]]
    )
    footprint = np.ones((round(6 * COARSE_SIGMA) + 1,) * 2, np.uint8)
    for index, mask in enumerate(regions.transparent_mask):
        gradients[:, index] *= cv2.dilate(mask.view(np.uint8), footprint)[1:, 1:] == 0
    interior = slice(_BORDER_WIDTH, -_BORDER_WIDTH)
    return torch.from_numpy(gradients[..., interior, interior] / 2)
