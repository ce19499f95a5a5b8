"""Luma weights, and the conversions through which tasks restore CMYK images.

A CMYK array is H×W×4, or H×W×5 with alpha. Its values are ink coverage, so 0 is white.
"""

import numpy as np

from dpe_cli.imaging.image import Array, convert_dtype, get_dtype_max

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights of R, G and B in ITU-R BT.601."""

_CHUNK_ROW_COUNT = 64


def split_cmyk(cmyk: Array) -> tuple[Array, Array]:
    """Return the inverted CMY channels as an RGB image and the inverted K as a gray image.

    Both keep the alpha channel. Restoring them separately keeps black text in black ink only.
    """
    white, alpha = get_dtype_max(cmyk.dtype), cmyk[..., 4:]
    return np.dstack([white - cmyk[..., :3], alpha]), np.dstack([white - cmyk[..., 3:4], alpha])


def merge_cmyk(color: Array, black: Array) -> Array:
    """Invert `split_cmyk`."""
    white = get_dtype_max(color.dtype)
    return np.dstack([white - color[..., :3], white - black[..., :1], black[..., 1:]])


def convert_cmyk_to_rgb(cmyk: Array) -> Array:
    """Return float32 RGB = (1 − CMY)(1 − K) with any alpha, without a color profile."""
    rgb = np.empty((*cmyk.shape[:2], cmyk.shape[2] - 1), np.float32)
    for rows in _get_row_chunks(cmyk):
        inks = convert_dtype(cmyk[rows], np.float32)
        rgb[rows] = np.dstack([(1 - inks[..., :3]) * (1 - inks[..., 3:4]), inks[..., 4:]])
    return rgb


def transfer_rgb_to_cmyk(restored_rgb: Array, original_rgb: Array, cmyk: Array) -> Array:
    """Return `cmyk` with the change from `original_rgb` to `restored_rgb` applied.

    `original_rgb` is `convert_cmyk_to_rgb(cmyk)`. Each pixel keeps the fraction of its darkness
    that black ink supplies, and unchanged pixels keep their exact inks.
    """
    result = cmyk.copy()
    for rows in _get_row_chunks(cmyk):
        inks = convert_dtype(cmyk[rows, :, :4], np.float32)
        before, after = original_rgb[rows, :, :3], restored_rgb[rows, :, :3].clip(0, 1)
        old_darkness, new_darkness = (1 - rgb.max(axis=2, keepdims=True) for rgb in (before, after))
        black = inks[..., 3:] * new_darkness / np.maximum(old_darkness, 1e-6)
        color = np.where(black < 0.999, 1 - after / np.maximum(1 - black, 1e-6), inks[..., :3])
        separated = convert_dtype(np.dstack([color, black]), cmyk.dtype)
        is_changed = (after != before).any(axis=2, keepdims=True)
        np.copyto(result[rows, :, :4], separated, where=is_changed)
    return result


def _get_row_chunks(pixels: Array) -> list[slice]:
    return [slice(top, top + _CHUNK_ROW_COUNT) for top in range(0, len(pixels), _CHUNK_ROW_COUNT)]
