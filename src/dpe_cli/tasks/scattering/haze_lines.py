"""The transmission estimate by haze-lines (Berman, Treibitz and Avidan, CVPR 2016 and BMVC 2017).

In RGB space, the pixels of one radiance lie on a line through the airlight. The distance of each
from the airlight is t times that of the least hazy one.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dpe_cli.operators.scattering import MIN_TRANSMISSION, Medium

LATITUDE_COUNT, LONGITUDE_COUNT = 15, 32
"""Directions are quantized into bins of equal area, with the neutral axis at a bin's center."""

MIN_CONFIDENCE = 0.01

_OPPONENT_AXES = ((1, 1, 1), (1, -2, 1), (1, 0, -1))


class TransmissionEstimate(NamedTuple):
    """A `transmission` map and the `confidence` in each of its values: B×1×H×W, in 0..1."""

    transmission: Tensor
    confidence: Tensor


def estimate_transmission(image: Tensor, medium: Medium) -> TransmissionEstimate:
    """Estimate the transmission of each pixel of a B×3×H×W image from its haze-line."""
    airlight, attenuation = medium.airlight, medium.attenuation
    offsets = image - airlight
    # J ≥ 0 bounds t from below. A channel with almost no airlight gives no reliable bound.
    lower_bound = (-offsets / airlight.clamp_min(0.1)).clamp_min_(0)
    if attenuation is not None:
        offsets = offsets.sign() * offsets.abs() ** (1 / attenuation)
        lower_bound = lower_bound ** (1 / attenuation)
    lower_bound = lower_bound.amax(dim=1, keepdim=True)

    axes = offsets.new_tensor(_OPPONENT_AXES)
    axes /= axes.norm(dim=1, keepdim=True)
    gray, green_magenta, red_blue = (axes @ offsets.flatten(2)).unbind(1)
    radius = (gray.square() + green_magenta.square() + red_blue.square()).sqrt_().clamp_min_(1e-6)
    latitude = ((red_blue / radius + 1) * (LATITUDE_COUNT / 2)).long().clamp_(0, LATITUDE_COUNT - 1)
    longitude = (green_magenta.atan2(gray) * (LONGITUDE_COUNT / math.tau)).round_().long()
    line_indices = latitude * LONGITUDE_COUNT + longitude % LONGITUDE_COUNT

    transmission = (radius / _reduce_lines(radius, line_indices, "amax")).view_as(lower_bound)
    return TransmissionEstimate(
        transmission.maximum(lower_bound).clamp_(MIN_TRANSMISSION, 1),
        _compute_confidence(radius, line_indices).view_as(lower_bound),
    )


def _compute_confidence(radius: Tensor, line_indices: Tensor) -> Tensor:
    """Return B×N weights that are low on lines with few pixels, or with all at one `radius`."""
    pixel_count = _reduce_lines(torch.ones_like(radius), line_indices, "sum")
    mean = _reduce_lines(radius, line_indices, "sum") / pixel_count
    mean_square = _reduce_lines(radius.square(), line_indices, "sum") / pixel_count
    deviation = (mean_square - mean.square()).clamp_min_(0).sqrt_()
    deviation /= deviation.amax(dim=1, keepdim=True).clamp_min_(1e-3)
    confidence = (3 * deviation - 0.3).clamp_(0, 1) * (pixel_count / 50).clamp_max_(1)
    return confidence.clamp_min_(MIN_CONFIDENCE)


def _reduce_lines(values: Tensor, line_indices: Tensor, reduction: str) -> Tensor:
    """Replace each of B×N `values` by the `reduction` over all values of its line.

    CUDA adds in an arbitrary order, so a float32 accumulator would differ between runs.
    """
    reduced = values.new_zeros(len(values), LATITUDE_COUNT * LONGITUDE_COUNT, dtype=torch.float64)
    reduced.scatter_reduce_(1, line_indices, values.double(), reduction)
    return reduced.to(values.dtype).gather(1, line_indices)
