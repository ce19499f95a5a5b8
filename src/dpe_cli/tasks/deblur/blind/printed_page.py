"""The detection of print on paper, whose strokes are too thin for a prior on edges alone."""

import cv2
import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.regions import TARGET_CONTRAST, Regions

WINDOW_FRACTION = 1 / 6
"""Each square with this fraction of the shorter side is assumed to contain blank paper."""

MAX_PAPER_VARIATION = 0.2
"""The limit on the paper's deviation from a quadratic surface, over the ink's deviation."""


def detect_print(regions: Regions) -> bool:
    """Return whether all `regions` show dark marks on an evenly lit background."""
    paper = np.stack([_estimate_paper(gray) for gray in regions.gray])
    rows, columns = (axis.ravel() / max(paper.shape) for axis in np.indices(paper.shape[1:]))
    basis = np.stack([rows**i * columns**j for i in range(3) for j in range(3 - i)], axis=1)
    samples = paper.reshape(len(paper), -1).T
    residual = samples - basis @ np.linalg.lstsq(basis, samples)[0]
    return bool(residual.std() < MAX_PAPER_VARIATION * (regions.gray - paper).std())


def subtract_paper(regions: Regions) -> Regions:
    """Return `regions` with the paper at 0, and the ink negative and of `TARGET_CONTRAST`."""
    ink = np.stack([gray - _estimate_paper(gray) for gray in regions.gray])
    return regions._replace(gray=ink * (TARGET_CONTRAST / max(float(ink.std()), 0.02)))


def _estimate_paper(gray: Array) -> Array:
    side = int(WINDOW_FRACTION * min(gray.shape)) | 1
    footprint = np.ones((side, side), np.uint8)
    closed = cv2.morphologyEx(cv2.blur(gray, (3, 3)), cv2.MORPH_CLOSE, footprint)
    return cv2.blur(closed, (side, side))
