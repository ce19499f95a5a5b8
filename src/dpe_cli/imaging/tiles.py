"""The partition of an image into overlapping tiles."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpe_cli.imaging.image import Array

type Box = tuple[range, range]
"""The rows and the columns of a rectangle."""


@dataclass(frozen=True)
class Tile:
    """A rectangle of an image with its surrounding context, in the image's pixel coordinates.

    Attributes:
        core: The pixels that the tile is responsible for. The cores partition the image.
        outer: The core with its halo. It exceeds the image only if the image is periodic.
    """

    core: Box
    outer: Box

    @classmethod
    def from_shape(cls, shape: Sequence[int]) -> Self:
        """Return the single tile of an image whose shape begins with (height, width)."""
        box = range(shape[0]), range(shape[1])
        return cls(box, box)

    def is_full_image(self, shape: Sequence[int]) -> bool:
        """Return whether this is `Tile.from_shape(shape)`."""
        return self == self.from_shape(shape)

    def scale(self, factor: int) -> Self:
        """Return the tile in the coordinates of the image enlarged by `factor`."""

        def scale_box(box: Box) -> Box:
            rows, columns = (range(span.start * factor, span.stop * factor) for span in box)
            return rows, columns

        return type(self)(scale_box(self.core), scale_box(self.outer))

    def extract(self, pixels: Array) -> Array:
        """Return `outer` of an H×W or H×W×C array: a view, or a copy if it wraps around."""
        for axis, span in enumerate(self.outer):
            if span.start < 0 or span.stop > pixels.shape[axis]:
                rows, columns = map(np.mod, map(np.array, self.outer), pixels.shape)
                return np.asarray(pixels[rows[:, None], columns])
        return pixels[to_slices(self.outer)]

    def to_local_slices(self, box: Box) -> tuple[slice, slice]:
        """Return the slices that select `box` of the image from an array that holds `outer`."""
        rows, columns = (
            slice(span.start - outer.start, span.stop - outer.start)
            for span, outer in zip(box, self.outer, strict=True)
        )
        return rows, columns


def to_slices(box: Box) -> tuple[slice, slice]:
    """Return the slices that select `box` from the image."""
    return slice(box[0].start, box[0].stop), slice(box[1].start, box[1].stop)


def compute_tiles(
    shape: Sequence[int],
    max_core_shape: Sequence[int],
    halo: int,
    alignment: int,
    is_periodic: bool = False,
) -> list[Tile]:
    """Partition an image into the fewest tiles of about equal size, in row-major order.

    Args:
        shape: The image's shape, beginning with (height, width).
        max_core_shape: The largest core (height, width), before rounding up to `alignment`.
        halo: The context on each side of a core, in pixels.
        alignment: Each core starts at a multiple of this.
        is_periodic: Whether a halo continues on the opposite edge, as opposed to being cropped.

    >>> [tile.outer[1] for tile in compute_tiles((8, 32), (8, 16), halo=4, alignment=8)]
    [range(0, 20), range(12, 32)]
    """

    def split_axis(size: int, max_size: int) -> list[tuple[range, range]]:
        step = alignment * math.ceil(size / math.ceil(size / max_size) / alignment)
        low, high = (-halo, size + halo) if is_periodic else (0, size)
        cores = [range(start, min(start + step, size)) for start in range(0, size, step)]
        return [
            (core, range(max(core.start - halo, low), min(core.stop + halo, high)))
            for core in cores
        ]

    return [
        Tile((rows[0], columns[0]), (rows[1], columns[1]))
        for rows, columns in itertools.product(*map(split_axis, shape[:2], max_core_shape))
    ]
