"""The reduced copies of an image from which the analysis makes its estimates."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels, is_opaque
from dpe_cli.imaging.interpolation import interpolate_push_pull
from dpe_cli.imaging.tensors import to_pixels, to_tensor

THUMBNAIL_SIDE = 160
"""The thumbnail has about the area of a square with this side, whatever the image's size."""

SIZE_MULTIPLE = 16
"""The networks need thumbnail sides that are multiples of this."""

MAX_ASPECT_RATIO = 6

PREVIEW_SCALE = 4

_CHUNK_ROW_COUNT = 64


@dataclass(frozen=True)
class Preview:
    """An image, reduced to at most `PREVIEW_SCALE` times the sides of its thumbnail.

    Attributes:
        color: h×w×1 or h×w×3 float32, premultiplied by any `alpha`.
        alpha: h×w×1 float32, or None if the image is opaque.
        thumbnail_size: The thumbnail's width and height.
    """

    color: Array
    alpha: Array | None
    thumbnail_size: tuple[int, int]

    @classmethod
    def from_pixels(cls, pixels: Array) -> Self:
        """Reduce a pixel array."""
        thumbnail_size = _compute_thumbnail_size(pixels.shape[1] / pixels.shape[0])
        width = min(PREVIEW_SCALE * thumbnail_size[0], pixels.shape[1])
        size = (width, min(PREVIEW_SCALE * thumbnail_size[1], pixels.shape[0]))
        if is_opaque(pixels):
            return cls(get_color_channels(_resize_by_area(pixels, size)), None, thumbnail_size)
        chunks = np.array_split(pixels, math.ceil(len(pixels) / _CHUNK_ROW_COUNT))
        premultiplied = _resize_by_area(
            np.vstack([_premultiply_rows(chunk, width) for chunk in chunks]), size
        )
        return cls(premultiplied[..., :-1], premultiplied[..., -1:], thumbnail_size)

    def create_thumbnail(self) -> Array:
        """Return the read-only h×w×3 float32 thumbnail. Transparent regions are interpolated.

        >>> Preview.from_pixels(np.zeros((3000, 4000), np.uint8)).create_thumbnail().shape
        (144, 192, 3)
        """
        thumbnail = _resize_by_area(self.color, self.thumbnail_size)
        if self.alpha is not None:
            alpha = _resize_by_area(self.alpha, self.thumbnail_size)
            color = to_tensor(thumbnail / np.maximum(alpha, 1e-6))
            filled = interpolate_push_pull(color, to_tensor((alpha > 1e-3).astype(np.float32)))
            thumbnail = to_pixels(filled, np.dtype(np.float32))
        return np.broadcast_to(thumbnail, (*thumbnail.shape[:2], 3))

    def convert_to_gray(self) -> Array:
        """Return the h×w luma, which is 0 where the image is transparent."""
        if self.color.shape[2] == 1:
            return self.color[..., 0]
        return cv2.cvtColor(self.color, cv2.COLOR_RGB2GRAY)


def _compute_thumbnail_size(aspect_ratio: float) -> tuple[int, int]:
    stretch = math.sqrt(min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO))
    width, height = (
        round(THUMBNAIL_SIDE * stretch**exponent / SIZE_MULTIPLE) * SIZE_MULTIPLE
        for exponent in (1, -1)
    )
    return width, height


def _resize_by_area(pixels: Array, size: tuple[int, int]) -> Array:
    """Resize a pixel array to `size`, which is (width, height), as h×w×C float32."""
    # Integers are resized in their own dtype, which is fast.
    if pixels.dtype.kind == "f" or not pixels.dtype.isnative:
        pixels = convert_dtype(pixels, np.float32)
    resized = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return np.atleast_3d(convert_dtype(resized, np.float32))


def _premultiply_rows(rows: Array, width: int) -> Array:
    """Multiply the color channels of `rows` by their alpha, and resize the rows to `width`."""
    values = convert_dtype(rows, np.float32)
    alpha = values[..., -1:].clip(0, 1)
    premultiplied = np.dstack([values[..., :-1] * alpha, alpha])
    return cv2.resize(premultiplied, (width, len(rows)), interpolation=cv2.INTER_AREA)
