"""Detection of pixels that measure nothing: NaN, infinity, no-data values and isolated outliers.

Distances are multiples of the span of the other values, so that the tests hold in any unit.
"""

import cv2
import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import (
    Array,
    get_color_channels,
    get_dtype_max,
    has_alpha,
    replace_color_channels,
    upscale_channel,
)
from dpe_cli.imaging.statistics import (
    compute_extremes,
    get_quantile,
    get_robust_range,
    sample_sorted_values,
)

MAGNITUDE_RANGE = (1e-30, 1e36)
"""The limits on an image's largest magnitude, unless it is 0. They leave float32 some headroom."""

MIN_DISTANCE = 2.0
"""An invalid value is at least this far from the others."""

MIN_DISTANCE_OUT_OF_RANGE = 0.25
"""The same for a negative no-data value, and for an outlier beyond an image in 0..white."""

MIN_NO_DATA_COUNT = 5
"""A value that occurs less often is left to the test for isolated outliers."""

MIN_LEVEL_COUNT = 16
"""Fewer distinct values are those of a graphic or a mask, in which any gap is legitimate."""

MAX_NEIGHBOR_RATIO = 0.05
"""The limit on the median excess of an invalid value's neighbors, relative to its own.

The neighbors of a star's peak exceed it if the star is more than about one pixel wide.
"""

_MAX_NO_DATA_VALUE_COUNT = 4


def detect_invalid_pixels(color: Array, mask: Array | None = None) -> Array | None:
    """Return the H×W mask of the pixels with an invalid value, or None if there is none.

    Args:
        color: H×W×C values. All 8-bit values are valid.
        mask: The H×W pixels to examine. The default is all.

    Raises:
        DpeError: No examined pixel is finite, or the valid ones are outside `MAGNITUDE_RANGE`.
    """
    if color.dtype == np.uint8:
        return None
    valid, extremes = mask, compute_extremes(color, mask)
    if not np.isfinite(extremes).all():
        valid = _exclude_pixels(valid, ~np.isfinite(color))
        if not valid.any():
            raise DpeError("every pixel is NaN or infinite; check how the image was made")
        extremes = compute_extremes(color, valid)
    sample = sample_sorted_values(color, valid)
    for _ in range(_MAX_NO_DATA_VALUE_COUNT):
        if (no_data := _detect_no_data(color, valid, sample, extremes)) is None:
            break
        valid = _exclude_pixels(valid, no_data)
        extremes, sample = compute_extremes(color, valid), sample_sorted_values(color, valid)
    if (outliers := _detect_outliers(color, valid, sample, extremes)) is not None:
        valid = _exclude_pixels(valid, outliers)
        extremes = compute_extremes(color, valid)
    _validate_magnitude(max(map(abs, extremes)))
    if valid is None or valid is mask:
        return None
    return ~valid if mask is None else mask & ~valid


def mask_with_alpha(pixels: Array, mask: Array) -> Array:
    """Return a copy of a pixel array with alpha, which is transparent black within H×W `mask`."""
    if has_alpha(pixels):
        masked = pixels.copy()
    else:
        masked = np.dstack([pixels, np.full(mask.shape, get_dtype_max(pixels.dtype), pixels.dtype)])
    masked[mask] = 0
    return masked


def copy_masked_pixels(restored: Array, original: Array, mask: Array) -> Array:
    """Undo `mask_with_alpha(original, mask)` on its restoration, which may be enlarged.

    The pixels within `mask` get their original values, and the result the original's alpha.
    """
    color, scale = get_color_channels(restored).copy(), len(restored) // len(original)
    blocks = color.reshape(len(mask), scale, -1, scale, color.shape[2])
    source = get_color_channels(original)[:, None, :, None]
    np.copyto(blocks, source, where=mask[:, None, :, None, None])
    if has_alpha(original) and scale > 1:
        return np.dstack([color, upscale_channel(original[..., -1], scale)])
    return replace_color_channels(original, color)


def _exclude_pixels(valid: Array | None, is_invalid: Array) -> Array:
    """Return the H×W mask `valid` without the pixels that have a channel in `is_invalid`."""
    remaining: Array = ~is_invalid.any(axis=2)
    return remaining if valid is None else remaining & valid


def _detect_no_data(
    color: Array, valid: Array | None, sample: Array, extremes: tuple[float, float]
) -> Array | None:
    """Return the H×W×C mask of one repeated value that is far from the range and its neighbors."""
    candidates = sorted({*extremes, *get_robust_range(sample)})
    others = sample[~np.isin(sample, candidates)]
    if np.count_nonzero(np.diff(others)) < MIN_LEVEL_COUNT:
        return None
    low, high = get_robust_range(others)
    for value in candidates:
        min_distance = MIN_DISTANCE_OUT_OF_RANGE if value < 0 else MIN_DISTANCE
        if max(low - value, value - high) <= min_distance * (high - low):
            continue
        is_value: Array = color == value
        if valid is not None:
            is_value &= valid[..., None]
        if np.count_nonzero(is_value.any(axis=2)) < MIN_NO_DATA_COUNT:
            continue
        is_adjacent = _dilate(is_value) & _exclude_pixels(valid, is_value)[..., None]
        base = get_quantile(others, 0.95 if value > high else 0.05)
        neighbors = color[is_adjacent].astype(np.float64)
        if not neighbors.size or _is_abrupt(value, np.median(neighbors), base):
            return is_value
    return None


def _dilate(mask: Array) -> Array:
    """Extend an H×W×C boolean mask by one row and one column in each direction."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return cv2.dilate(mask.astype(np.uint8), cross).reshape(mask.shape) > 0


def _is_abrupt(
    values: Array | float, neighbor_medians: Array | float, base: Array | float
) -> Array:
    """Return whether `values` depart from `base` while their neighbors stay near it."""
    return np.asarray((neighbor_medians - base) / (values - base) < MAX_NEIGHBOR_RATIO)


def _detect_outliers(
    color: Array, valid: Array | None, sample: Array, extremes: tuple[float, float]
) -> Array | None:
    """Return the H×W×C mask of values far from both the image's range and their neighbors."""
    (low, high), white = get_robust_range(sample), get_dtype_max(color.dtype)
    far, near = MIN_DISTANCE * (high - low), MIN_DISTANCE_OUT_OF_RANGE * (high - low)
    lower = max(low - far, min(low - near, 0)) if low >= 0 else low - far
    upper = min(high + far, max(high + near, white)) if high <= white else high + far
    if not high > low or (lower <= extremes[0] and extremes[1] <= upper):
        return None
    is_outlier: Array = (color < np.float64(lower)) | (color > np.float64(upper))
    if valid is not None:
        is_outlier &= valid[..., None]

    rows, columns, channels = indices = is_outlier.nonzero()
    values = color[indices].astype(np.float64)
    neighbor_rows = (rows[:, None] + np.repeat([-1, 0, 1], 3)).clip(0, color.shape[0] - 1)
    neighbor_columns = (columns[:, None] + np.tile([-1, 0, 1], 3)).clip(0, color.shape[1] - 1)
    neighbors = color[neighbor_rows, neighbor_columns, channels[:, None]].astype(np.float64)
    base = np.where(values > high, get_quantile(sample, 0.95), get_quantile(sample, 0.05))
    if valid is not None:
        neighbors = np.where(valid[neighbor_rows, neighbor_columns], neighbors, base[:, None])
    is_isolated = _is_abrupt(values, np.median(neighbors, axis=1), base)
    # No source of light is far below black, whatever its size.
    is_outlier[indices] = is_isolated | (values < min(low, 0) - far)
    return is_outlier if is_outlier.any() else None


def _validate_magnitude(magnitude: float) -> None:
    smallest, largest = MAGNITUDE_RANGE
    if magnitude and not smallest <= magnitude <= largest:
        raise DpeError(
            f"the image's largest magnitude is {magnitude:.3g}, outside the supported range of "
            f"{smallest:g} to {largest:g}; rescale its values"
        )
