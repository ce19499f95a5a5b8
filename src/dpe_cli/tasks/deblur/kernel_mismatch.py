"""The regions that a kernel does not explain: a sharp subject, another blur, a light.

Such a region has energy in the kernel's stopband, which deconvolution would turn into ringing.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.boundary import pad_reflected
from dpe_cli.imaging.fourier import apply_filter, compute_otf
from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.imaging.tiles import Tile
from dpe_cli.tasks.deblur.band_energy import (
    CELL_SIZE,
    MIN_CONTRAST,
    TILE_SIZE,
    measure_band_energies,
)

SHARPNESS_RANGE = (0.35, 0.6)
"""The mismatch rises from 0 to 1 over this range. Sharpness is 1 if sharp, and 0 if blurred."""

_CHUNK_ROW_COUNT = 64


@dataclass(frozen=True)
class KeptRegions:
    """The parts of an image that deblurring leaves unchanged.

    Attributes:
        weights: The weight in 0..1 of the input in each cell.
        shape: The image's (height, width).
    """

    weights: Array
    shape: tuple[int, ...]

    def blur_input(self, y: Tensor, tile: Tile, kernel: Tensor, is_periodic: bool) -> None:
        """Interpolate the 1×C×H×W `tile.outer` toward its blur by `kernel`, in place.

        That makes a sharp region consistent with the kernel, so no ringing spreads from it.
        """
        weights = torch.from_numpy(self.upsample_weights(*tile.outer)).to(y.device)
        margin, (height, width) = 0 if is_periodic else max(kernel.shape), weights.shape
        for channel in torch.split(y, 1, dim=1):
            padded = channel if is_periodic else pad_reflected(channel, margin)
            otf = compute_otf(kernel.to(y.device), (padded.shape[-2], padded.shape[-1]))
            blurred = apply_filter(padded, otf)[..., margin:, margin:]
            channel.lerp_(blurred[..., :height, :width], weights)

    def blend_with_input(self, restored: Array, original: Array) -> None:
        """Interpolate H×W×C `restored` toward `original`, in place. A weight of 1 is exact."""
        height, width = self.shape
        for top in range(0, height, _CHUNK_ROW_COUNT):
            bottom = min(top + _CHUNK_ROW_COUNT, height)
            weights = self.upsample_weights(range(top, bottom), range(width))[..., None]
            if weights.any():
                output, source = restored[top:bottom], original[top:bottom]
                start, end = (convert_dtype(values, np.float32) for values in (output, source))
                blended = convert_dtype(start + weights * (end - start), output.dtype)
                output[...] = np.where(weights > 1 - 1e-4, source, blended)

    def upsample_weights(self, rows: range, columns: range) -> Array:
        """Interpolate `weights` bilinearly at pixels, which wrap around beyond the image."""
        weights = self.weights
        for axis, span in enumerate((rows, columns)):
            positions = (np.asarray(span) % self.shape[axis] + 0.5) / CELL_SIZE - 0.5
            indices, fractions = np.divmod(positions, 1)
            start, end = (weights.take(indices.astype(int) + i, axis, mode="clip") for i in (0, 1))
            end -= start
            end *= np.expand_dims(fractions.astype(np.float32), 1 - axis)
            weights = np.add(start, end, out=start)
        return weights


@dataclass(frozen=True)
class MismatchMap(KeptRegions):
    """The regions that an estimated kernel does not explain, with measures of its reliability.

    Attributes:
        mismatch_fraction: The mean mismatch of the textured cells, before the dilation.
        textured_cell_count: The number of cells with detail above the noise.
    """

    mismatch_fraction: float
    textured_cell_count: int


def compute_mismatch_map(
    gray: Array, kernel: Tensor, noise: float, tile_size: int = TILE_SIZE
) -> MismatchMap:
    """Compare the local spectrum of an image with that of a scene blurred by `kernel`.

    Args:
        gray: The H×W float32 image.
        kernel: The 2-D point spread function.
        noise: The noise's standard deviation, in the units of `gray`.
        tile_size: The largest side of the tiles in which the image is filtered, in pixels.
    """
    bands = measure_band_energies(gray, 1, kernel, smoothing=1.5, tile_size=tile_size)
    low, high = SHARPNESS_RANGE
    mismatch = ((bands.compute_sharpness(noise**2) - low) / (high - low)).clip(0, 1)
    textured_mask = bands.mid.energy > 3 * noise**2 * bands.mid.noise_gain + MIN_CONTRAST**2
    mismatch_fraction = float(mismatch[textured_mask].mean()) if textured_mask.any() else 0.0

    # Ringing extends as far as the kernel's support.
    weights = feather_cells(mismatch, radius=max(kernel.shape) // (2 * CELL_SIZE) + 1, sigma=1)
    return MismatchMap(weights, gray.shape, mismatch_fraction, int(textured_mask.sum()))


def feather_cells(cells: Array, radius: int, sigma: float) -> Array:
    """Dilate float32 `cells` by a disk of `radius`, and smooth them by a Gaussian of `sigma`."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    return cv2.GaussianBlur(cv2.dilate(cells, disk), (2 * round(2 * sigma) + 1,) * 2, sigma)
