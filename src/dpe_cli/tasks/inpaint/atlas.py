"""The masked regions of an image, packed into one smaller image so that time follows the mask.

Lengths are in cells unless stated. A cell is the stride of the networks' coarsest level, so a
region has the same phase on their grid as it has in the whole image.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from dpe_cli.imaging.boundary import reflect_indices
from dpe_cli.imaging.image import Array

CELL_SIZE = 8

MIN_MARGIN = 4
"""The minimum context around a region. Twice the inradius of its widest hole is added."""


@dataclass(frozen=True)
class Region:
    """A rectangle of cells that contains masked pixels, and the `margin` of context around it."""

    top: int
    left: int
    height: int
    width: int
    margin: int

    @property
    def padded_shape(self) -> tuple[int, int]:
        """The height and width with the margin."""
        return self.height + 2 * self.margin, self.width + 2 * self.margin


class RegionAtlas:
    """The layout of the regions. If it would save under 20% of the area, it is the whole image.

    Args:
        missing_mask: The H×W mask of the pixels to fill. It must not be empty.
        unknown_mask: Its superset of the pixels that provide no context.
        min_margin: Replaces `MIN_MARGIN`.

    Attributes:
        empty_cell_fraction: The fraction of cells without any known pixel.
        max_margin: The context that the widest hole needs, in pixels.
    """

    def __init__(
        self, missing_mask: Array, unknown_mask: Array, min_margin: int = MIN_MARGIN
    ) -> None:
        self.missing_mask = missing_mask
        self._known_position = np.divmod(unknown_mask.argmin(), unknown_mask.shape[1])
        is_empty = (~_reduce_to_cells(~unknown_mask)).astype(np.uint8)
        self.empty_cell_fraction = float(is_empty.mean())
        margins = min_margin + 2 * np.ceil(cv2.distanceTransform(is_empty, cv2.DIST_L2, 3))
        regions = _find_regions(_reduce_to_cells(missing_mask), margins, 0, 0)
        self.max_margin = CELL_SIZE * max(region.margin for region in regions)
        self._placements, self._shape = _place_regions(regions)
        if math.prod(self._shape) > 0.8 * is_empty.size:
            self._placements = []

    def pack(self, values: Array, background: Array | bool) -> Array:
        """Return the atlas of an H×W or H×W×C array, with `background` between the regions.

        Margins beyond the image are reflected.
        """
        if not self._placements:
            return values
        shape = (*(CELL_SIZE * side for side in self._shape), *values.shape[2:])
        atlas = np.full(shape, background, values.dtype)
        for region, top, left in self._placements:
            rows, columns = (
                reflect_indices(
                    CELL_SIZE * (start - region.margin) + np.arange(CELL_SIZE * length), size
                )
                for start, length, size in zip(
                    (region.top, region.left), region.padded_shape, values.shape, strict=False
                )
            )
            atlas[_to_pixel_slices(top, left, *region.padded_shape)] = values[
                rows[:, None], columns
            ]
        return atlas

    def pack_pixels(self, pixels: Array) -> Array:
        """Return the H×W×C atlas of a pixel array, with a known pixel's color as background."""
        channels = np.atleast_3d(pixels)
        return self.pack(channels, channels[self._known_position])

    def unpack(self, atlas: Array, pixels: Array) -> None:
        """Copy the masked pixels, and no others, from an H×W×C `atlas` into `pixels`."""
        if not self._placements:
            np.copyto(pixels, atlas, where=self.missing_mask[..., None])
        for region, top, left in self._placements:
            slices = _to_pixel_slices(region.top, region.left, region.height, region.width)
            missing = self.missing_mask[slices]
            filled = atlas[
                CELL_SIZE * (top + region.margin) :, CELL_SIZE * (left + region.margin) :
            ]
            filled = filled[: missing.shape[0], : missing.shape[1]]
            np.copyto(pixels[slices], filled, where=missing[..., None])


def _reduce_to_cells(mask: Array) -> Array:
    """Return whether each cell contains any pixel of `mask`."""
    mask = np.pad(mask, [(0, -side % CELL_SIZE) for side in mask.shape])
    rows = np.asarray(mask.reshape(-1, CELL_SIZE, mask.shape[1]).any(axis=1))
    return np.asarray(rows.reshape(len(rows), -1, CELL_SIZE).any(axis=2))


def _find_regions(cells: Array, margins: Array, top: int, left: int) -> list[Region]:
    """Cover the marked `cells`, which begin at (`top`, `left`), by recursive bisection.

    A bounding box is split wherever that reduces the padded area. `margins` has the context that
    each cell needs.
    """
    rows, columns = (np.flatnonzero(cells.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return []
    bounding_box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    cells, margins = cells[bounding_box], margins[bounding_box]
    top, left = top + int(rows[0]), left + int(columns[0])
    margin = int(margins[cells].max())
    unsplit = [Region(top, left, cells.shape[0], cells.shape[1], margin)]
    if max(cells.shape) <= 2 * margin or cells.mean() > 0.5:
        return unsplit
    if cells.shape[0] > cells.shape[1]:
        index = _find_split_index(cells.sum(axis=1))
        split = _find_regions(cells[:index], margins[:index], top, left)
        split += _find_regions(cells[index:], margins[index:], top + index, left)
    else:
        index = _find_split_index(cells.sum(axis=0))
        split = _find_regions(cells[:, :index], margins[:, :index], top, left)
        split += _find_regions(cells[:, index:], margins[:, index:], top, left + index)
    return split if _compute_area(split) < 0.9 * _compute_area(unsplit) else unsplit


def _find_split_index(counts: Array) -> int:
    """Return the index in the middle half with the lowest count, preferring the most central."""
    indices = np.arange(len(counts) // 4, len(counts) * 3 // 4)
    return int(indices[np.argmin(counts[indices] + np.abs(indices / len(counts) - 0.5))])


def _compute_area(regions: list[Region]) -> int:
    return sum(math.prod(region.padded_shape) for region in regions)


def _place_regions(regions: list[Region]) -> tuple[list[tuple[Region, int, int]], tuple[int, int]]:
    """Pack regions in rows, tallest first. Return each with its (top, left), and the shape."""
    regions = sorted(regions, key=lambda region: region.padded_shape, reverse=True)
    max_width = max(math.isqrt(_compute_area(regions)), *(each.padded_shape[1] for each in regions))
    placements, top, left, height, width = [], 0, 0, 0, 0
    for region in regions:
        if left + region.padded_shape[1] > max_width:
            top, left = height, 0
        placements.append((region, top, left))
        left += region.padded_shape[1]
        height, width = max(height, top + region.padded_shape[0]), max(width, left)
    return placements, (height, width)


def _to_pixel_slices(top: int, left: int, height: int, width: int) -> tuple[slice, slice]:
    return (
        slice(CELL_SIZE * top, CELL_SIZE * (top + height)),
        slice(CELL_SIZE * left, CELL_SIZE * (left + width)),
    )
