"""From an image and its mask to the regions that need solving, and back to the image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpe_cli.errors import DpeError, Message, Parameter
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import (
    Array,
    get_color_channels,
    get_dtype_max,
    has_alpha,
)
from dpe_cli.imaging.interpolation import (
    COARSE_STRIDE,
    CoarseInterpolation,
    interpolate_push_pull,
    to_masked_tensors,
)
from dpe_cli.imaging.invalid_pixels import detect_invalid_pixels
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.imaging.tiles import compute_tiles, to_slices
from dpe_cli.io.masks import load_mask
from dpe_cli.options import ArraySource
from dpe_cli.plugin.results import Analysis, Unchanged
from dpe_cli.tasks.inpaint.atlas import RegionAtlas

MAX_HALO = 256
"""The networks' receptive field, in pixels. Beyond it, only x⁰ carries color into a hole."""


@dataclass(frozen=True, kw_only=True)
class InpaintAnalysis(Analysis):
    """The masked regions of one image. `pixels` holds the color channels of their atlas.

    Attributes:
        original: The input's pixel array.
        atlas: The layout of the regions.
        known_mask: The atlas's pixels that are not masked, transparent or invalid.
        coarse_interpolation: The atlas's coarse initial estimate, for tiles.
        exposure: The normalization of the known pixels.
        is_mask_from_alpha: Whether the transparent pixels are the mask.
        statistics: The percentage of masked pixels.
        warnings: The warning about a mask that may be inverted, if it applies.
    """

    original: Array
    atlas: RegionAtlas
    known_mask: Array
    coarse_interpolation: CoarseInterpolation
    exposure: Exposure
    is_mask_from_alpha: bool
    statistics: Mapping[str, float]
    warnings: Sequence[str]

    def compose_output(self, filled: Array) -> Array:
        """Return a copy of the input with its masked pixels taken from the solved atlas."""
        atlas, output = self.atlas, self.original.copy()
        atlas.unpack(filled, get_color_channels(output))
        if self.is_mask_from_alpha:
            output[..., -1] = get_dtype_max(output.dtype)
        elif has_alpha(output):
            alpha = atlas.pack_pixels(self.original)[..., -1:]
            unmasked = ~atlas.pack(atlas.missing_mask, background=False)
            atlas.unpack(_interpolate_alpha(alpha, unmasked), output[..., -1:])
        return output


def analyze_mask(
    pixels: Array, mask: ArraySource | None, invert_mask: bool, max_halo: int = MAX_HALO
) -> InpaintAnalysis | Unchanged:
    """Find the pixels to fill, from `mask` or else from transparency, and pack their regions."""
    missing = _load_missing_mask(pixels, mask, invert_mask)
    masked_percent = 100 * np.count_nonzero(missing) / missing.size
    statistics = {"masked_percent": float(masked_percent)}
    if not missing.any():
        cause = "no pixel is transparent" if mask is None else "the mask is empty"
        return Unchanged(statistics, [f"{cause}, so the image is unchanged"])
    # The color of a transparent pixel is arbitrary, and must not spread into a hole.
    unknown = missing | (pixels[..., -1] == 0) if has_alpha(pixels) else missing
    if (invalid := detect_invalid_pixels(get_color_channels(pixels), ~unknown)) is not None:
        unknown = unknown | invalid
    if unknown.all():
        raise DpeError(
            "the mask covers every visible pixel, so there is nothing to fill from; "
            "mark only the damage, in white, or use ",
            Parameter("invert_mask", True),
        )

    atlas = RegionAtlas(missing, unknown)
    color = get_color_channels(atlas.pack_pixels(pixels))
    known_mask = ~atlas.pack(unknown, background=False)
    warnings = []
    if min(masked_percent / 100, atlas.empty_cell_fraction) > 0.5:
        cause = "most of the image is one hole, so the fill is only a smooth blend"
        remedy = Message("; if the mask is inverted, use ", Parameter("invert_mask", True))
        warnings.append(cause if mask is None else Message(cause, remedy))
    return InpaintAnalysis(
        pixels=color,
        halo=min(2 * atlas.max_margin, max_halo),
        original=pixels,
        atlas=atlas,
        known_mask=known_mask,
        coarse_interpolation=CoarseInterpolation(color, known_mask),
        exposure=Exposure.estimate(color, known_mask),
        is_mask_from_alpha=mask is None,
        statistics=statistics,
        warnings=warnings,
    )


def _load_missing_mask(pixels: Array, mask: ArraySource | None, invert_mask: bool) -> Array:
    if mask is not None:
        return load_mask(mask, pixels.shape, invert_mask)
    if invert_mask:
        raise DpeError("there is no mask to invert; pass ", Parameter("mask"))
    if not has_alpha(pixels):
        raise DpeError(
            "there is no mask, and the image has no transparency; pass ", Parameter("mask")
        )
    alpha = pixels[..., -1]
    if not alpha.max() > 0:
        raise DpeError(
            "the whole image is transparent; erase only the damage, or pass ", Parameter("mask")
        )
    return np.asarray(alpha < alpha.max())


def _interpolate_alpha(alpha: Array, known_mask: Array) -> Array:
    """Interpolate H×W×1 `alpha` outside `known_mask`, within the range of its known values."""
    shape, filled = known_mask.shape, np.empty_like(alpha)
    coarse = CoarseInterpolation(alpha, known_mask)
    for tile in compute_tiles(shape, (512, shape[1]), 4 * COARSE_STRIDE, COARSE_STRIDE):
        masked = to_masked_tensors(tile.extract(alpha), tile.extract(known_mask))
        values = to_pixels(interpolate_push_pull(*masked, coarse.extract(tile)), alpha.dtype)
        filled[to_slices(tile.core)] = values[tile.to_local_slices(tile.core)]
    known_values = alpha[..., 0][known_mask]
    return np.asarray(filled.clip(known_values.min(), known_values.max(), out=filled))
