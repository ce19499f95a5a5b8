"""Loading of masks: binary, labeled, antialiased, layered or JPEG-compressed."""

__lazy_modules__ = ["cv2"]

import functools
import os
from pathlib import Path

import cv2
import numpy as np

from dpe_cli.errors import DpeError, Message, Parameter
from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels, get_dtype_max, has_alpha
from dpe_cli.io.images import read_rgb_pixels
from dpe_cli.io.tables import read_array
from dpe_cli.options import ArraySource

_MAX_LABEL = 31
"""An integer mask whose maximum is at most this value contains class labels, not intensities."""

_BIN_WIDTH = 8
"""The width of a histogram bin, in 8-bit levels."""


def load_mask(source: ArraySource, shape: tuple[int, ...], invert: bool = False) -> Array:
    """Return an H×W boolean array that is True at the pixels to inpaint.

    Args:
        source: An H×W or H×W×C array, or the path of an image or a .npy file. The foreground is
            white on black, or opaque on a transparent layer.
        shape: The shape of the image, whose height and width the mask must have.
        invert: Whether to inpaint the background instead of the foreground.

    >>> load_mask([[0, 255, 0]], (1, 3)).tolist()
    [[False, True, False]]
    """
    values, label = _read_mask(source, shape)
    return _binarize_mask(values, invert, label)


def load_soft_mask(source: ArraySource, shape: tuple[int, ...]) -> Array:
    """Return H×W uint8 weights, in which gray keeps its level. The arguments are `load_mask`'s.

    >>> load_soft_mask([[0, 0.5, 1]], (1, 3)).tolist()
    [[0, 128, 255]]
    """
    values, _ = _read_mask(source, shape)
    coverage = _compute_coverage(values.view(np.uint8) if values.dtype.kind == "b" else values)
    maximum = float(coverage.max())
    if coverage.dtype.kind == "f":
        white = max(maximum, 1)
    elif maximum <= _MAX_LABEL:
        return np.asarray((coverage > 0) * np.uint8(255))
    else:
        white = max(maximum, 255 if maximum <= 255 else get_dtype_max(np.dtype(np.uint16)))
    return convert_dtype(np.divide(coverage, white, dtype=np.float32), np.uint8)


def _read_mask(source: ArraySource, shape: tuple[int, ...]) -> tuple[Array, Message]:
    """Return the validated values of a mask, and the label that names it in error messages."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        label = Message(Parameter("mask"), f" {path}")
        try:
            values = read_array(path) if path.suffix.lower() == ".npy" else read_rgb_pixels(path)
        except DpeError as error:
            raise DpeError(label, ": ", error.message) from error
    else:
        values, label = np.asarray(source), Message(Parameter("mask"))
    _validate_mask(values, shape, label)
    return values, label


def _binarize_mask(values: Array, invert: bool, label: Message) -> Array:
    """Threshold `values`. `label` names them in error messages."""
    if values.dtype.kind == "b":
        if values.ndim == 2:
            return ~values if invert else values
        values = values.view(np.uint8)
    levels = _normalize_coverage(_compute_coverage(values))
    if invert:
        levels = ~levels
    histogram = cv2.calcHist([np.ascontiguousarray(levels)], [0], None, [256], [0, 256]).ravel()
    midtone_fraction = float(histogram[32:224].sum()) / levels.size
    if midtone_fraction > 0.5 and np.count_nonzero(histogram) > 16:
        raise DpeError(
            label,
            f" is {midtone_fraction:.0%} midtones, like a photo; pass a white-on-black mask",
        )
    return levels > _compute_threshold(histogram)


def _validate_mask(values: Array, shape: tuple[int, ...], label: Message) -> None:
    if (
        values.ndim not in (2, 3)
        or np.atleast_3d(values).shape[2] not in range(1, 5)
        or values.dtype.kind not in "buif"
    ):
        raise DpeError(
            label,
            " must be an H×W or H×W×C array of real numbers with C ≤ 4, "
            f"got shape {values.shape} and dtype {values.dtype}",
        )
    if values.shape[:2] != shape[:2]:
        remedy = "rotate" if values.shape[:2] == shape[1::-1] else "resize"
        raise DpeError(
            label,
            f" is {values.shape[1]}×{values.shape[0]} px but the image is "
            f"{shape[1]}×{shape[0]} px; {remedy} the mask to match the image as displayed",
        )
    if values.dtype.kind in "if" and not (np.isfinite(values).all() and values.min() >= 0):
        raise DpeError(
            label, " contains NaN, infinity or negative values; use 0 where pixels are to be kept"
        )


def _compute_coverage(values: Array) -> Array:
    """Return each pixel's foreground strength as an H×W array, in arbitrary units.

    A saturated color counts as white on a black background, and as black on a white one.
    """
    channels = np.moveaxis(get_color_channels(values), 2, 0)
    intensity: Array = functools.reduce(np.maximum, channels)
    if not has_alpha(values) or np.ptp(alpha := values[..., -1]) == 0:
        has_dark_pixels = intensity.min() < intensity.max() / 2
        return intensity if has_dark_pixels else functools.reduce(np.minimum, channels)
    visible_black_count = np.count_nonzero(alpha[intensity == 0])
    visible_nonblack_count = np.count_nonzero(alpha[intensity > 0])
    if visible_nonblack_count and visible_black_count > intensity.size / 2:
        # The mask is white on black, and its transparency is incidental.
        return np.asarray(np.multiply(intensity, alpha, dtype=np.float32))
    # The mask is strokes of any color on a transparent layer.
    return alpha


def _normalize_coverage(coverage: Array) -> Array:
    """Rescale `coverage` to uint8, with the background at 0 and the maximum at 255."""
    minimum, maximum = float(coverage.min()), float(coverage.max())
    if minimum >= maximum / 2:
        # Without contrast, the mask is all foreground or all background.
        is_foreground = minimum > 0 and (
            minimum < maximum or minimum == 1 or minimum >= get_dtype_max(coverage.dtype) / 2
        )
        return np.full(coverage.shape, 255 * is_foreground, np.uint8)
    if coverage.dtype.kind != "f" and maximum <= _MAX_LABEL:
        return np.asarray((coverage > minimum) * np.uint8(255))
    if coverage.dtype == np.uint8 and maximum - minimum == 255:
        return coverage
    values = coverage.astype(np.promote_types(coverage.dtype, np.float32))
    return np.asarray(np.ceil((values - minimum) / (maximum - minimum) * 255), np.uint8)


def _compute_threshold(histogram: Array) -> int:
    """Return the highest background level, given the 256-bin `histogram` of the coverage.

    An antialiased edge must be inpainted entirely, or the defect's fringe would propagate into the
    hole. Its levels are uniformly distributed, whereas JPEG ringing is concentrated near 0. So the
    background ends at the last dark bin whose count far exceeds the midtones' mean. If the lowest
    nonzero levels are absent there is no ringing, and every nonzero level is foreground.
    """
    bin_counts = np.concatenate([[0], histogram[1:]]).reshape(-1, _BIN_WIDTH).sum(axis=1)
    midtone_mean = bin_counts[96 // _BIN_WIDTH : 160 // _BIN_WIDTH].mean()
    ringing_bins = np.flatnonzero(bin_counts[: 128 // _BIN_WIDTH] > 5 * midtone_mean)
    if not len(ringing_bins) or not bin_counts[:2].any():
        return 0
    return int(ringing_bins[-1] + 1) * _BIN_WIDTH - 1
