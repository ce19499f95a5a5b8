"""The scoring protocols of the suites. Images are float arrays in [0, 1]."""

from collections.abc import Callable

import cv2
import numpy as np

from dpe_cli.imaging.image import Array
from support.metrics import align_images, compute_psnr, compute_ssim

type Scores = dict[str, float]
"""Metric values by name."""

type Scorer = Callable[[Array, Array], Scores]
"""A function of a result and its ground truth."""

PSNR_CAP = 40
"""The PSNR in dB at which an image counts as unchanged."""

_LUMA_COEFFICIENTS = [65.481, 128.553, 24.966]


def score_full_image(result: Array, ground_truth: Array) -> Scores:
    """Return the PSNR and SSIM over all pixels and channels."""
    return {"PSNR": compute_psnr(result, ground_truth), "SSIM": compute_ssim(result, ground_truth)}


def score_luma(result: Array, ground_truth: Array, border: int) -> Scores:
    """Score BT.601 luma (range 16 to 235) without `border` pixels. Gray is scored as it is."""
    if ground_truth.ndim == 3:
        result, ground_truth = (
            (rgb @ _LUMA_COEFFICIENTS + 16) / 255 for rgb in (result, ground_truth)
        )
    interior = np.s_[border:-border, border:-border]
    return score_full_image(result[interior], ground_truth[interior])


def score_aligned(result: Array, ground_truth: Array, max_shift: int = 6) -> Scores:
    """Score a gray `result` at its best subpixel shift of at most `max_shift` px."""
    return score_full_image(*align_images(result, ground_truth, max_shift=max_shift))


def score_shifted(result: Array, ground_truth: Array, max_shift: int) -> Scores:
    """Score `max_shift` px inside the border, at the best whole-pixel shift within `max_shift`."""
    target = ground_truth[max_shift:-max_shift, max_shift:-max_shift]
    # Subtracting the mean reduces the rounding error of the float32 correlation.
    image, template = ((each - target.mean()).astype(np.float32) for each in (result, target))
    left, top = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_SQDIFF))[2]
    return score_full_image(result[top : top + len(target), left : left + target.shape[1]], target)


def score_with_l1(result: Array, ground_truth: Array) -> Scores:
    """Return the PSNR, the SSIM and the mean absolute error."""
    l1_error = float(np.abs(result - ground_truth).mean())
    return score_full_image(result, ground_truth) | {"L1": l1_error}


def score_with_psnr_cap(result: Array, ground_truth: Array) -> Scores:
    """Return `score_with_l1` with the PSNR limited to `PSNR_CAP`."""
    scores = score_with_l1(result, ground_truth)
    return scores | {"PSNR": min(scores["PSNR"], PSNR_CAP)}


def score_visibility(result: Array, hazy: Array) -> Scores:
    """Return the median gradient gain and the brightness ratio, which need no ground truth."""
    gain = np.median(_compute_gradient_magnitude(result) / _compute_gradient_magnitude(hazy))
    return {"gain": float(gain), "brightness": float(result.mean() / hazy.mean())}


def _compute_gradient_magnitude(image: Array) -> Array:
    """Return 0.001 plus the gradient magnitude of the channel mean, after a blur of σ = 1."""
    return np.hypot(*np.gradient(cv2.GaussianBlur(image.mean(axis=2), None, 1))) + 0.001
