"""The iteration on an image that is too large for memory.

The tiles are the blocks of one separable problem, so norms are root sums of squares and energies
are sums. The gradient RMS, which ends settling, counts each overlap once.
"""

import math
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedRandom
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dpe_cli.errors import DpeError
from dpe_cli.imaging.chunks import compute_squared_norm
from dpe_cli.solver.problem import Problem, Proposer
from dpe_cli.solver.records import StageRecord, TileCallback, TileProgress
from dpe_cli.solver.schedule import Schedule, StageKind
from dpe_cli.solver.stage import STATIONARITY_TOLERANCE, FullImageSolver


class TileProblem(Protocol):
    """One tile, as the arguments of a `FullImageSolver`."""

    @property
    def problem(self) -> Problem: ...

    @property
    def schedule(self) -> Schedule: ...

    @property
    def proposer(self) -> Proposer | None: ...

    @property
    def core(self) -> tuple[slice, slice]:
        """The rows and columns of x that are not halo."""

    def store_result(self, x: Tensor) -> None:
        """Receive x after each pass over the tiles. That of the last pass is the result."""


class TileSource(Protocol):
    """The tiles of an image."""

    def __len__(self) -> int: ...

    def build_tile(self, index: int) -> TileProblem:
        """Build a tile's problem. Each pass calls this for every tile, in order."""


class _TileStatistics(NamedTuple):
    element_count: int
    core_element_count: int
    core_squared_gradient: float


class DiskTensorStore:
    """A mapping from keys to tensors in one file. A key's tensor must keep its size."""

    def __init__(self, file: BufferedRandom) -> None:
        self._file, self._file_size = file, 0
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._offsets

    def save(self, key: Hashable, tensor: Tensor) -> None:
        """Store `tensor`, replacing the previous one of `key`."""
        if key not in self._offsets:
            self._offsets[key] = self._file_size
            self._file_size += tensor.nbytes
        try:
            self._file.seek(self._offsets[key])
            self._file.write(tensor.cpu().contiguous().numpy().data)
            self._file.flush()
        except OSError as error:
            raise DpeError(
                f"cannot store tiles in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a directory with 32 bytes free for each output pixel"
            ) from error

    def load(self, key: Hashable, like: Tensor) -> Tensor:
        """Return the tensor of `key`, which has the shape and dtype of `like`, on its device."""
        tensor = torch.empty(like.shape, dtype=like.dtype, device="cpu")
        self._file.seek(self._offsets[key])
        self._file.readinto(tensor.numpy().data)
        return tensor.to(like.device)


@contextmanager
def open_tensor_store() -> Iterator[DiskTensorStore]:
    """Create a store in an unnamed file, which disappears even if the process is killed."""
    with tempfile.TemporaryFile() as file:
        yield DiskTensorStore(file)


class TiledSolver:
    """A `Solver` that holds one tile in memory at a time, and the others' x and z in `store`.

    The first pass runs all unrolled stages, because the features that one passes to the next are
    several times larger than the image. If the first tile then needs settling, that pass also runs
    one settling stage, which usually suffices. Each later stage is a pass of its own.
    """

    def __init__(
        self, source: TileSource, store: DiskTensorStore, on_tile: TileCallback | None = None
    ) -> None:
        self._source, self._store, self._on_tile = source, store, on_tile
        self._schedule: Schedule | None = None
        self._is_settling_early = False
        self._pending_records: list[StageRecord] = []
        self._statistics: dict[int, _TileStatistics] = {}

    @property
    def schedule(self) -> Schedule:
        """The schedule of the tiles. It is known after `run_unrolled_stages`."""
        assert self._schedule
        return self._schedule

    @property
    def element_count(self) -> int:
        """The number of values in all tiles' x."""
        return sum(tile.element_count for tile in self._statistics.values())

    def run_unrolled_stages(self) -> list[StageRecord]:
        """Run the first pass, and return the combined records of its unrolled stages."""
        records = self._run_pass(None)
        self._pending_records = records[self.schedule.unrolled_stage_count :]
        return records[: self.schedule.unrolled_stage_count]

    def run_stage(self, kind: StageKind, index: int) -> StageRecord:
        """Run one stage on every tile, unless the first pass has run it already."""
        if self._pending_records:
            return self._pending_records.pop()
        return self._run_pass((kind, index))[0]

    def compute_gradient_rms(self) -> float:
        """Return the RMS over the cores, or infinity while a stage is not yet reported."""
        if self._pending_records:
            return math.inf
        tiles = self._statistics.values()
        squared_norm = sum(tile.core_squared_gradient for tile in tiles)
        return math.sqrt(squared_norm / sum(tile.core_element_count for tile in tiles))

    def _run_pass(self, stage: tuple[StageKind, int] | None) -> list[StageRecord]:
        """Run `stage`, or the first pass if it is None, and return the combined records."""
        tile_records: list[list[StageRecord]] = []
        while True:
            records = [combine_records(each) for each in zip(*tile_records, strict=True)]
            if self._on_tile:
                self._on_tile(TileProgress(len(tile_records), len(self._source), tuple(records)))
            if len(tile_records) == len(self._source):
                return records
            tile_records.append(self._process_tile(len(tile_records), stage))

    def _process_tile(self, index: int, stage: tuple[StageKind, int] | None) -> list[StageRecord]:
        tile = self._source.build_tile(index)
        solver = FullImageSolver(
            tile.problem,
            tile.schedule,
            tile.proposer,
            self._load_tensor((index, "x"), tile.problem),
            self._load_tensor((index, "z"), tile.problem),
        )
        records = [solver.run_stage(*stage)] if stage else self._run_first_stages(index, solver)

        x = solver.iterate.x
        self._store.save((index, "x"), x)
        tile.store_result(x)
        gradient = torch.cat([*solver.energy.iterate_projected_gradient(solver.iterate)], dim=-2)
        core = gradient[..., *tile.core]
        squared_norm = float(compute_squared_norm(core))
        self._statistics[index] = _TileStatistics(x.numel(), core.numel(), squared_norm)
        return records

    def _load_tensor(self, key: tuple[int, str], problem: Problem) -> Tensor | None:
        return self._store.load(key, problem.initial_estimate) if key in self._store else None

    def _run_first_stages(self, index: int, solver: FullImageSolver) -> list[StageRecord]:
        self._schedule = schedule = solver.schedule
        records = list(solver.run_unrolled_stages())
        if not records:
            records = [solver.create_noop_record(StageKind.UNROLLED)]
            records *= schedule.unrolled_stage_count
        if solver.energy.z is not None:
            self._store.save((index, "z"), solver.energy.z)
        if index == 0 and schedule.unrolled_stage_count and schedule.config.max_outer_iterations:
            tolerance = max(schedule.config.gradient_tolerance, STATIONARITY_TOLERANCE)
            self._is_settling_early = solver.compute_gradient_rms() >= tolerance
        if self._is_settling_early:
            records.append(solver.run_stage(StageKind.SETTLING, 0))
        return records


def combine_records(records: Sequence[StageRecord]) -> StageRecord:
    """Combine the tiles' records of one stage. c‖Δx‖ becomes the root sum of squares of theirs."""
    m_norm = math.hypot(*(record.m_norm for record in records))
    step_norm = math.hypot(*(record.step_norm for record in records))
    c = math.hypot(*(record.bound for record in records)) / step_norm if step_norm else records[0].c
    return replace(
        records[0],
        eta=records[0].eta * c / records[0].c,
        c=c,
        m_norm=m_norm,
        step_norm=step_norm,
        met=m_norm <= c * step_norm,
        projection_steps=max(record.projection_steps for record in records),
        energy_before=sum(record.energy_before for record in records),
        energy_after=sum(record.energy_after for record in records),
        tiles=len(records),
        convex=all(record.convex for record in records),
    )
