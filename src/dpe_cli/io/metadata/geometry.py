"""The geometric transform of an image's pixels, which coordinates in its metadata must follow."""

import math
from dataclasses import dataclass

import numpy as np

from dpe_cli.imaging.image import Array

type Pair = tuple[float, float]

_X_FLIP_ORIENTATIONS, _Y_FLIP_ORIENTATIONS = (2, 3, 6, 7), (3, 4, 7, 8)
"""The EXIF orientations that reverse each axis, after any transposition."""


def flip_pixels(pixels: Array, orientation: int) -> Array:
    """Reverse the axes of `pixels` that the EXIF `orientation` reverses, without transposing."""
    row_stride = -1 if orientation in _Y_FLIP_ORIENTATIONS else 1
    column_stride = -1 if orientation in _X_FLIP_ORIENTATIONS else 1
    return np.ascontiguousarray(pixels[::row_stride, ::column_stride])


@dataclass(frozen=True)
class PixelTransform:
    """An EXIF orientation followed by upscaling.

    Coordinates are (x, y) from the outer corner of the top left pixel.

    Attributes:
        width: The width after the transform, in pixels.
        height: The height after the transform, in pixels.
        scale: The upscaling factor.
        orientation: The EXIF orientation that is applied, from 1 to 8.
    """

    width: int
    height: int
    scale: int = 1
    orientation: int = 1

    @property
    def is_transposed(self) -> bool:
        """Whether the axes are swapped."""
        return self.orientation > 4

    def map_point(self, x: float, y: float, is_relative: bool = False) -> Pair:
        """Transform a point in pixels or, if `is_relative`, in fractions of the image's size.

        >>> PixelTransform(40, 60, scale=2, orientation=6).map_point(5, 1)
        (38, 10)
        """
        x, y = self.map_size(x, y, is_relative)
        width, height = (1, 1) if is_relative else (self.width, self.height)
        return (
            width - x if self.orientation in _X_FLIP_ORIENTATIONS else x,
            height - y if self.orientation in _Y_FLIP_ORIENTATIONS else y,
        )

    def map_size(self, width: float, height: float, is_relative: bool = False) -> Pair:
        """Transform the size of a rectangle, in the units of `map_point`."""
        scale = 1 if is_relative else self.scale
        return (
            (height * scale, width * scale)
            if self.is_transposed
            else (width * scale, height * scale)
        )

    def map_rectangle(
        self, left: float, top: float, width: float, height: float, is_relative: bool = False
    ) -> tuple[float, float, float, float]:
        """Transform a rectangle, in the units of `map_point`."""
        x, y = self.map_point(left + width / 2, top + height / 2, is_relative)
        width, height = self.map_size(width, height, is_relative)
        return x - width / 2, y - height / 2, width, height

    def map_subject_area(self, values: tuple[int, ...]) -> list[int]:
        """Transform an EXIF subject area: a center pixel, then a diameter or a width and height."""
        x, y, *size = values
        center = [math.ceil(value) - 1 for value in self.map_point(x + 0.5, y + 0.5)]
        return center + [
            value * self.scale for value in (size[::-1] if self.is_transposed else size)
        ]
