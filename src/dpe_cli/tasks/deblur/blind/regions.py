"""Selection of the regions of an image that are most informative about its blur, at any scale."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels, get_visible_mask
from dpe_cli.tasks.deblur.highlights import SATURATION_THRESHOLD

REGION_SIZE, REGION_COUNT = 320, 4
"""An image that is larger than this many squares of this side is represented by such squares."""

TARGET_CONTRAST = 0.22
"""Regions are scaled to this standard deviation, so that one set of thresholds suits all images."""

_EDGE_MAP_PIXEL_COUNT = 400_000
_CHUNK_ROW_COUNT = 256


class Regions(NamedTuple):
    """N×H×W regions: their zero-mean `gray` values, and two boolean masks."""

    gray: Array
    saturated_mask: Array
    transparent_mask: Array


class RegionSelector:
    """The gray version of an image, with the edge maps that rank its regions.

    Args:
        pixels: A gray or RGB pixel array, with any alpha.
        intensity_scale: The divisor that gives the image a typical exposure.
        region_size: The side of a region, in pixels after scaling.
        region_count: The largest number of regions.

    Attributes:
        gray: The H×W float32 mean of the color channels, divided by `intensity_scale`.
    """

    def __init__(
        self,
        pixels: Array,
        intensity_scale: float = 1.0,
        region_size: int = REGION_SIZE,
        region_count: int = REGION_COUNT,
    ) -> None:
        self._region_size, self._region_count = region_size, region_count
        self.gray, self._masks = _convert_to_gray(pixels, intensity_scale)
        self._map_scale = min(math.sqrt(_EDGE_MAP_PIXEL_COUNT / self.gray.size), 1)
        self._edge_maps = self._compute_edge_maps()

    def select_regions(self, scale: float) -> Regions:
        """Return the image resized by `scale` or, if that is large, its best-ranked squares."""
        height, width = self.gray.shape
        if height * width * scale**2 <= 1.25 * self._region_count * self._region_size**2:
            return self._extract_regions([(0, 0)], (height, width), scale)
        side = round(self._region_size / scale)
        shape = min(side, height), min(side, width)
        return self._extract_regions(self._find_best_offsets(shape), shape, scale)

    def _find_best_offsets(self, shape: tuple[int, int]) -> list[tuple[int, int]]:
        """Return the (top, left) of the regions of `shape` with the strongest edges, greedily."""
        height, width = (max(round(side * self._map_scale), 1) for side in shape)
        # Edges of one orientation give no information about blur along them, so the weakest counts.
        strengths = [cv2.blur(edges, (width, height), anchor=(0, 0)) for edges in self._edge_maps]
        scores = np.minimum.reduce(strengths)
        scores = scores[: max(len(scores) - height, 0) + 1, : max(scores.shape[1] - width, 0) + 1]
        row_distance, column_distance = math.ceil(0.75 * height), math.ceil(0.75 * width)
        offsets: list[tuple[int, int]] = []
        while len(offsets) < self._region_count and scores.max() >= 0:
            top, left = map(int, np.unravel_index(scores.argmax(), scores.shape))
            offsets.append((round(top / self._map_scale), round(left / self._map_scale)))
            scores[
                max(top - row_distance, 0) : top + row_distance,
                max(left - column_distance, 0) : left + column_distance,
            ] = -1
        return offsets

    def _extract_regions(
        self, offsets: list[tuple[int, int]], shape: tuple[int, int], scale: float
    ) -> Regions:
        boxes = [
            np.s_[top : top + shape[0], left : left + shape[1]]
            for top, left in np.minimum(offsets, np.subtract(self.gray.shape, shape))
        ]
        gray = np.stack([_downscale(self.gray[box], scale) for box in boxes])
        masks = np.stack([_downscale(self._masks[box], scale) for box in boxes])
        gray -= gray.mean(axis=(1, 2), keepdims=True)
        gain = TARGET_CONTRAST / max(float(gray.std()), 0.02)
        return Regions(gray * gain, masks[..., 0] > 80, masks[..., 1] > 0)

    def _compute_edge_maps(self) -> list[Array]:
        """Return the edge strength in four orientations, attenuated near masked pixels."""
        gray = cv2.GaussianBlur(_downscale(self.gray, self._map_scale), (0, 0), 1)
        mask = cv2.dilate(_downscale(self._masks, self._map_scale).max(axis=2), np.ones((9, 9)))
        horizontal, vertical = (
            cv2.Sobel(gray, -1, *orders) * (1 - mask / np.float32(260))
            for orders in ((1, 0), (0, 1))
        )
        diagonals = (horizontal + vertical) * 0.7, (horizontal - vertical) * 0.7
        return [np.abs(derivative) for derivative in (horizontal, vertical, *diagonals)]


def _convert_to_gray(pixels: Array, intensity_scale: float) -> tuple[Array, Array]:
    """Return the gray image, and H×W×2 masks that are 255 where it is saturated or transparent."""
    color, shape = get_color_channels(pixels), pixels.shape[:2]
    gray, masks = np.empty(shape, np.float32), np.zeros((*shape, 2), np.uint8)
    for top in range(0, len(gray), _CHUNK_ROW_COUNT):
        rows = slice(top, top + _CHUNK_ROW_COUNT)
        channels = list(np.moveaxis(convert_dtype(color[rows], np.float32), 2, 0))
        gray[rows] = np.clip(sum(channels) / (len(channels) * intensity_scale), -8, 8)
        peak = np.maximum.reduce(channels)
        masks[rows, :, 0] = ((peak >= SATURATION_THRESHOLD) & (peak <= 1 + 1e-6)) * 255
    if (visible_mask := get_visible_mask(pixels)) is not None:
        gray[~visible_mask] = gray[visible_mask].mean() if visible_mask.any() else 0
        masks[~visible_mask] = 0, 255
    return gray, masks


def _downscale(values: Array, scale: float) -> Array:
    size = [max(round(side * scale), 1) for side in values.shape[1::-1]]
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA)
