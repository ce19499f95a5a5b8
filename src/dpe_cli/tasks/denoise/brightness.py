"""The correction of the small shift in brightness and color that a denoiser leaves."""

import torch
from torch import Tensor
from torch.nn import functional

SIGMA = 16.0
"""The frequencies that a Gaussian of this many pixels passes are taken from the input."""

CELL_SIZE = 8
"""The correction is computed in cells of this side. Tiles start at multiples of it."""


def match_local_brightness(x: Tensor, y: Tensor) -> Tensor:
    """Return the 1×C×H×W `x` with the lowest frequencies of `y`, as a new tensor in 0..1.

    A pixel depends on those within 3 `SIGMA` + 2 `CELL_SIZE`, so overlapping tiles agree.
    """
    y_means, x_means = (functional.avg_pool2d(each, CELL_SIZE, ceil_mode=True) for each in (y, x))
    errors = _smooth(y_means - x_means) / _smooth(torch.ones_like(y_means[:, :1]))
    correction = functional.interpolate(errors, scale_factor=CELL_SIZE, mode="bilinear")
    return correction[..., : x.shape[-2], : x.shape[-1]].add_(x).clamp_(0, 1)


def _smooth(cells: Tensor) -> Tensor:
    """Filter 1×C×h×w `cells` with an unnormalized Gaussian, taking 0 beyond their edges."""
    sigma = SIGMA / CELL_SIZE
    radius = round(3 * sigma)
    taps = torch.arange(-radius, radius + 1, device=cells.device).div(sigma).square().div(-2).exp()
    channels = functional.conv2d(cells.transpose(0, 1), taps.view(1, 1, -1, 1), padding="same")
    return functional.conv2d(channels, taps.view(1, 1, 1, -1), padding="same").transpose(0, 1)
