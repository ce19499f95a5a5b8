"""Estimation of the noise level of a possibly blurred image."""

import math

import torch
from torch import Tensor

from dpe_cli.imaging.fourier import compute_laplacian_spectrum, compute_otf, compute_power
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.tensors import extract_blocks

BLOCK_SIZE = 32
MAX_BLOCKS_PER_SIDE = 40

MID_BAND = (0.1, 0.3)
"""The frequencies that deblurring amplifies most, in cycles per pixel."""


def estimate_noise(
    pixels: Array, kernel: Tensor | None = None, block_size: int = BLOCK_SIZE
) -> float:
    """Estimate the standard deviation of the noise, where white is 1.

    The level is measured in the smoothest blocks, at the frequencies where the scene is weakest.
    Demosaicing and JPEG attenuate a camera's noise at those frequencies too, so a second estimate
    is made in `MID_BAND`, and it prevails if it is clearly higher.

    Args:
        pixels: A gray or RGB pixel array. Transparent pixels are ignored.
        kernel: The 2-D PSF that blurred the image, or None for no blur.
        block_size: The side of a block. A size below the default finds the few smooth regions of
            a textured image, and skips the second estimate.
    """
    size = min(block_size, *pixels.shape[:2])
    if size < 4 or not len(blocks := _extract_unclipped_blocks(pixels, size)):
        return 0.0
    kernel = torch.ones(1, 1) if kernel is None else kernel
    taper = torch.hann_window(size + 1)[1:]
    window = torch.outer(taper, taper)
    # In units of the largest magnitude, no power overflows or underflows in float32.
    unit = float(blocks.abs().max())
    blocks = blocks / unit
    centered = blocks - blocks.mean(dim=(1, 2), keepdim=True)
    spectra = compute_power(torch.fft.rfft2(centered * window)) / window.square().sum()
    scene = _compute_scene_spectrum(kernel, window)

    is_weak, is_strong = scene <= scene.quantile(0.25), scene >= scene.median()
    variance = float(_select_smoothest(spectra, is_strong)[:, is_weak].mean(dim=1).median())
    if size < BLOCK_SIZE:
        return unit * math.sqrt(variance)

    frequencies = torch.fft.fftfreq(size)
    radius = torch.hypot(frequencies[:, None], frequencies[: size // 2 + 1])
    is_low = radius <= MID_BAND[0]
    is_mid = ~is_low & (radius <= MID_BAND[1])
    mid_spectrum = _select_smoothest(spectra, is_low)[:, is_mid].mean(dim=0)
    mid_variance = _fit_noise_floor(mid_spectrum, scene[is_mid])
    # A mild blur leaves fine texture that resembles noise, and deblurring amplifies little.
    otf_power = float(compute_power(compute_otf(kernel, (size, size)))[is_mid].quantile(0.1))
    excess = min(max(2 * (mid_variance / (variance + 1e-20) - 1.15), 0), 1)
    mid_weight = max(1 - otf_power / 0.25, 0) * excess
    return unit * math.sqrt(variance + mid_weight * (mid_variance - variance))


def _compute_scene_spectrum(kernel: Tensor, window: Tensor) -> Tensor:
    """Return the power spectrum of a blurred natural scene times `window`, up to a factor."""
    grid = window.new_zeros(4 * len(window), 4 * len(window), dtype=torch.float64)
    shape = len(grid), len(grid)
    # Real spectra decay faster than this one, so a model error lowers the estimate.
    falloff = (compute_laplacian_spectrum(grid) + 0.02) ** 0.75
    scene = compute_power(compute_otf(kernel.double(), shape)) / falloff
    autocorrelation = torch.fft.irfft2(compute_power(torch.fft.rfft2(window.double(), shape)))
    windowed: Tensor = torch.fft.rfft2(torch.fft.irfft2(scene) * autocorrelation).real
    return windowed[::4, ::4][:, : len(window) // 2 + 1].abs().to(window)


def _select_smoothest(spectra: Tensor, frequency_mask: Tensor) -> Tensor:
    """Return the quarter of `spectra` with the least power within `frequency_mask`.

    Ranking at other frequencies than those that are then measured avoids a selection bias.
    """
    log_power = spectra[:, frequency_mask].add(1e-20).log().mean(dim=1)
    return spectra[log_power.argsort()[: len(spectra) // 4 + 1]]


def _fit_noise_floor(observed: Tensor, scene: Tensor) -> float:
    """Return the maximum-likelihood `floor` in observed ≈ scale × scene + floor."""
    floors = torch.logspace(-5, 3, 400, device=scene.device)
    models = scene / scene.mean() + floors[:, None]
    scales = (observed / models).mean(dim=1)
    best_index = (scales.log() + models.log().mean(dim=1)).argmin()
    return float(scales[best_index] * floors[best_index])


def _extract_unclipped_blocks(pixels: Array, size: int) -> Tensor:
    """Return N×size×size blocks from the whole frame, without constant and clipped ones."""
    strides = (max(size // 2, side // MAX_BLOCKS_PER_SIDE) for side in pixels.shape[:2])
    blocks = extract_blocks(pixels, size, *strides).flatten(0, 1)
    blocks = blocks[blocks.amax(dim=(1, 2)) > blocks.amin(dim=(1, 2))]
    if not len(blocks):
        return blocks
    clipped_fraction = ((blocks == 0) | (blocks == blocks.max())).float().mean(dim=(1, 2))
    return blocks[clipped_fraction <= clipped_fraction.quantile(0.1).clamp_min(0.01)]
