"""The division of a large image into tiles for the solver, and the merging of their results."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.interpolation import to_filled_tensor
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.imaging.tiles import Tile, compute_tiles, to_slices
from dpe_cli.options import Options
from dpe_cli.pipeline.methods import Method
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.results import Analysis
from dpe_cli.plugin.task import Task

FEATHER_WIDTH = 32
"""The width over which a tile is blended with its neighbor, in input pixels."""

_ALIGNMENT = 8
"""Tiles start at multiples of this, which keeps the phase of the networks and of JPEG blocks."""


@dataclass(frozen=True)
class TilingLimits:
    """The size thresholds of tiling, in output pixels.

    Attributes:
        max_untiled_pixels: The largest image that is solved whole. The default includes the
            cameras that are sold as 24 MP.
        max_tile_pixels: The largest tile, with its halo.
    """

    max_untiled_pixels: int = 24_500_000
    max_tile_pixels: int = 16_000_000


DEFAULT_LIMITS = TilingLimits()


def plan_tiles(
    analysis: Analysis, scale: int, limits: TilingLimits, halving_count: int = 0
) -> list[Tile] | None:
    """Return the tiles of `analysis.pixels`, after halving their area `halving_count` times.

    The result is None if a halved core would be narrower than its halo.
    """
    height, width = analysis.pixels.shape[:2]
    max_area = min(limits.max_tile_pixels / scale**2, height * width) / 2**halving_count
    halo = _ALIGNMENT * math.ceil(analysis.halo / _ALIGNMENT)
    side = math.isqrt(int(max_area)) - 2 * halo
    if halving_count and side < max(halo, _ALIGNMENT):
        return None
    row_count = math.ceil(height / math.ceil(height / max(side, halo)))
    column_count = max(int(max_area / (row_count + 2 * halo)) - 2 * halo, halo)
    return compute_tiles(
        (height, width), (row_count, column_count), halo, _ALIGNMENT, analysis.is_periodic
    )


@dataclass(frozen=True)
class AnalyzedImage[OptionsT: Options, AnalysisT: Analysis]:
    """An image that is ready for the solver: its task, analysis, output `scale` and device."""

    task: Task[OptionsT, AnalysisT]
    analysis: AnalysisT
    scale: int
    device: torch.device

    def build_problem(self, tile: Tile) -> TaskProblem:
        """Convert one tile to a tensor, and return the task's problem for it."""
        y = to_filled_tensor(tile.extract(self.analysis.pixels), self.device)
        return self.task.build_problem(self.analysis, y, tile)


class TileMerger:
    """Accumulates the results of tiles, which must arrive in row-major order.

    Attributes:
        pixels: The H×W×C output. It is allocated when the first tile arrives.
    """

    def __init__(self, analysis: Analysis, scale: int) -> None:
        self.shape = analysis.pixels.shape[0] * scale, analysis.pixels.shape[1] * scale
        self.pixels: Array = np.empty(0, analysis.pixels.dtype)
        self._feather_width = scale * min(FEATHER_WIDTH, analysis.halo // 2)

    def add_tile(self, image: Tensor, tile: Tile) -> None:
        """Write the 1×C×H×W result for `tile.outer`, blended with the tiles above and to the left.

        The written area extends past the core, as the background for the following tiles.
        """
        if not self.pixels.size:
            self.pixels = np.empty((*self.shape, image.shape[1]), self.pixels.dtype)
        width = self._feather_width
        rows, columns = (
            range(span.start, min(span.stop + width, size))
            for span, size in zip(tile.core, self.shape, strict=True)
        )
        new = to_pixels(image[..., *tile.to_local_slices((rows, columns))], self.pixels.dtype)
        old = self.pixels[to_slices((rows, columns))]
        for axis, span in enumerate((rows, columns)):
            if span.start and width:
                foreground, background = (np.swapaxes(each, axis, 0)[:width] for each in (new, old))
                ramp = ((np.arange(len(foreground)) + 0.5) / width)[:, None, None]
                blended = background + ramp * (foreground.astype(float) - background)
                foreground[...] = blended if old.dtype.kind == "f" else np.rint(blended)
        old[...] = new


class ImageTile:
    """The `TileProblem` for one `tile`, which is given in output pixels."""

    def __init__(
        self, problem: TaskProblem, method: Method, tile: Tile, merger: TileMerger
    ) -> None:
        self.problem, self.schedule, self.proposer = method.configure_solver(problem)
        self._task_problem, self._tile, self._merger = problem, tile, merger

    @property
    def core(self) -> tuple[slice, slice]:
        """The core in x. At an edge of the image, it includes the padding of x."""
        tile, slices = self._tile, []
        for axis, span in enumerate(tile.to_local_slices(tile.core)):
            offset, outer = self._task_problem.crop_offset[axis], tile.outer[axis]
            start = span.start + offset if span.start else None
            slices.append(slice(start, span.stop + offset if span.stop < len(outer) else None))
        return slices[0], slices[1]

    def store_result(self, x: Tensor) -> None:
        """Add the tile's current result to the output."""
        self._merger.add_tile(self._task_problem.extract_image(x), self._tile)


class ImageTiles[OptionsT: Options, AnalysisT: Analysis]:
    """The `TileSource` of an image. `merger` receives the result."""

    def __init__(
        self, image: AnalyzedImage[OptionsT, AnalysisT], tiles: list[Tile], method: Method
    ) -> None:
        self._image, self._tiles, self._method = image, tiles, method
        self.merger = TileMerger(image.analysis, image.scale)

    def __len__(self) -> int:
        return len(self._tiles)

    def build_tile(self, index: int) -> ImageTile:
        """Build the problem of one tile."""
        tile = self._tiles[index]
        problem = self._image.build_problem(tile)
        return ImageTile(problem, self._method, tile.scale(self._image.scale), self.merger)
