"""Detection of a frame or a caption bar that was added around an image after it was blurred."""

import cv2
import numpy as np
from torch import Tensor

from dpe_cli.imaging.border import ContentRegion, detect_content_region
from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.band_energy import convert_to_gray

MIN_EDGE_CONTRAST = 0.05

MIN_EXCESS_STEP = 0.25
"""The fraction of a sharp edge's contrast by which its largest step exceeds a blurred edge's."""

_SEGMENT_LENGTH = 16


def find_framed_region(pixels: Array, kernel: Tensor, scale: float) -> ContentRegion | None:
    """Return the rectangle inside a border with an edge too sharp for `kernel`, or None.

    Args:
        pixels: A gray or RGB pixel array.
        kernel: The 2-D point spread function.
        scale: The divisor that gives the image a typical exposure.
    """
    region = detect_content_region(pixels)
    if region.mask is not None or np.less(pixels[region.bounds].shape[:2], kernel.shape).any():
        return None
    for axis, span in enumerate(region.bounds):
        lines = pixels.swapaxes(0, axis)[:, region.bounds[1 - axis]]
        line_spread = kernel.sum(dim=1 - axis).numpy()
        sides = (lines, span.start), (lines[::-1], len(lines) - span.stop)
        if any(depth and _is_edge_sharp(rows, depth, line_spread, scale) for rows, depth in sides):
            return region
    return None


def _is_edge_sharp(rows: Array, depth: int, line_spread: Array, scale: float) -> bool:
    """Return whether the step after `depth` rows is steeper than the 1-D `line_spread` allows."""
    edge_index = min(depth, len(line_spread) // 2 + 2)
    gray = convert_to_gray(rows[depth - edge_index : depth + len(line_spread) + 3], scale)
    # Averaging along the edge removes noise and texture.
    segments = cv2.blur(gray, (_SEGMENT_LENGTH, 1))
    contrasts = np.abs(segments[edge_index + 1 :] - segments[0]).mean(axis=1)
    step = np.abs(np.diff(segments[: edge_index + 2], axis=0)).mean(axis=1).max()
    max_blurred_step = (line_spread.max() + MIN_EXCESS_STEP) * contrasts.max()
    # A blurred thin line has sharp edges too, but ends within the kernel's length.
    is_persistent = contrasts.min() > max(contrasts.max() / 2, MIN_EDGE_CONTRAST)
    return bool(is_persistent and step > max_blurred_step)
