"""Operations on 2-D kernels with odd sides: pruning, centering and resizing."""

import math

import cv2
import numpy as np

from dpe_cli.imaging.image import Array

MIN_COMPONENT_FRACTION = 0.02
"""A connected component with less than this fraction of the kernel's sum is noise."""

MIN_RIDGE_STRENGTH, MAX_RIDGE_VALUE = 0.012, 0.1
"""Both are fractions of the peak. Values are clipped, so that a bright spot is no ridge."""


def prune_kernel(kernel: Array, relative_threshold: float, keeps_ridges: bool = False) -> Array:
    """Remove a kernel's noise, crop it to the rest, and normalize it.

    Args:
        kernel: A nonnegative kernel. If it is all 0, the result is a delta kernel.
        relative_threshold: Values up to this fraction of the peak become 0.
        keeps_ridges: Whether fainter values remain if they form a thin line, as the fast parts of
            a camera's path do.
    """
    if not kernel.max() > 0:
        return np.ones((1, 1), np.float32)
    support = kernel > relative_threshold * kernel.max()
    if keeps_ridges:
        support |= _compute_ridge_strength(kernel / kernel.max()) > MIN_RIDGE_STRENGTH
    _, labels = cv2.connectedComponents(support.view(np.uint8))
    kernel = kernel * (labels > 0)
    component_sums = np.bincount(labels.ravel(), kernel.ravel())
    min_sum = min(MIN_COMPONENT_FRACTION * component_sums.sum(), component_sums.max())
    kernel = kernel * (component_sums >= min_sum)[labels]
    left, top, width, height = cv2.boundingRect((kernel > 0).view(np.uint8))
    kernel = kernel[top : top + height, left : left + width]
    return np.pad(kernel / kernel.sum(), ((0, 1 - height % 2), (0, 1 - width % 2)))


def _compute_ridge_strength(kernel: Array) -> Array:
    """Return the mean along the best short line through each pixel, minus the mean beside it."""
    rows, columns = np.indices((9, 9)) - 4
    clipped, responses = np.minimum(kernel, MAX_RIDGE_VALUE), []
    for angle in np.linspace(0, np.pi, 8, endpoint=False):
        offsets = (columns + 1j * rows) * np.exp(1j * angle)
        line, flanks = (
            np.exp(-0.5 * ((offsets.real / 2.3) ** 2 + ((abs(offsets.imag) - distance) / 0.6) ** 2))
            for distance in (0, 2)
        )
        stencil = line / line.sum() - flanks / flanks.sum()
        responses.append(cv2.filter2D(clipped, -1, stencil, borderType=cv2.BORDER_CONSTANT))
    return np.asarray(np.maximum.reduce(responses))


def center_kernel(kernel: Array) -> Array:
    """Pad `kernel` so that its centroid is within half a pixel of its center.

    >>> center_kernel(np.array([[0.9, 0, 0.1]])).tolist()
    [[0.0, 0.0, 0.9, 0.0, 0.1]]
    """
    offsets = (
        2 * round(float(np.average(indices, weights=kernel))) - (size - 1)
        for indices, size in zip(np.indices(kernel.shape), kernel.shape, strict=True)
    )
    return np.pad(kernel, [(max(-offset, 0), max(offset, 0)) for offset in offsets])


def resize_kernel(kernel: Array, factor: float) -> Array:
    """Resize a kernel about its center with a triangle filter. The result sums to 1."""
    rows, columns = (_build_resampling_matrix(size // 2, factor) for size in kernel.shape)
    resized = rows @ kernel @ columns.T
    return np.asarray(resized / resized.sum(), np.float32)


def _build_resampling_matrix(radius: int, factor: float) -> Array:
    output_radius = math.ceil(radius * factor)
    positions = np.arange(-output_radius, output_radius + 1)[:, None]
    distances = np.abs(positions - factor * np.arange(-radius, radius + 1))
    return np.asarray(np.maximum(1 - distances / max(factor, 1), 0))
