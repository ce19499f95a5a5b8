"""A test of whether any scene within given bounds blurs to a small window of an image.

A linear filter cannot decide that, because deconvolution explains nearly any window with a scene
that oscillates beyond black and white.
"""

from collections.abc import Iterator, Sequence

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.fourier import compute_otf, compute_power

MIN_WINDOW_SIDE = 48

type Window = tuple[slice, slice]


def compute_window_side(kernel: Tensor) -> int:
    """Return the side of a window that constrains the scene at its center, in pixels."""
    return max(MIN_WINDOW_SIDE, 3 * max(kernel.shape) // 2)


def select_window(center: Sequence[int], side: int, shape: Sequence[int]) -> Window:
    """Return the square of `side` around the (row, column) `center`, moved to fit in `shape`.

    >>> select_window((5, 50), 20, (100, 55))
    (slice(0, 20, None), slice(35, 55, None))
    """
    top, left = (
        max(min(position - side // 2, size - side), 0)
        for position, size in zip(center, shape, strict=True)
    )
    return slice(top, top + side), slice(left, left + side)


def iterate_fit_residuals(
    y: Tensor,
    measured_mask: Tensor,
    kernel: Tensor,
    bounds: tuple[float, float],
    iteration_counts: Sequence[int],
    saturated_mask: Tensor | None = None,
) -> Iterator[Tensor]:
    """Minimize ‖y − k ∗ x‖² by FISTA, and yield that residual at intervals.

    Args:
        y: The H×W window. The scene beyond it is unknown.
        measured_mask: The H×W pixels that count. The residual is 0 at the others.
        kernel: The 2-D point spread function.
        bounds: The range of x.
        iteration_counts: The iterations after which to yield. After 0, x is y within `bounds`.
        saturated_mask: The H×W pixels at which k ∗ x may exceed y.
    """
    (height, width), (kernel_height, kernel_width) = y.shape, kernel.shape
    shape = (
        cv2.getOptimalDFTSize(height + kernel_height),
        cv2.getOptimalDFTSize(width + kernel_width),
    )
    top, left = kernel_height // 2, kernel_width // 2
    margins = left, shape[1] - width - left, top, shape[0] - height - top
    y = functional.pad(y[None], margins, "replicate")[0]
    upper_limit = y.new_zeros(height, width).masked_fill_(measured_mask, torch.inf)
    lower_limit = -upper_limit
    if saturated_mask is not None:
        lower_limit.masked_fill_(saturated_mask, 0)
    limits = functional.pad(lower_limit, margins), functional.pad(upper_limit, margins)
    otf = compute_otf(kernel.to(y), shape)
    step_filter = otf.conj_physical() / compute_power(otf).max()

    def compute_residual(x: Tensor) -> Tensor:
        blurred: Tensor = torch.fft.irfft2(torch.fft.rfft2(x).mul_(otf), shape)
        return (y - blurred).clamp_(*limits)

    x = extrapolated = y.clamp(*bounds)
    for iteration in range(max(iteration_counts) + 1):
        if iteration in iteration_counts:
            yield compute_residual(x)[top : top + height, left : left + width]
        spectrum = torch.fft.rfft2(compute_residual(extrapolated)).mul_(step_filter)
        previous, x = x, torch.fft.irfft2(spectrum, shape).add_(extrapolated).clamp_(*bounds)
        extrapolated = x.lerp(previous, -iteration / (iteration + 3))
