"""Detection of noise, dust and JPEG artifacts in flat regions, such as sky.

The recovery of the radiance divides by the transmission, which must not amplify them.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter

FLAT_DETAIL, TEXTURED_DETAIL = 0.2 / 255, 0.45 / 255
"""A region's flatness falls from 1 to 0 between these amplitudes of detail in the thumbnail."""

MAX_NOISE_AMPLITUDE = 5 / 255
"""A larger deviation is a small object, such as a wire or a bird."""

_SMOOTHING_RADIUS = 4


def detect_flat_regions(thumbnail: Tensor) -> Tensor:
    """Return B×4×h×w: the smoothed B×3×h×w `thumbnail`, and then its local flatness in 0..1."""
    radius = _SMOOTHING_RADIUS
    smoothed = functional.pad(thumbnail, [radius] * 4, "replicate")
    for _ in range(radius):
        smoothed = apply_box_filter(smoothed)
    smoothed = smoothed[..., radius:-radius, radius:-radius]
    detail = (thumbnail - smoothed).mean(dim=1, keepdim=True).abs()
    detail = apply_box_filter(apply_box_filter(detail))
    flatness = ((TEXTURED_DETAIL - detail) / (TEXTURED_DETAIL - FLAT_DETAIL)).clamp(0, 1)
    return torch.cat([smoothed, apply_box_filter(flatness)], dim=1)


def extract_noise(image: Tensor, flat_regions: Tensor) -> Tensor:
    """Return the noise of a B×3×H×W image, given `detect_flat_regions` resized to H×W."""
    deviation = (image - flat_regions[:, :3]).clamp_(-MAX_NOISE_AMPLITUDE, MAX_NOISE_AMPLITUDE)
    return deviation.mul_(flat_regions[:, 3:])
