"""The properties of a low-resolution image that all its tiles share."""

import math
from dataclasses import dataclass

import torch

from dpe_cli.imaging.color import LUMA_WEIGHTS
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, validate_size
from dpe_cli.imaging.kernels import center_sampling_kernel
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.imaging.tensors import extract_blocks
from dpe_cli.io.kernels import load_kernel
from dpe_cli.options import ArraySource
from dpe_cli.plugin.results import Analysis
from dpe_cli.tasks.calibration import calibrate_image

BASE_HALO = 32
"""The context around a tile, in input pixels. Twice the size of a given kernel is added."""

JPEG_BLOCK_SIZE = 8

_JPEG_SAMPLES_PER_SIDE = 20


@dataclass(frozen=True, kw_only=True)
class SuperResolutionAnalysis(Analysis):
    """The degradation model of one image.

    Attributes:
        scale: The enlargement factor.
        kernel: The sampling kernel, or None for bicubic.
        noise: The noise's standard deviation, where white is 1.
        is_noise_known: Whether it was given. The networks treat an estimate as an upper bound,
            because fine texture raises it.
        jpeg_grid_offset: The result of `detect_jpeg_grid`.
        exposure: The normalization of the image.
    """

    scale: int
    kernel: Array | None
    noise: float
    is_noise_known: bool
    jpeg_grid_offset: tuple[int, int] | None
    exposure: Exposure


def analyze_degradation(
    pixels: Array, scale: int, kernel_source: ArraySource | None, noise: float | None
) -> SuperResolutionAnalysis:
    """Load the kernel, and estimate the noise (unless given, in 1/255) and the JPEG grid."""
    validate_size(pixels.shape[1], pixels.shape[0], scale)
    kernel, halo = None, BASE_HALO
    if kernel_source is not None:
        kernel = center_sampling_kernel(load_kernel(kernel_source), scale)
        halo += 2 * math.ceil(max(kernel.shape) / scale)
    # Low-resolution images are densely textured, and have only small smooth regions.
    sigma = estimate_noise(pixels, block_size=8) if noise is None else noise / 255
    sigma, exposure = calibrate_image(pixels, sigma, noise is not None)
    return SuperResolutionAnalysis(
        pixels=pixels,
        halo=halo,
        scale=scale,
        kernel=kernel,
        noise=sigma,
        is_noise_known=noise is not None,
        jpeg_grid_offset=detect_jpeg_grid(pixels),
        exposure=exposure,
    )


def detect_jpeg_grid(pixels: Array) -> tuple[int, int] | None:
    """Return the first (row, column) at which 8×8 JPEG blocks start, or None if there are none.

    JPEG quantizes many DCT coefficients to 0, which is visible only on its own grid. The test uses
    the pixels alone, so it works after a crop, a quarter turn or a conversion to PNG.
    """
    size = JPEG_BLOCK_SIZE
    if min(pixels.shape[:2]) < 3 * size - 1:
        return None
    strides = (size * math.ceil(side / size / _JPEG_SAMPLES_PER_SIDE) for side in pixels.shape[:2])
    if len(samples := extract_blocks(pixels, 2 * size - 1, *strides)) < 4:
        return None
    weights = samples.new_tensor(LUMA_WEIGHTS if samples.shape[1] == 3 else [1])
    luma = 255 * torch.tensordot(weights, samples.transpose(0, 1), dims=1)

    indices = torch.arange(size)
    dct = torch.cos(math.pi * indices[:, None] * (indices + 0.5) / size) / 2
    coefficients = dct @ luma.unfold(1, size, 1).unfold(2, size, 1) @ dct.T
    zero_fraction = (coefficients.abs() < 0.75).float().mean(dim=(3, 4))
    row, column = divmod(int(zero_fraction.mean(dim=0).argmax()), size)
    excess = zero_fraction[:, row, column] - zero_fraction[:, row - size // 2, column - size // 2]
    is_significant = excess.mean() > max(0.03, 6 * float(excess.std()) / math.sqrt(len(excess)))
    return (row, column) if is_significant else None
