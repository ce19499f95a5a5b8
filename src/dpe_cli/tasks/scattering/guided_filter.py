"""Edge-aware upsampling of a map with the guided filter (He, Sun and Tang, 2013)."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter

REGULARIZATION = 3e-4
"""ε. A color variation with a lower variance is not treated as an edge."""

CHUNK_PIXEL_COUNT = {"cpu": 2**17, "cuda": 2**23}
"""The size of a row chunk, by device type. On a CPU, its channels should stay in cache."""


def fit_coefficients(guide: Tensor, values: Tensor) -> Tensor:
    """Return the 1×4×h×w coefficients (a, b) for which `values` ≈ a · `guide` + b near each pixel.

    Args:
        guide: 1×3×h×w.
        values: 1×1×h×w.
    """
    guide, values = guide[0].double(), values[0].double()
    guide_mean, value_mean = _compute_local_mean(guide), _compute_local_mean(values)
    covariance = _compute_local_mean(guide * guide[:, None]) - guide_mean * guide_mean[:, None]
    matrices = covariance.permute(2, 3, 0, 1) + REGULARIZATION * torch.eye(3).to(guide)
    cross_covariance = _compute_local_mean(guide * values) - guide_mean * value_mean
    slopes = torch.linalg.solve(matrices, cross_covariance.movedim(0, 2)).movedim(2, 0)
    intercept = value_mean - (slopes * guide_mean).sum(dim=0)
    return apply_box_filter(torch.cat([slopes, intercept]))[None].float()


def apply_coefficients(coefficients: Tensor, guide: Tensor) -> Tensor:
    """Return a · `guide` + b as 1×1×H×W, for `coefficients` that are resized to the guide's H×W."""
    values = torch.addcmul(coefficients[:, 3:], coefficients[:, :1], guide[:, :1])
    for channel in (1, 2):
        values.addcmul_(coefficients[:, channel, None], guide[:, channel, None])
    return values


def iterate_upsampled_rows(maps: Tensor, height: int, width: int) -> Iterator[tuple[slice, Tensor]]:
    """Resize 1×C×h×w `maps` bilinearly to `height`×`width`, and yield (rows, values) in chunks."""
    source_height = maps.shape[2]
    widened = functional.interpolate(maps, (source_height, width), mode="bilinear")
    positions = (torch.arange(height).double() + 0.5) * (source_height / height) - 0.5
    positions = positions.clamp(0, source_height - 1)
    row_count = max(CHUNK_PIXEL_COUNT[maps.device.type] // width, 1)
    for top in range(0, height, row_count):
        rows = slice(top, top + row_count)
        chunk_positions = positions[rows]
        start, stop = int(chunk_positions[0]), min(int(chunk_positions[-1]) + 2, source_height)
        weights = (1 - (chunk_positions[:, None] - torch.arange(start, stop)).abs()).clamp_min(0)
        yield rows, weights.to(widened) @ widened[:, :, start:stop]


def _compute_local_mean(values: Tensor) -> Tensor:
    return apply_box_filter(apply_box_filter(values))
