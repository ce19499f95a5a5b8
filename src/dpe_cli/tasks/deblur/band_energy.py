"""The local energy of an image in frequency bands that a kernel passes or suppresses."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.boundary import reflect_indices
from dpe_cli.imaging.fourier import compute_laplacian_spectrum, compute_otf, compute_power
from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels
from dpe_cli.imaging.tiles import compute_tiles

CELL_SIZE = 8
"""The side of a cell, in pixels."""

MIN_CONTRAST = 0.01
"""A sharp texture with a lower contrast causes no visible ringing."""

TILE_SIZE = 928
_HALO = 48


class Band(NamedTuple):
    """One frequency band. All bands pass equal energies of a sharp natural scene.

    Attributes:
        energy: The mean square of the filtered image around each cell.
        noise_gain: The energy of white noise with a variance of 1.
        blur_gain: The fraction of a natural scene's energy that remains after the blur.
    """

    energy: Array
    noise_gain: float
    blur_gain: float


@dataclass(frozen=True)
class BandEnergies:
    """The result of `measure_band_energies`.

    Attributes:
        stopband: The mid frequencies that the kernel suppresses.
        mid: All mid frequencies.
        passband: The low and mid frequencies that the kernel passes.
        diagonal: The highest diagonal frequencies, where even a sharp scene is weak.
    """

    stopband: Band
    mid: Band
    passband: Band
    diagonal: Band

    def compute_sharpness(self, noise_variance: float | Array) -> Array:
        """Return about 1 for each cell of a sharp scene, and about 0 for a blurred or flat one."""
        blurred_ratio = self.stopband.blur_gain / self.mid.blur_gain
        noise_energy = noise_variance * self.stopband.noise_gain
        excess = self.stopband.energy - blurred_ratio * self.mid.energy - 2 * noise_energy
        reference = self.mid.energy + 4 * noise_energy + MIN_CONTRAST**2
        return np.asarray(excess / (max(1 - blurred_ratio, 0.3) * reference))


def convert_to_gray(pixels: Array, scale: float) -> Array:
    """Return the float32 mean of the color channels, where white is 1, divided by `scale`."""
    color = convert_dtype(get_color_channels(pixels), np.float32)
    return np.asarray(color @ np.full(color.shape[2], 1 / (scale * color.shape[2]), np.float32))


def measure_band_energies(
    pixels: Array, scale: float, kernel: Tensor, smoothing: float, tile_size: int = TILE_SIZE
) -> BandEnergies:
    """Filter `convert_to_gray(pixels, scale)` tile by tile.

    Args:
        pixels: A gray or RGB pixel array.
        scale: The divisor that gives the image a typical exposure.
        kernel: The 2-D point spread function.
        smoothing: The standard deviation of the window around each cell, in cells.
        tile_size: The largest side of a tile, in pixels.
    """
    shape = pixels.shape[:2]
    tiles = compute_tiles(shape, (tile_size, tile_size), halo=0, alignment=CELL_SIZE)
    height, width = (cv2.getOptimalDFTSize(len(span) + 2 * _HALO) for span in tiles[0].core)
    filters, noise_gains, blur_gains = _build_filters(kernel, (height, width))
    energies = np.zeros((len(filters), *(-(-side // CELL_SIZE) for side in shape)), np.float32)
    for tile in tiles:
        rows, columns = tile.core
        row_indices, column_indices = (
            reflect_indices(np.arange(size) + span.start - _HALO, full_size)
            for span, size, full_size in zip(tile.core, (height, width), shape, strict=True)
        )
        padded = pixels.take(row_indices, axis=0).take(column_indices, axis=1)
        spectrum = torch.fft.rfft2(torch.from_numpy(convert_to_gray(padded, scale)))
        top, left = rows.start // CELL_SIZE, columns.start // CELL_SIZE
        for response, output in zip(filters, energies[:, top:, left:], strict=True):
            filtered = torch.fft.irfft2(spectrum * response, (height, width))
            core = filtered[None, _HALO : _HALO + len(rows), _HALO : _HALO + len(columns)]
            cells = functional.avg_pool2d(core.square(), CELL_SIZE, ceil_mode=True)[0].numpy()
            output[: len(cells), : cells.shape[1]] = cells
    smoothed = (cv2.GaussianBlur(energy, (0, 0), smoothing) for energy in energies)
    return BandEnergies(*map(Band, smoothed, noise_gains.tolist(), blur_gains.tolist()))


def _build_filters(kernel: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the frequency responses of the fields of `BandEnergies`, and their two gains."""
    laplacian = compute_laplacian_spectrum(torch.empty(shape))
    otf_power = compute_power(compute_otf(kernel, shape))
    lowpass, suppression = (-laplacian / 0.7).exp(), 0.02 / (0.02 + otf_power)
    mid_band, passband = laplacian * lowpass, laplacian.sqrt() * lowpass * (1 - suppression)
    diagonal_band = (laplacian[:, :1] * laplacian[:1]).square()
    filters = torch.stack([mid_band * suppression, mid_band, passband, diagonal_band])
    power, scene_spectrum = filters.square().flatten(1), 1 / (laplacian.flatten() + 1e-3)
    norms = (power * scene_spectrum).mean(dim=1)
    blurred_energies = (power * (scene_spectrum * otf_power.flatten())).mean(dim=1)
    return filters / norms.sqrt()[:, None, None], power.mean(1) / norms, blurred_energies / norms
