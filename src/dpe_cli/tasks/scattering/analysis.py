"""The analysis of one image: its thumbnail, its exposure and the initial estimate of the medium."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from dpe_cli.imaging.border import ContentRegion, detect_content_region
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_color_channels, get_visible_mask
from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.operators.scattering import Medium
from dpe_cli.plugin.results import Analysis
from dpe_cli.tasks.scattering.graphics import is_graphic
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.thumbnail import Preview

MIN_VALUE_RANGE = 3.5 / 255
"""An image is flat if every channel of its smoothed thumbnail spans less than this."""


@dataclass(frozen=True, kw_only=True)
class ScatteringAnalysis(Analysis):
    """The analysis of dehaze and underwater, whose `pixels` are the h×w×3 float32 thumbnail.

    Attributes:
        original: The input's pixel array, at full size.
        region: The part of `original` inside any border. All estimates refer to its bounding box.
        exposure: The normalization of both the thumbnail and `original`.
        medium_type: Air or water.
        initial_medium: The estimate from the normalized thumbnail, on the CPU.
        strength: The `strength` option, or 0 for a flat image or a graphic.
    """

    original: Array
    region: ContentRegion
    exposure: Exposure
    medium_type: MediumType
    initial_medium: Medium
    strength: float

    def get_medium(self, device: torch.device) -> Medium:
        """Return `initial_medium` on `device`."""
        airlight, attenuation = self.initial_medium.airlight, self.initial_medium.attenuation
        return Medium(airlight.to(device), None if attenuation is None else attenuation.to(device))


def analyze_scattering(
    original: Array, medium_type: MediumType, strength: float
) -> ScatteringAnalysis:
    """Analyze a pixel array. A flat one or a graphic has no haze, and gets a `strength` of 0."""
    region = detect_content_region(original)
    pixels = region.extract_content(original)
    preview = Preview.from_pixels(pixels)
    thumbnail = preview.create_thumbnail()
    exposure = Exposure.estimate(get_color_channels(pixels), get_visible_mask(pixels))
    is_clear = _is_flat(thumbnail / exposure.scale) or is_graphic(preview.convert_to_gray())
    return ScatteringAnalysis(
        pixels=thumbnail,
        original=original,
        region=region,
        exposure=exposure,
        medium_type=medium_type,
        initial_medium=medium_type.estimate_medium(exposure.normalize(to_tensor(thumbnail))),
        strength=0 if is_clear else strength,
    )


def _is_flat(thumbnail: Array) -> bool:
    return bool(np.ptp(cv2.blur(thumbnail, (3, 3)), axis=(0, 1)).max() < MIN_VALUE_RANGE)
