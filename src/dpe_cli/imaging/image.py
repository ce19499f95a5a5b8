"""Pixel arrays: their shapes, bit depths and alpha channels.

A pixel array is H×W or H×W×C: gray or RGB (or CMYK where stated), with any alpha channel last.
White is the dtype's maximum for unsigned integers, and 1 for floats.
"""

__lazy_modules__ = ["cv2"]

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dpe_cli.errors import DpeError, Parameter

type Array = NDArray[Any]

MAX_MEGAPIXELS = 500
"""The limit on the output size. Input and output are held in memory even if solved in tiles."""

_SUPPORTED_DTYPES = ("uint8", "uint16", "float16", "float32", "float64")


@dataclass(frozen=True)
class ImageSpec:
    """The properties of an image that decide which file formats can store it."""

    height: int
    width: int
    dtype: np.dtype[np.generic]
    has_transparency: bool = False

    def scale(self, factor: int) -> Self:
        """Return the spec with `height` and `width` multiplied by `factor`."""
        return replace(self, height=self.height * factor, width=self.width * factor)


@dataclass(frozen=True)
class Image:
    """A pixel array in its native dtype. Construction validates the shape, size and dtype.

    Attributes:
        pixels: The pixel array.
        is_cmyk: Whether the first four channels are CMYK inks.
    """

    pixels: Array
    is_cmyk: bool = False

    def __post_init__(self) -> None:
        pixels = self.pixels
        max_channel_count = 5 if self.is_cmyk else 4
        if (
            pixels.ndim not in (2, 3)
            or np.atleast_3d(pixels).shape[2] > max_channel_count
            or not pixels.size
        ):
            raise DpeError(f"the image must have shape H×W or H×W×C with C ≤ 4, got {pixels.shape}")
        validate_size(pixels.shape[1], pixels.shape[0])
        if pixels.dtype.name not in _SUPPORTED_DTYPES:
            raise DpeError(f"the image must have dtype uint8, uint16 or float, got {pixels.dtype}")

    @property
    def spec(self) -> ImageSpec:
        """The image's size, dtype and transparency."""
        pixels = self.pixels[..., 3:] if self.is_cmyk else self.pixels
        return ImageSpec(pixels.shape[0], pixels.shape[1], pixels.dtype, not is_opaque(pixels))


def validate_size(width: int, height: int, scale: int = 1) -> None:
    """Raise `DpeError` if the image, enlarged by `scale` on each axis, exceeds the size limit."""
    if width * height * scale**2 <= MAX_MEGAPIXELS * 10**6:
        return
    excess = f"{width * scale}×{height * scale} px, over the limit of {MAX_MEGAPIXELS} MP"
    if scale == 1:
        raise DpeError(f"the image is {excess}; crop or downscale it")
    raise DpeError(f"the output would be {excess}; crop the image, or lower ", Parameter("scale"))


def validate_finite(pixels: Array) -> None:
    """Raise `DpeError` if a value is NaN or infinite."""
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise DpeError("the image contains NaN or infinity; replace those pixels first")


def get_dtype_max(dtype: np.dtype[np.generic]) -> int:
    """Return the value of white: the maximum of an unsigned `dtype`, and otherwise 1."""
    return 2 ** (8 * dtype.itemsize) - 1 if dtype.kind == "u" else 1


def convert_dtype(pixels: Array, dtype: DTypeLike) -> Array:
    """Rescale `pixels` to the range of `dtype`, clipping and rounding for integers.

    The result is `pixels` itself if it has that dtype already.

    >>> convert_dtype(np.array([0.0, 0.5, 2.0]), np.uint8).tolist()
    [0, 128, 255]
    """
    dtype = np.dtype(dtype)
    if pixels.dtype == dtype:
        return pixels
    scaled = pixels.astype(np.float32)
    if dtype.kind == "u":
        scaled *= get_dtype_max(dtype)
    if pixels.dtype.kind == "u":
        scaled /= get_dtype_max(pixels.dtype)
    if dtype.kind == "u":
        np.rint(scaled.clip(0, get_dtype_max(dtype), out=scaled), out=scaled)
    return np.asarray(scaled, dtype)


def expand_bit_depth(values: Array, bit_depth: int) -> Array:
    """Rescale `bit_depth`-bit integers to the full range of uint8 (below 8 bits) or uint16."""
    table = convert_dtype(np.linspace(0, 1, 2**bit_depth), np.uint8 if bit_depth < 8 else np.uint16)
    return np.asarray(table[values.view(np.uint8) if values.dtype == bool else values])


def has_alpha(pixels: Array) -> bool:
    """Return whether a gray or RGB pixel array has an alpha channel."""
    return pixels.ndim == 3 and pixels.shape[2] in (2, 4)


def is_opaque(pixels: Array) -> bool:
    """Return whether the alpha channel is absent or at its maximum everywhere."""
    return not has_alpha(pixels) or bool(pixels[..., -1].min() >= get_dtype_max(pixels.dtype))


def get_visible_mask(pixels: Array) -> Array | None:
    """Return the H×W mask of pixels with alpha above 0, or None if the image is opaque."""
    return None if is_opaque(pixels) else pixels[..., -1] > 0


def get_color_channels(pixels: Array) -> Array:
    """Return an H×W×1 or H×W×3 view of `pixels` without alpha."""
    return pixels[..., :-1] if has_alpha(pixels) else np.atleast_3d(pixels)


def replace_color_channels(pixels: Array, color: Array) -> Array:
    """Return H×W×C `color` in the layout of `pixels`: with its alpha, and 2-D if it is 2-D."""
    if has_alpha(pixels):
        return np.concatenate([color, pixels[..., -1:]], axis=2)
    return color[..., 0] if pixels.ndim == 2 else color


def convert_to_rgba(pixels: Array) -> Array:
    """Convert H×W×2 gray with alpha to RGBA. RGBA is returned unchanged."""
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels


def unpremultiply_alpha(pixels: Array) -> Array:
    """Divide the color channels of H×W×C `pixels` by their alpha."""
    color = pixels[..., :-1] / np.maximum(pixels[..., -1:], 1e-6, dtype=np.float32)
    return np.dstack([convert_dtype(color, pixels.dtype), pixels[..., -1:]])


def upscale_channel(channel: Array, scale: int) -> Array:
    """Upscale an H×W channel, such as alpha, bicubically, clipped to its own value range."""
    values = convert_dtype(channel, np.float32)
    upscaled = cv2.resize(values, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return convert_dtype(upscaled.clip(values.min(), values.max(), out=upscaled), channel.dtype)
