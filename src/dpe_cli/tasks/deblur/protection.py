"""The changes to an analysis that keep the regions which contradict a given kernel."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from dpe_cli.errors import Message, Parameter
from dpe_cli.imaging.border import ContentRegion
from dpe_cli.imaging.image import Array, get_color_channels, get_visible_mask
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.plugin.results import Unchanged
from dpe_cli.tasks.deblur.analysis import DeblurAnalysis, Frame
from dpe_cli.tasks.deblur.band_energy import CELL_SIZE
from dpe_cli.tasks.deblur.kernel_mismatch import KeptRegions
from dpe_cli.tasks.deblur.sharp_frame import find_framed_region
from dpe_cli.tasks.deblur.sharp_regions import find_sharp_regions

MIN_RESTORED_FRACTION = 1e-4
"""If less of an image would be restored, all of it stays unchanged without a solve."""


def protect_sharp_regions(
    analysis: DeblurAnalysis,
    is_noise_given: bool,
    color_analysis: DeblurAnalysis | None = None,
) -> DeblurAnalysis | Unchanged:
    """Return `analysis` with the `kept_regions` and `frame` of a given kernel, and a warning.

    Args:
        analysis: The result of `analyze_blur`.
        is_noise_given: Whether `analysis.noise` is the user's, as opposed to an estimate.
        color_analysis: For the K channel of CMYK, the analysis of CMY, whose regions are kept too.
    """
    if color_analysis and (color_analysis.kept_regions or color_analysis.frame):
        content_region = color_analysis.frame.region if color_analysis.frame else None
    else:
        content_region = _find_content_region(analysis)
    pixels = content_region.extract_content(analysis.pixels) if content_region else analysis.pixels
    noise = (
        estimate_noise(pixels, analysis.kernel)
        if is_noise_given or content_region
        else analysis.noise
    )
    regions = find_sharp_regions(pixels, analysis.kernel, noise, analysis.exposure)
    if color_regions := color_analysis and color_analysis.kept_regions:
        weights = np.maximum(color_regions.weights, regions.weights if regions else 0)
        regions = replace(color_regions, weights=weights)
    if not (regions or content_region):
        return analysis

    restored_fraction = 1 - float(regions.weights.mean()) if regions else 1
    kept_fraction = 1 - restored_fraction * pixels.size / analysis.pixels.size
    if (mask := analysis.blend.mask) is not None:
        kept_fraction = _compute_kept_fraction(mask, content_region, regions)
    is_unchanged = restored_fraction < MIN_RESTORED_FRACTION
    warning = Message(
        f"{1 if is_unchanged else np.clip(kept_fraction, 0.01, 0.99):.0%} of the ",
        "K channel" if color_analysis else "image" if mask is None else "masked region",
        " is unchanged, because it is sharper than ",
        Parameter("kernel"),
        " allows",
    )
    if is_unchanged:
        return analysis.to_unchanged(warning)
    if regions and not is_noise_given:
        noise = _estimate_remaining_noise(pixels, analysis.kernel, regions, noise)
    is_reported = color_analysis and color_analysis.warning
    return replace(
        analysis,
        pixels=pixels,
        noise=analysis.noise if is_noise_given else noise,
        kept_regions=regions,
        frame=Frame(analysis.pixels, content_region) if content_region else None,
        warning=None if is_reported else warning,
    )


def _compute_kept_fraction(
    mask: Array, content_region: ContentRegion | None, regions: KeptRegions | None
) -> float:
    """Return the fraction of a uint8 `mask` that is outside `content_region` or in `regions`."""
    content = mask[content_region.bounds] if content_region else mask
    restored = 1 - regions.upsample_weights(*map(range, content.shape)) if regions else 1
    return 1 - float((content * restored).sum(dtype=np.float64) / mask.sum())


def _find_content_region(analysis: DeblurAnalysis) -> ContentRegion | None:
    """Return the region inside a sharp frame. A blur that wraps around leaves no such frame."""
    if analysis.is_periodic:
        return None
    return find_framed_region(analysis.pixels, analysis.kernel, analysis.exposure.scale)


def _estimate_remaining_noise(
    pixels: Array, kernel: Tensor, regions: KeptRegions, noise: float
) -> float:
    """Return the noise outside `regions`, if their sharp texture has clearly raised `noise`."""
    (height, width), is_restored = regions.shape, regions.weights < 0.9
    alpha = is_restored.repeat(CELL_SIZE, axis=0).repeat(CELL_SIZE, axis=1)[:height, :width]
    if (visible_mask := get_visible_mask(pixels)) is not None:
        alpha &= visible_mask
    remaining_noise = estimate_noise(np.dstack([get_color_channels(pixels), alpha]), kernel)
    return remaining_noise if 0 < remaining_noise < noise / 2 else noise
