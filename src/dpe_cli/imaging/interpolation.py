"""Push-pull interpolation of unknown pixels, in time linear in the image size."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.image import Array, get_color_channels, is_opaque
from dpe_cli.imaging.tensors import to_mask_tensor, to_tensor
from dpe_cli.imaging.tiles import Tile, compute_tiles, to_slices

_FINE_LEVEL_COUNT = 3

COARSE_STRIDE = 2**_FINE_LEVEL_COUNT
"""The side of one pixel of a `CoarseInterpolation`, in image pixels."""

_COARSE_WEIGHT = 0.03
"""The weight of the next coarser level, relative to a fully known neighborhood."""


def interpolate_push_pull(image: Tensor, known: Tensor, coarse: Tensor | None = None) -> Tensor:
    """Keep the known pixels of an image, and interpolate the others smoothly.

    Each pyramid level averages its known neighbors, and uses the next coarser level where it has
    few.

    Args:
        image: B×C×H×W. Unknown pixels must be finite, and have no effect.
        known: B×1×H×W weights in 0..1, where 1 is known.
        coarse: For a tile, its part of the whole image's `CoarseInterpolation`.
    """
    unknown = 1 - known
    weighted = image * known
    filled = _interpolate_level(weighted, known, coarse).mul_(unknown).add_(weighted)
    return _smooth(filled).mul_(unknown).add_(weighted)


def to_filled_tensor(pixels: Array, device: torch.device) -> Tensor:
    """Return the color channels as a 1×C×H×W tensor, with transparent pixels interpolated.

    The stored color of a transparent pixel is arbitrary, and would appear as a fringe.
    """
    image = to_tensor(get_color_channels(pixels), device)
    if is_opaque(pixels):
        return image
    return interpolate_push_pull(image, to_tensor(pixels[..., -1], device).mul_(8).clamp_(0, 1))


def to_masked_tensors(pixels: Array, known_mask: Array) -> tuple[Tensor, Tensor]:
    """Return the `image` and `known` of `interpolate_push_pull`. Unknown pixels may be NaN."""
    known = to_mask_tensor(known_mask)
    return torch.where(known, to_tensor(pixels), 0), known.float()


class CoarseInterpolation:
    """The coarse levels of a whole image's interpolation, for holes that are wider than a tile.

    They are computed on first use, from H×W×C `pixels` and their H×W `known_mask`.
    """

    def __init__(self, pixels: Array, known_mask: Array) -> None:
        self._pixels, self._known_mask = pixels, known_mask

    def extract(self, tile: Tile) -> Tensor:
        """Return the part for a tile that starts at a multiple of `COARSE_STRIDE`."""
        return self._coarse_image[..., *_to_coarse_slices(to_slices(tile.outer))]

    @cached_property
    def _coarse_image(self) -> Tensor:
        shape, parts = self._known_mask.shape, []
        for tile in compute_tiles(shape, (512, shape[1]), 2 * COARSE_STRIDE, COARSE_STRIDE):
            masked = to_masked_tensors(tile.extract(self._pixels), tile.extract(self._known_mask))
            channels = torch.cat(masked, dim=1)
            for _ in range(_FINE_LEVEL_COUNT):
                channels = _downsample_2x(_smooth(channels))
            parts.append(channels[..., *_to_coarse_slices(tile.to_local_slices(tile.core))])
        channels = torch.cat(parts, dim=2)
        return _interpolate_level(channels[:, :-1], channels[:, -1:])


def _to_coarse_slices(slices: tuple[slice, slice]) -> tuple[slice, slice]:
    rows, columns = (
        slice(span.start // COARSE_STRIDE, -(-span.stop // COARSE_STRIDE)) for span in slices
    )
    return rows, columns


def _interpolate_level(weighted: Tensor, weights: Tensor, coarse: Tensor | None = None) -> Tensor:
    height, width = weights.shape[-2:]
    if coarse is not None and coarse.shape[-2:] == (height, width):
        return coarse.clone()
    if height * width == 1:
        return weighted / weights.clamp_min(1e-20)
    weighted, weights = _smooth(weighted), _smooth(weights)
    coarser = _interpolate_level(_downsample_2x(weighted), _downsample_2x(weights), coarse)
    coarser = functional.interpolate(coarser, scale_factor=2, mode="bilinear")[..., :height, :width]
    return weighted.add_(coarser, alpha=_COARSE_WEIGHT).div_(weights.add_(_COARSE_WEIGHT))


def _downsample_2x(image: Tensor) -> Tensor:
    height, width = image.shape[-2:]
    image = functional.pad(image, (0, width % 2, 0, height % 2), "replicate")
    rows = image[..., ::2, :] + image[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).div_(4)


def _smooth(image: Tensor) -> Tensor:
    """Filter with the weights 1, 3, 1 along each axis."""
    image = functional.pad(image, (1, 1, 1, 1), "replicate")
    image = (image[..., :-2, :] + image[..., 2:, :]).add_(image[..., 1:-1, :], alpha=3)
    return (image[..., :-2] + image[..., 2:]).add_(image[..., 1:-1], alpha=3).div_(25)
