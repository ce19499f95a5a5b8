"""Detection of a uniform border around an image: a print's margin, a scanner's lid, a letterbox.

A border would be taken for the airlight or for a blurred edge, so tasks restore only its inside.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from dpe_cli.imaging.image import (
    Array,
    get_color_channels,
    get_dtype_max,
    get_visible_mask,
    has_alpha,
    is_opaque,
)
from dpe_cli.imaging.statistics import compute_extremes

PROFILE_COUNT = 96
"""The number of profiles that are sampled perpendicular to each side."""

MAX_COLOR_SPREAD = 0.04
"""The limit on the variation of a border's color along a side, relative to the image's peak."""

MARK_SIZES = (0.03, 0.1)
"""The sizes up to which dust and captions on a border are ignored, relative to the image's side."""

MAX_MARK_FRACTION = 0.2
"""The fraction of a border's area that they may cover."""

MAX_SLOPE = 0.1
"""The tangent of the largest rotation, which is about 6°."""

MIN_SUPPORT, STRONG_SUPPORT, SINGLE_SIDE_SUPPORT = 0.2, 0.5, 0.8
"""The fraction of profiles that must agree on an edge, if 3 or more, 2, or 1 side has a border."""

MIN_CONTENT_SIDE = 64

_LINES_PER_PROFILE = 4
_MAX_NESTING_DEPTH = 3
_JPEG_BLOCK_SIZE = 16


@dataclass(frozen=True)
class Edge:
    """The line `depth` + `slope` · position, in pixels inward from one side of an image.

    The position runs along that side, in the direction of increasing index.
    """

    depth: float = 0.0
    slope: float = 0.0

    def compute_depths(self, length: int) -> Array:
        """Return the border's width in whole pixels, at each of `length` positions."""
        return np.rint(self.depth + self.slope * np.arange(length)).clip(0).astype(int)


@dataclass(frozen=True)
class ContentRegion:
    """The convex quadrilateral inside a border.

    Attributes:
        bounds: The rows and the columns of its bounding box.
        mask: The pixels of the bounding box that it covers, or None if it covers all of them.
    """

    bounds: tuple[slice, slice]
    mask: Array | None = None

    @classmethod
    def from_edges(cls, edges: Sequence[Edge], height: int, width: int) -> Self:
        """Return the region between the top, bottom, left and right `edges`."""
        top, bottom, left, right = _compute_border_widths(edges, height, width)
        bounds = (
            slice(int(top.min()), height - int(bottom.min())),
            slice(int(left.min()), width - int(right.min())),
        )
        if not any(edge.slope for edge in edges):
            return cls(bounds)
        rows, columns = np.ogrid[:height, :width]
        mask = (rows >= top) & (rows < height - bottom)
        mask &= (columns >= left[:, None]) & (columns < width - right[:, None])
        return cls(bounds, mask[bounds])

    def extract_content(self, pixels: Array) -> Array:
        """Crop a pixel array to `bounds`. Any border that remains becomes transparent."""
        content = pixels[self.bounds]
        if self.mask is None:
            return content
        alpha = content[..., -1] if has_alpha(content) else get_dtype_max(content.dtype)
        return np.dstack([get_color_channels(content), self.mask.astype(content.dtype) * alpha])

    def paste_content(self, content: Array, background: Array) -> Array:
        """Return `content`, which has the size of `bounds`, inside the border of `background`."""
        if self.mask is None and content.shape == background.shape:
            return content
        output = background.copy()
        where = True if self.mask is None else self.mask[..., None]
        np.copyto(np.atleast_3d(output[self.bounds]), np.atleast_3d(content), where=where)
        return output


@dataclass(frozen=True)
class _Side:
    """A side whose outermost line has the uniform `color`, relative to the image's peak.

    `support` is the fraction of profiles that leave this color at `edge`, or 0 without an edge.
    """

    color: Array
    edge: Edge
    support: float


def detect_content_region(pixels: Array) -> ContentRegion:
    """Return the region of a pixel array inside its borders, which may be nested.

    >>> pixels = np.pad(np.full((70, 90), 90, np.uint8), [(5, 20), (7, 7)], constant_values=255)
    >>> pixels[detect_content_region(pixels).bounds].shape
    (70, 90)
    """
    height, width = pixels.shape[:2]
    edges, margins = [Edge()] * 4, [0] * 4
    if min(height, width) < MIN_CONTENT_SIDE:
        return ContentRegion.from_edges(edges, height, width)
    for _ in range(_MAX_NESTING_DEPTH):
        top, bottom, left, right = margins
        inner_edges = _detect_edges(pixels[top : height - bottom, left : width - right])
        combined = [
            Edge(margin + inner.depth - inner.slope * start, inner.slope) if inner else outer
            for outer, inner, margin, start in zip(
                edges, inner_edges, margins, (left, left, top, top), strict=True
            )
        ]
        margins = [int(each.max()) for each in _compute_border_widths(combined, height, width)]
        inner_side = min(height - sum(margins[:2]), width - sum(margins[2:]))
        if not any(inner_edges) or inner_side < MIN_CONTENT_SIDE:
            break
        edges = combined
    return ContentRegion.from_edges(edges, height, width)


def _compute_border_widths(edges: Sequence[Edge], height: int, width: int) -> list[Array]:
    lengths = (width, width, height, height)
    return [edge.compute_depths(length) for edge, length in zip(edges, lengths, strict=True)]


def _detect_edges(pixels: Array) -> list[Edge | None]:
    """Return the inner edges of a pixel array's outermost border: top, bottom, left and right."""
    sample = pixels[:: len(pixels) // 64 + 1, :: pixels.shape[1] // 64 + 1]
    _, peak = compute_extremes(get_color_channels(sample), get_visible_mask(sample))
    if peak <= 0:
        return [None] * 4
    transposed = pixels.swapaxes(0, 1)
    sides = [
        _analyze_side(get_color_channels(view), peak) if is_opaque(view[:1]) else None
        for view in (pixels, pixels[::-1], transposed, transposed[::-1])
    ]
    return [_select_edge(side, sides) if side else None for side in sides]


def _select_edge(side: _Side, sides: Sequence[_Side | None]) -> Edge | None:
    """Return the border's edge on `side`, which is one of the four `sides`, or else None."""
    others = [
        other
        for other in sides
        if other
        and other is not side
        and other.support
        and np.abs(other.color - side.color).max() < 2 * MAX_COLOR_SPREAD
    ]
    if len(others) >= 2:
        depths = [other.edge.depth for other in others]
        if side.support >= STRONG_SUPPORT or (side.support and side.edge.depth < 2 * max(depths)):
            return side.edge
        # A saturated sky hides the edge of a white border, which is then as wide as the others.
        return Edge(min(depths)) if len(others) == 3 else None
    if any(other.support >= STRONG_SUPPORT for other in others):
        return side.edge if side.support >= STRONG_SUPPORT else None
    # A white band that is only at the top is a sky above a straight horizon.
    is_white = side.color.min() > 0.85 and side is not sides[0]
    is_black = side.color.max() < 0.12
    return side.edge if (is_white or is_black) and side.support >= SINGLE_SIDE_SUPPORT else None


def _analyze_side(color: Array, peak: float) -> _Side | None:
    """Analyze the side at row 0 of H×W×C `color`. The result is None if it is not uniform."""
    columns = np.linspace(0, color.shape[1] - 1, PROFILE_COUNT * _LINES_PER_PROFILE).round()
    columns = columns.astype(int).reshape(PROFILE_COUNT, _LINES_PER_PROFILE)
    outermost = (color[0, columns].astype(np.float32) / peak).mean(axis=1)
    border_color = np.median(outermost, axis=0)
    spread = float(np.quantile(np.abs(outermost - border_color).mean(axis=1), 0.8))
    if spread > MAX_COLOR_SPREAD:
        return None
    profiles = sum(color[:, each].astype(np.float32) for each in columns.T)
    deviation = np.abs(profiles / (_LINES_PER_PROFILE * peak) - border_color)
    deviation = deviation @ np.full(color.shape[2], 1 / color.shape[2], np.float32)
    # The low tolerance separates a pale sky from white, and the high one ignores stained paper.
    fits = [
        _fit_edge(columns.mean(axis=1), _locate_steps(deviation, tolerance, mark_size))
        for tolerance in (max(2.5 * spread, 0.008), 2.5 * MAX_COLOR_SPREAD)
        for mark_size in MARK_SIZES
    ]
    edge, support = max(fits, key=lambda fit: fit[1])
    depths = edge.compute_depths(color.shape[1])[columns[:, 0]]
    # The innermost two rows may be blurred with the content.
    border = deviation[np.arange(len(color))[:, None] < depths - 2]
    mark_count = (border > MAX_COLOR_SPREAD + spread).sum()
    is_border = mark_count <= MAX_MARK_FRACTION * border.size and depths.max() < 0.8 * len(color)
    return _Side(border_color, edge, support if is_border else 0.0)


def _locate_steps(deviation: Array, tolerance: float, mark_size: float) -> Array:
    """Return the row at which each column of `deviation` steps above `tolerance` and stays there.

    It must stay there for `mark_size` of the height. The result is NaN for a column that does not,
    or that exceeds `tolerance` gradually.
    """
    height, columns = len(deviation), np.arange(deviation.shape[1])
    kernel = np.ones((max(round(mark_size * height), 4), 1), np.uint8)
    is_content = cv2.erode((deviation > tolerance).view(np.uint8), kernel, anchor=(0, 0))
    # Ringing and a scanner's blur exceed the tolerance before the step itself.
    rows = is_content.argmax(axis=0) + np.arange(-1, _JPEG_BLOCK_SIZE)[:, None]
    window = deviation[rows.clip(0, height - 1), columns]
    steps = np.diff(window, axis=0)
    largest = steps.max(axis=0)
    depths: Array = rows[1] + (steps >= largest / 2).argmax(axis=0)
    return np.where(is_content.any(axis=0) & (largest > tolerance / 2), depths, np.nan)


def _fit_edge(positions: Array, depths: Array) -> tuple[Edge, float]:
    """Return the line through the most `depths`, and their fraction, or 0 if it is not an edge."""
    is_valid = np.isfinite(depths)
    if is_valid.mean() < MIN_SUPPORT:
        return Edge(), 0.0
    tolerance = 1 + 0.001 * positions[-1]
    positions, depths = positions[is_valid], depths[is_valid]
    # Each candidate passes through two points that are a quarter of all points apart.
    gap = len(depths) // 4
    slopes = (depths[gap:] - depths[:-gap]) / (positions[gap:] - positions[:-gap])
    slopes = slopes.clip(-MAX_SLOPE, MAX_SLOPE)[:, None]
    residuals = depths - depths[:-gap, None] - slopes * (positions - positions[:-gap, None])
    is_inlier = np.abs(residuals) <= tolerance
    is_inlier = is_inlier[is_inlier.sum(axis=1).argmax()]
    support = is_inlier.sum() / PROFILE_COUNT
    if support < MIN_SUPPORT:
        return Edge(), 0.0
    slope = float(np.polyfit(positions[is_inlier], depths[is_inlier], 1)[0])
    edge = Edge(slope=slope if abs(slope) * np.ptp(positions[is_inlier]) > 1.5 else 0.0)
    offsets = depths - edge.slope * positions
    edge = replace(edge, depth=float(np.median(offsets[is_inlier])))
    # Content may have the border's color, but may not extend into the border.
    protruding_fraction = (offsets < edge.depth - 2 * tolerance).sum() / PROFILE_COUNT
    return (edge, float(support)) if protruding_fraction < support / 4 else (Edge(), 0.0)
