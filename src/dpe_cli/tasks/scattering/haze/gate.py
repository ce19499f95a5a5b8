"""The decision whether an image has haze, by a logistic regression on the networks' outputs.

The networks' own logit takes a plain sky or backdrop for dense haze. The other features require
haze where the image has texture, which is where there is a scene to recover.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.tasks.scattering.cells import (
    CellStatistics,
    compute_dark_channel,
    downsample_to_cells,
    estimate_haze_airlight,
)

COEFFICIENTS = (
    -9.172,
    0.818,
    -4.416,
    3.744,
    -6.371,
    -1.409,
    1.296,
    -1.937,
    -6.984,
    -4.273,
    6.574,
    4.758,
    -3.082,
    2.725,
    3.457,
)
"""The weights of `compute_features`, from `examples/fit_haze_gate.py`."""

LOGIT_RANGE = (-0.25, 0.5)
"""The haze confidence rises from 0 to 1 between these log odds of the regression."""

NETWORK_LOGIT_RANGE, TEXTURED_FRACTION_RANGE = (2.25, 3.0), (0.3, 0.38)
"""It also rises over both of these ranges: on a textured image, a high logit of the networks is
reliable, and detects thin haze that the regression misses."""


def compute_haze_confidence(
    cells: CellStatistics, transmission: Tensor, haze_logit: Tensor
) -> Tensor:
    """Return the B×1×1×1 weight of the correction. See `compute_features` for the arguments."""
    features = compute_features(cells, transmission, haze_logit)
    confidence = _apply_ramp(features @ features.new_tensor(COEFFICIENTS), *LOGIT_RANGE)
    textured_fraction = _compute_texture_weights(cells).mean(dim=(1, 2, 3))
    network_confidence = _apply_ramp(haze_logit.flatten(), *NETWORK_LOGIT_RANGE)
    network_confidence *= _apply_ramp(textured_fraction, *TEXTURED_FRACTION_RANGE)
    return confidence.maximum(network_confidence).view_as(haze_logit)


def compute_features(cells: CellStatistics, transmission: Tensor, haze_logit: Tensor) -> Tensor:
    """Return the B×F inputs of the regression, of which the first is the constant 1.

    Args:
        cells: The statistics of the normalized thumbnail.
        transmission: The networks' B×1×H×W estimate.
        haze_logit: The networks' B×1×1×1 log odds of haze.
    """
    airlight = estimate_haze_airlight(cells).mean(dim=1, keepdim=True).clamp_min(0.2)
    dark_channel = compute_dark_channel(cells.minimum)
    local_maximum = functional.max_pool2d(cells.maximum.amax(dim=1, keepdim=True), 3, 1, 1)
    saturation = 1 - cells.mean.amin(dim=1) / (cells.mean.amax(dim=1).clamp_min(0) + 0.02)
    opacity = 1 - downsample_to_cells(transmission)
    textured, uniform = _compute_texture_weights(cells), torch.ones_like(opacity)
    features = [
        torch.ones_like(haze_logit),
        haze_logit,
        airlight,
        textured.mean(dim=(1, 2, 3)),
        (cells.minimum.amin(dim=1) > 0.96).float().mean(dim=(1, 2)),
        (_compute_weighted_quantiles(cells.texture, uniform, 0.1, 0.9, 0.99) + 0.003).log(),
        _compress(_compute_weighted_quantiles(dark_channel / airlight, uniform, 0.25, 0.85)),
        _compress(
            _compute_weighted_quantiles(dark_channel / (local_maximum + 0.05), textured, 0.5)
        ),
        _compress(_compute_weighted_quantiles(opacity, textured, 0.85)),
        _compute_weighted_quantiles(saturation, textured, 0.95),
        cells.compute_colorfulness(),
        _compute_vertical_slope(dark_channel, textured),
    ]
    return torch.cat([feature.reshape(len(haze_logit), -1) for feature in features], dim=1)


def _apply_ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _compute_texture_weights(cells: CellStatistics) -> Tensor:
    """Return positive B×1×h×w weights, which are about 0 in plain cells and 1 in textured ones."""
    return _apply_ramp(cells.texture, 0.003, 0.015) + 1e-4


def _compress(values: Tensor) -> Tensor:
    return (values.clamp(0, 2) + 0.01).sqrt()


def _compute_weighted_quantiles(values: Tensor, weights: Tensor, *levels: float) -> Tensor:
    """Return the quantiles of each image's `values` at L `levels`, as B×L."""
    sorted_values, order = values.flatten(1).sort()
    cumulative = weights.flatten(1).gather(1, order).cumsum(dim=1)
    indices = torch.searchsorted(cumulative, cumulative[:, -1:] * values.new_tensor(levels))
    return sorted_values.gather(1, indices.clamp_max(order.shape[1] - 1))


def _compute_vertical_slope(values: Tensor, weights: Tensor) -> Tensor:
    """Return how much B×1×h×w `values` rise toward the top, as haze does with distance."""
    weights = weights / weights.sum(dim=(2, 3), keepdim=True)
    heights = torch.linspace(1, -1, values.shape[2]).to(values)[:, None]
    heights = heights - (weights * heights).sum(dim=(2, 3), keepdim=True)
    variance = (weights * heights.square()).sum(dim=(2, 3))
    return (weights * heights * values).sum(dim=(2, 3)) / (variance + 0.05)
