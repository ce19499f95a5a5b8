"""The decision whether, and at which size, the blind model runs after the uniform kernel."""

import numpy as np

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array
from dpe_cli.models.base import StagedModel
from dpe_cli.tasks.deblur.blind.estimation import (
    MAX_PERIODICITY,
    SHARP_STEEPNESS,
)
from dpe_cli.tasks.deblur.blind.image_evidence import compute_edge_steepness, compute_periodicity
from dpe_cli.tasks.deblur.blind.regions import RegionSelector
from dpe_cli.tasks.deblur.local_blur import LocalPass
from dpe_cli.tasks.deblur.previews import (
    MIN_CORRECTION,
    MIN_REDUCED_SIDE,
    Preview,
    compute_previews,
    get_coarsest_reduction,
)

MIN_SHARPENING, MIN_SHARP_IMAGE_SHARPENING = 1.05, 1.25
"""The `Preview.sharpening` that shows blur, in any image and in one with sharp edges."""

TEXTURE_PERIODICITY, TEXTURE_STEEPNESS = 0.62, 2.0
"""An image above both is a regular texture, whose repeated edges the model takes for motion."""

SHARP_IMAGE_WEIGHT = 0.7
"""The weight of the pass in an image with sharp edges, whose soft regions may be deliberate."""


def select_local_pass(pixels: Array, exposure: Exposure, model: StagedModel) -> LocalPass | None:
    """Return the local pass of an image, or None if there is no evidence of blur.

    Args:
        pixels: The pixel array. Transparent pixels, such as those outside a mask, are ignored.
        exposure: Its normalization.
        model: The blind model, on the solver's device.
    """
    if min(pixels.shape[:2]) < MIN_REDUCED_SIDE or _is_flux_measurement(pixels, exposure):
        return None
    selector = RegionSelector(pixels, exposure.scale)
    regions = selector.select_regions(1)
    periodicity, steepness = compute_periodicity(regions), compute_edge_steepness(regions)
    if periodicity > (TEXTURE_PERIODICITY if steepness > TEXTURE_STEEPNESS else MAX_PERIODICITY):
        return None
    max_reduction = _find_max_reduction(selector)
    is_sharp = max_reduction == 1 and steepness > SHARP_STEEPNESS
    min_sharpening = MIN_SHARP_IMAGE_SHARPENING if is_sharp else MIN_SHARPENING
    previews = compute_previews(pixels, exposure, model, max_reduction)
    # The last window can lack the sharp regions by which the model recognizes a missed focus.
    if not any(_has_blur_evidence(preview, min_sharpening) for preview in previews[-2:]):
        return None
    return LocalPass(previews[-1].reduction, SHARP_IMAGE_WEIGHT if is_sharp else 1.0)


def _has_blur_evidence(preview: Preview, min_sharpening: float) -> bool:
    return bool(preview.energy.mean() > MIN_CORRECTION**2 and preview.sharpening > min_sharpening)


def _is_flux_measurement(pixels: Array, exposure: Exposure) -> bool:
    """Return whether the image is like a star field, whose flux the model would not conserve."""
    return exposure.is_dark_scene and pixels.dtype != np.uint8


def _find_max_reduction(selector: RegionSelector) -> int:
    """Return the power of 2 after the last one at which the image's strongest edges are soft.

    Blur that only a further reduction reveals is taken to be a deliberately blurred background.
    The search runs from coarse to fine, because noise can make the full-size image seem sharp.
    """
    reduction = get_coarsest_reduction(selector.gray.shape)
    while reduction > 1:
        if compute_edge_steepness(selector.select_regions(2 / reduction)) <= SHARP_STEEPNESS:
            break
        reduction //= 2
    return reduction
