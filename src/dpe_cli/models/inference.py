"""Running an unrolled network over an image of any size, one tile at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpe_cli.imaging.tiles import Box, Tile, compute_tiles
from dpe_cli.models.base import StagedModel, create_task_mismatch_error
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.runtime import should_use_bfloat16, trim_heap
from dpe_cli.solver.problem import Proposal


@dataclass(frozen=True)
class DihedralTransform:
    """An optional rotation by 180° and an optional transposition. It is its own inverse."""

    is_rotated: bool = False
    is_transposed: bool = False

    def apply(self, image: Tensor) -> Tensor:
        """Transform a …×H×W tensor."""
        image = image.flip(-2, -1) if self.is_rotated else image
        return image.mT if self.is_transposed else image

    def select_source(self, image: Tensor, box: Box) -> Tensor:
        """Return the view of `image` that `apply` maps to `box` of the transformed image."""
        for axis, span in zip((-1, -2) if self.is_transposed else (-2, -1), box, strict=True):
            start = image.shape[axis] - span.stop if self.is_rotated else span.start
            image = image.narrow(axis, start, len(span))
        return image


IDENTITY_TRANSFORMS = (DihedralTransform(),)

SELF_ENSEMBLE_TRANSFORMS = tuple(
    DihedralTransform(is_rotated, is_transposed)
    for is_rotated in (False, True)
    for is_transposed in (False, True)
)


@dataclass(frozen=True)
class InferenceLimits:
    """The size thresholds of network inference.

    Attributes:
        max_tile_side: In grid cells. On a CPU, a tile's features should fit in the cache.
        halo: The context around a tile, in grid cells. It is a multiple of the model's
            `grid_multiple`.
        min_quantized_cell_count: Above this image size, features are cached in 8 bits.
        min_trimmed_element_count: Above this image size, the heap is trimmed after each stage.
            Its fragmentation would otherwise raise the peak memory by 0.4 GB.
    """

    max_tile_side: int
    halo: int = 12
    min_quantized_cell_count: int = 2**20
    min_trimmed_element_count: int = 2**25


DEVICE_LIMITS = {"cpu": InferenceLimits(320), "cuda": InferenceLimits(1024)}


class NetworkProposer:
    """The `Proposer` of an `UnrolledNetwork`.

    Args:
        model: The network.
        encoder: The task's inputs to it.
        transforms: The self-ensemble: the proposal is the mean over these transforms.
        limits: Replaces the entry of `DEVICE_LIMITS`.
    """

    def __init__(
        self,
        model: StagedModel,
        encoder: InputEncoder,
        transforms: Sequence[DihedralTransform] = IDENTITY_TRANSFORMS,
        limits: InferenceLimits | None = None,
    ) -> None:
        self._model = UnrolledNetwork.require_type(model)
        if encoder.scale > self._model.max_scale:
            raise create_task_mismatch_error()
        device = encoder.conditioning.device
        self.stage_count, self.encoder = len(model.nets), encoder
        self._transforms, self._limits = transforms, limits or DEVICE_LIMITS[device.type]
        self._dtype = torch.bfloat16 if should_use_bfloat16(device) else torch.float32
        self._caches: dict[DihedralTransform, FeatureCache] = {}

    def compute_eta(self, index: int) -> Tensor:
        """Return the learned B×1×1×1 η of a stage."""
        return self._model.compute_eta(index, self.encoder.conditioning)

    def propose(self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool) -> Proposal:
        """Return z = ẋ − N(ẋ)."""
        residual = self.compute_residual(index, warm_start, previous, is_last)
        return Proposal(residual.neg_().add_(warm_start))

    def compute_residual(
        self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool
    ) -> Tensor:
        """Return N(ẋ) as a new tensor."""
        residual = warm_start.new_zeros(warm_start.shape)
        for transform in self._transforms:
            for tile, output in self._run_tiles(index, transform, warm_start, previous, is_last):
                core = transform.apply(output[..., *tile.to_local_slices(tile.core)])
                target = transform.select_source(residual, tile.core)
                target.add_(core, alpha=1 / len(self._transforms))
        if residual.numel() > self._limits.min_trimmed_element_count:
            trim_heap()
        return residual

    def refine_residual(
        self,
        network: nn.Module,
        residual: Tensor,
        features: Tensor,
        warm_start: Tensor,
        side_input: Tensor,
    ) -> Tensor:
        """Apply a task's own last layer to one tile's outputs on the grid. The default has none."""
        return residual

    def _run_tiles(
        self,
        index: int,
        transform: DihedralTransform,
        warm_start: Tensor,
        previous: Tensor,
        is_last: bool,
    ) -> Iterator[tuple[Tile, Tensor]]:
        """Yield each tile of the transformed image with its part of N(ẋ)."""
        encoder, network, scale = self.encoder, self._model.nets[index], self.encoder.scale
        shape = (warm_start.mT if transform.is_transposed else warm_start).shape[-2:]
        limits, multiple = self._limits, scale * self._model.grid_multiple
        side = scale * limits.max_tile_side
        tiles = compute_tiles(shape, (side, side), scale * limits.halo, multiple)
        cache = self._caches.pop(transform, None) or FeatureCache(tiles, scale, multiple, limits)
        if not is_last:
            self._caches[transform] = cache

        def extract_tile(image: Tensor, tile: Tile) -> Tensor:
            stride = warm_start.shape[-1] // image.shape[-1]
            rows, columns = (
                range(each.start // stride, each.stop // stride) for each in tile.outer
            )
            values = transform.apply(transform.select_source(image, (rows, columns)))
            return _pad_to_multiple(values.to(warm_start.dtype), multiple // stride)

        for tile_index, tile in enumerate(tiles):
            warm_tile, previous_tile, side_tile = (
                extract_tile(image, tile) for image in (warm_start, previous, encoder.side_input)
            )
            inputs = encoder.encode(warm_tile, previous_tile, side_tile, self._dtype)
            with torch.autocast(inputs.device.type, torch.bfloat16, self._dtype != torch.float32):
                residual, features = network(
                    inputs, encoder.conditioning, cache.pop(tile_index), scale
                )
                residual = self.refine_residual(network, residual, features, warm_tile, side_tile)
            if not is_last:
                cache.put(tile_index, features)
            yield tile, encoder.decode(residual, warm_start.shape[1])


class FeatureCache:
    """The features that each tile passes to the next stage.

    They have four times as many values as an RGB image, so large images store them as int8.

    Args:
        tiles: The tiles of the image.
        scale: The side of a grid cell, in pixels.
        multiple: The sides of a tile are padded to multiples of this, in pixels.
        limits: The size above which features are quantized.
    """

    def __init__(
        self, tiles: list[Tile], scale: int, multiple: int, limits: InferenceLimits
    ) -> None:
        self._cell_counts = [
            -(-len(rows) // multiple) * -(-len(columns) // multiple) * (multiple // scale) ** 2
            for rows, columns in (tile.outer for tile in tiles)
        ]
        self._is_quantized = sum(self._cell_counts) > limits.min_quantized_cell_count
        self._buffers: tuple[Tensor, ...] = ()
        self._entries: dict[int, tuple[Tensor, Tensor | None]] = {}

    def pop(self, tile_index: int) -> Tensor | None:
        """Remove and return a tile's features, or return None in the first stage."""
        features, step = self._entries.pop(tile_index, (None, None))
        return features if features is None or step is None else features.to(step.dtype).mul_(step)

    def put(self, tile_index: int, features: Tensor) -> None:
        """Store a tile's B×C×h×w features. Quantization overwrites `features`."""
        if not self._is_quantized:
            self._entries[tile_index] = features, None
            return
        batch_size, channel_count, height, width = features.shape
        if not self._buffers:
            # One large block returns to the system. Many small ones would fragment the heap.
            block_shape = sum(self._cell_counts), batch_size * channel_count
            block = features.new_empty(block_shape, dtype=torch.int8)
            self._buffers = torch.split(block, self._cell_counts)
        buffer = self._buffers[tile_index].view(batch_size, height, width, -1).permute(0, 3, 1, 2)
        # Whole rows are reduced first: a reduction only a few channels wide is 15 times slower.
        row_maxima = features.permute(0, 2, 3, 1).reshape(batch_size * height, -1).abs().amax(dim=0)
        maxima = row_maxima.view(-1, channel_count).amax(dim=0)
        step = (maxima / 126).clamp_min_(1e-12).view(1, -1, 1, 1)
        self._entries[tile_index] = buffer.copy_(features.div_(step).round_()), step


def _pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Replicate the last row and column until both sides are multiples of `multiple`."""
    bottom, right = (-size % multiple for size in image.shape[-2:])
    return functional.pad(image, (0, right, 0, bottom), "replicate") if bottom or right else image
