"""The conservation of local flux: the sum of the values in each neighborhood of an image.

The networks have a bias of about a thousandth of white, which is invisible in a photo but can
exceed the signal of a dark scene. The low frequencies of y, which have little noise, correct it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.imaging.fourier import concatenate_channels, split_channels
from dpe_cli.operators.fidelity import Operator

CELL_SIZE = 4
"""Flux is compared in cells of y with this side, smoothed over their neighbors."""

MIN_WEIGHT = 1e-3
"""A pixel's share of the correction is its value plus this, so that black can be raised too."""

MAX_BIAS = 0.004
"""The limit on the correction of a photo."""

SHADOW_LEVEL = 0.1
"""A photo's correction fades out from this level to twice it, where the bias is under 1%."""

MAX_CLIPPED_FRACTION = 0.1
"""With more pixels than this at black, the mean of a photo's cell is not its flux."""

MAX_REDISTRIBUTION_STEP_COUNT = 32
"""The limit on the steps of one pixel by which flux above white moves outward."""


class FluxCorrection:
    """The conversion of an iterate to an image with the local flux and the units of the input.

    In a dark scene, every difference in flux is corrected. In a photo, larger ones are deliberate:
    the networks undo blur in linear light, and noise that was clipped at black.

    Args:
        operator: The forward model.
        y: The B×C×H×W normalized observation.
        exposure: Its normalization.
        sources: The restored bright sources that were separated from `y`, if any.
    """

    def __init__(
        self, operator: Operator, y: Tensor, exposure: Exposure, sources: Tensor | None = None
    ) -> None:
        self._operator, self._exposure, self._sources = operator, exposure, sources
        self._cell_means = _compute_cell_means(y)
        if exposure.is_dark_scene:
            self._limits = torch.full_like(self._cell_means, math.inf)
        else:
            darkness = (2 - self._cell_means / SHADOW_LEVEL).clamp_(0, 1)
            is_unclipped = _compute_cell_means((y == 0).to(y.dtype)) < MAX_CLIPPED_FRACTION
            self._limits = MAX_BIAS * darkness * is_unclipped

    def apply(self, x: Tensor) -> Tensor:
        """Return the corrected and denormalized 1×C×H×W `x`, as a new tensor."""
        groups = map(split_channels, (x, self._cell_means, self._limits))
        x = concatenate_channels(list(map(self._correct_channels, *groups)))
        if self._sources is not None:
            x += self._sources
        exposure, white = self._exposure, self._exposure.normalized_white_level
        if exposure.is_dark_scene:
            x = _redistribute_excess(x, white)
        return exposure.denormalize(x.clamp_(exposure.bounds[0], white))

    def _correct_channels(self, x: Tensor, cell_means: Tensor, limits: Tensor) -> Tensor:
        """Take one Richardson-Lucy step on the low frequencies, which leaves black nearly black."""
        predicted = self._operator.apply(x)
        shape, predicted_means = predicted.shape[-2:], _compute_cell_means(predicted)
        del predicted
        errors = (cell_means - predicted_means).clamp_(-limits, limits)
        gains = errors.div_(predicted_means.abs() + MIN_WEIGHT).clamp_min_(-1)
        # The adjoint of downsampling spreads each value over more pixels.
        gains *= x.shape[-2:].numel() / shape.numel()
        gains = functional.interpolate(gains, shape, mode="bilinear")
        return self._operator.apply_adjoint(gains).mul_(x.abs().add_(MIN_WEIGHT)).add_(x)


def _compute_cell_means(y: Tensor) -> Tensor:
    """Return the local means of B×C×H×W `y`, on a grid that is `CELL_SIZE` times coarser."""
    return apply_box_filter(functional.avg_pool2d(y, CELL_SIZE, ceil_mode=True))


def _redistribute_excess(x: Tensor, limit: float) -> Tensor:
    """Move the flux above `limit` to the nearest pixels below it, modifying `x`."""
    for _ in range(MAX_REDISTRIBUTION_STEP_COUNT):
        if x.max() <= 1.001 * limit:
            break
        excess = (x - limit).clamp_min_(0)
        x = torch.sub(x, excess, out=x).add_(apply_box_filter(excess))
    return x
