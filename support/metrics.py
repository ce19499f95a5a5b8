"""Full-reference image quality metrics.

Images are pixel arrays of equal shape. Unsigned integers span their dtype, and floats span [0, 1].
"""

import itertools

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dpe_cli.imaging.image import Array, get_dtype_max

_SUBPIXEL_OFFSETS = np.arange(4) / 4


def compute_psnr(result: Array, ground_truth: Array) -> float:
    """Return the peak signal-to-noise ratio in dB, which is infinite for equal images."""
    with np.errstate(divide="ignore"):
        psnr = peak_signal_noise_ratio(_normalize(ground_truth), _normalize(result), data_range=1)
    return float(psnr)


def compute_ssim(result: Array, ground_truth: Array) -> float:
    """Return the structural similarity with the Gaussian window of Wang et al. (2004)."""
    ssim = structural_similarity(
        _normalize(result),
        _normalize(ground_truth),
        data_range=1,
        channel_axis=2 if ground_truth.ndim == 3 else None,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    return float(ssim)


def align_images(
    result: Array, ground_truth: Array, border: int = 15, max_shift: int = 6
) -> tuple[Array, Array]:
    """Return both H×W images without `border` pixels, with `result` shifted to the least error.

    The shift is bilinear, in steps of 1/4 px, and at most `max_shift` px on each axis.
    """
    result, target = _normalize(result), _normalize(ground_truth)[border:-border, border:-border]
    height, width = target.shape
    best_window, min_error = target, np.inf
    for row_offset, column_offset in itertools.product(_SUBPIXEL_OFFSETS, repeat=2):
        rows = (1 - row_offset) * result[:-1] + row_offset * result[1:]
        shifted = (1 - column_offset) * rows[:, :-1] + column_offset * rows[:, 1:]
        tops, lefts = (
            range(border - max_shift, border + max_shift + (offset == 0))
            for offset in (row_offset, column_offset)
        )
        for top, left in itertools.product(tops, lefts):
            window = shifted[top : top + height, left : left + width]
            if (error := np.mean((window - target) ** 2)) < min_error:
                best_window, min_error = window, error
    return best_window, target


def compute_aligned_psnr(result: Array, ground_truth: Array) -> float:
    """Return the PSNR in dB of an H×W `result` after `align_images`."""
    return compute_psnr(*align_images(result, ground_truth))


def _normalize(pixels: Array) -> Array:
    """Return `pixels` as float64 with white at 1."""
    pixels = np.asarray(pixels)
    return np.divide(pixels, get_dtype_max(pixels.dtype), dtype=np.float64)
