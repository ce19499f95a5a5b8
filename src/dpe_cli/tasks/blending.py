"""The interpolation between an input and its restoration, by a strength and a mask."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels
from dpe_cli.imaging.invalid_pixels import mask_with_alpha

MIN_FEATHER_RADIUS, FEATHER_RADIUS_FRACTION = 3, 1 / 400
"""A mask fades inward over twice this radius: in pixels, and relative to the shorter side."""

MIN_MASK_LEVEL = 8
"""A darker 8-bit level of a mask counts as black, because JPEG leaves such levels around edges."""

MIN_CROP_SIDE = 128
"""The crop around a mask has at least this side, so that any kernel fits."""

_CHUNK_ROW_COUNT = 64


@dataclass(frozen=True)
class OutputBlend:
    """Where, and by how much, a restoration replaces its input.

    Attributes:
        original: The input's pixel array.
        strength: The weight of the restoration, in 0..1.
        bounds: The rows and the columns of `original` that are restored.
        mask: Further uint8 weights within `bounds`, or None for no mask.
    """

    original: Array
    strength: float = 1.0
    bounds: tuple[slice, slice] = (slice(None), slice(None))
    mask: Array | None = None

    @classmethod
    def from_mask(cls, original: Array, strength: float, mask: Array, allow_crop: bool) -> Self:
        """Feather an H×W uint8 `mask` inward, and crop to it if `allow_crop` is set."""
        radius = max(round(FEATHER_RADIUS_FRACTION * min(mask.shape)), MIN_FEATHER_RADIUS)
        size = (2 * radius + 1,) * 2
        mask = np.where(mask < MIN_MASK_LEVEL, 0, mask)
        # The mean of local minima never exceeds the mask, so black stays black.
        mask = cv2.blur(cv2.erode(mask, np.ones(size, np.uint8)), size)
        if not allow_crop:
            return cls(original, strength, mask=mask)
        left, top, width, height = cv2.boundingRect(mask)
        bounds = _widen_span(top, height, len(mask)), _widen_span(left, width, mask.shape[1])
        return cls(original, strength, bounds, mask[bounds])

    @property
    def is_mask_empty(self) -> bool:
        """Whether there is a mask, and it is 0 everywhere."""
        return self.mask is not None and not self.mask.any()

    def extract_region(self) -> Array:
        """Return the pixel array to restore: `bounds`, transparent where the mask is 0.

        What lies outside a mask has another blur or none, so it must count as unmeasured.
        """
        region = self.original[self.bounds]
        if self.mask is None or self.mask.all() or self.is_mask_empty:
            return region
        return mask_with_alpha(region, self.mask == 0)

    def compose_output(self, restored: Array) -> Array:
        """Return the whole image, given the restoration of `extract_region`."""
        if self.mask is None and self.strength == 1:
            return restored
        output = self.original.copy()
        target, color = get_color_channels(output[self.bounds]), get_color_channels(restored)
        for top in range(0, len(target), _CHUNK_ROW_COUNT):
            rows = slice(top, top + _CHUNK_ROW_COUNT)
            weights = np.full((1, 1, 1), self.strength, np.float32)
            if self.mask is not None:
                weights = weights * convert_dtype(self.mask[rows, :, None], np.float32)
            start, end = (convert_dtype(each[rows], np.float32) for each in (target, color))
            blended = convert_dtype(start + weights * (end - start), output.dtype)
            np.copyto(target[rows], blended, where=(weights > 0) & (start != end))
        return output


def _widen_span(start: int, length: int, size: int) -> slice:
    """Return `length` indices from `start`, widened to `MIN_CROP_SIDE` within an axis of `size`."""
    widened_length = min(max(length, MIN_CROP_SIDE), size)
    start = min(max(start - (widened_length - length) // 2, 0), size - widened_length)
    return slice(start, start + widened_length)
