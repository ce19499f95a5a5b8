"""The estimation of saturated pixels, which no linear blur explains and which cause ringing."""

import math

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from dpe_cli.operators.linalg import minimize_masked_quadratic
from dpe_cli.operators.wiener import compute_likelihood_tolerance, compute_residual_filter
from dpe_cli.tasks.deblur.scene_fit import (
    compute_window_side,
    iterate_fit_residuals,
    select_window,
)

SATURATION_THRESHOLD = 253.5 / 255
"""Values from this to white are saturated. JPEG leaves such areas about one level below white."""

NEAR_SATURATION_THRESHOLD = 245 / 255
"""The same for pixels next to saturated ones, where JPEG ringing and noise reach lower."""

MIN_EXACT_WHITE_FRACTION = 0.03
"""In an image with a smaller fraction of white values, those count as clipped without a test."""

RESIDUAL_PER_WHITE_FRACTION = 1.5 / 255
"""The residual that exact white may have, over the fraction of values that are white.

Noise and JPEG in graphics leave the same residual as slight overexposure, but graphics are whiter.
"""

RESIDUAL_PER_CHANGE = 0.012
"""The same over the estimate's change. Clipping leaves a residual in proportion to that."""

_CELL_SIZE, _WINDOW_COUNT, _FIT_ITERATION_COUNT = 16, 3, 80


def estimate_unrecorded_pixels(
    blurred: Tensor,
    measured: Tensor,
    kernel: Tensor,
    otf: Tensor,
    noise: float,
    has_interior_gaps: bool,
) -> Tensor:
    """Apply `estimate_saturated_pixels`, but keep white pixels unless a sensor clipped them.

    The Wiener model favors soft edges, so its estimate changes even an exact white, such as a
    chart's background. Deblurring would amplify that change into ghosts. `kernel` is the 2-D
    point spread function whose transfer function is `otf`.
    """
    estimate = estimate_saturated_pixels(blurred, measured, otf, noise, has_interior_gaps)
    if estimate is blurred or _detect_clipping(blurred, estimate, measured, kernel):
        return estimate
    return estimate_saturated_pixels(
        blurred, measured, otf, noise, has_interior_gaps, threshold=math.inf
    )


def estimate_saturated_pixels(
    blurred: Tensor,
    measured: Tensor,
    otf: Tensor,
    noise: float,
    has_interior_gaps: bool = False,
    max_iterations: int = 12,
    threshold: float = SATURATION_THRESHOLD,
) -> Tensor:
    """Replace saturated pixels with their most likely values under the Wiener model.

    The unmeasured pixels are re-estimated together with them.

    Args:
        blurred: The C×H×W output of `extrapolate_boundary`.
        measured: Its H×W mask, with 1 on measured pixels.
        otf: The transfer function of the blur.
        noise: The noise's standard deviation, where white is 1.
        has_interior_gaps: Whether `measured` is also 0 inside the frame, so that every channel
            needs a solve even if it has no saturated pixel.
        max_iterations: The limit on conjugate-gradient iterations for each channel.
        threshold: The lowest saturated value. Above 1, only unmeasured pixels are estimated.
    """
    is_unmeasured = measured == 0
    is_eligible = (blurred <= 1 + 1e-6) & ~is_unmeasured
    is_white = (blurred >= threshold) & is_eligible
    if not (has_interior_gaps or is_white.any()):
        return blurred
    response = compute_residual_filter(measured, otf, noise)
    tolerance, result = compute_likelihood_tolerance(noise), blurred.clone()
    for y, white, eligible in zip(
        result[:, None], is_white[:, None], is_eligible[:, None], strict=True
    ):
        if not (has_interior_gaps or white.any()):
            continue
        is_near_white = _compute_local_fraction(white, 2, 3) > 0.1
        saturated = white | ((y >= NEAR_SATURATION_THRESHOLD) & eligible & is_near_white)
        free_mask = (saturated | is_unmeasured).to(y.dtype)
        change = minimize_masked_quadratic(y, free_mask, response, tolerance, max_iterations)
        # Wide areas (paper, sky) and noise-clipped pixels must not fall below white. A light's
        # thin streak may: no blurred smooth scene could produce it, so it would cause ringing.
        is_wide = _compute_local_fraction(saturated, 8, 7).sub_(0.3).div_(0.3).clamp_(0, 1)
        decrease = change.clamp_max(0).masked_fill_(~saturated, 0)
        y += change.sub_(decrease.clamp_min(-3 * noise).lerp_(decrease, is_wide))
    return result


def _detect_clipping(blurred: Tensor, estimate: Tensor, measured: Tensor, kernel: Tensor) -> bool:
    """Return whether `blurred` needs a scene above white, where `estimate` changes it most."""
    is_measured = measured > 0
    is_white = (blurred >= NEAR_SATURATION_THRESHOLD) & is_measured
    white_fraction = int(is_white.count_nonzero()) / len(blurred) / max(float(measured.sum()), 1)
    if white_fraction < MIN_EXACT_WHITE_FRACTION:
        return True
    changes = (estimate - blurred).mul_(measured).square_()
    cells = functional.avg_pool2d(changes, _CELL_SIZE, ceil_mode=True).cpu().numpy()
    side = compute_window_side(kernel) + _CELL_SIZE
    weight_sum = residual_sum = change_sum = 0.0
    for _ in range(_WINDOW_COUNT):
        channel, *cell = map(int, np.unravel_index(cells.argmax(), cells.shape))
        cells[:, *select_window(cell, side // _CELL_SIZE + 1, cells.shape[1:])] = 0
        center = [index * _CELL_SIZE + _CELL_SIZE // 2 for index in cell]
        window = select_window(center, side, measured.shape)
        y, mask = blurred[channel][window].cpu(), is_measured[window].cpu()
        bounds = min(float(y.min()), 0), 1
        (residual,) = iterate_fit_residuals(y, mask, kernel, bounds, [_FIT_ITERATION_COUNT])
        squared_change = changes[channel][window].cpu().numpy()
        weights = cv2.GaussianBlur(squared_change, (0, 0), 3)
        change_sum += float((weights * squared_change).sum())
        weight_sum += float(weights.sum())
        # Smoothing removes most of the noise from the residual, but little of the misfit.
        smoothed = cv2.GaussianBlur(residual.numpy(), (0, 0), 1.5)
        residual_sum += float((weights * smoothed**2).sum())
    return residual_sum >= max(
        weight_sum * (RESIDUAL_PER_WHITE_FRACTION * white_fraction) ** 2,
        change_sum * RESIDUAL_PER_CHANGE**2,
    )


def _compute_local_fraction(mask: Tensor, cell_size: int, cell_count: int) -> Tensor:
    """Return the mean of a 1×H×W mask over `cell_count`² cells around each pixel."""
    cells = functional.avg_pool2d(mask[None].float(), cell_size, ceil_mode=True)
    padded = functional.pad(cells, (cell_count // 2,) * 4, "replicate")
    fractions = functional.avg_pool2d(padded, cell_count, 1)
    return functional.interpolate(fractions, mask.shape[-2:], mode="bilinear")[0]
