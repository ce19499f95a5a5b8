"""The outer loop of Algorithm 1, which is the same for a full image and for tiles."""

import math
from collections.abc import Iterable
from itertools import count
from typing import Protocol

import torch

from dpe_cli.solver.records import StageCallback, StageRecord
from dpe_cli.solver.schedule import Schedule, StageKind
from dpe_cli.solver.stage import STATIONARITY_TOLERANCE


class Solver(Protocol):
    """The interface of `FullImageSolver` and `TiledSolver`. The former documents each member."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def element_count(self) -> int: ...

    def run_unrolled_stages(self) -> Iterable[StageRecord]: ...

    def run_stage(self, kind: StageKind, index: int) -> StageRecord: ...

    def compute_gradient_rms(self) -> float: ...


@torch.no_grad()
def run_iteration(solver: Solver, on_stage: StageCallback) -> bool:
    """Run the solver's schedule, and pass the record of each stage that took a step to `on_stage`.

    Returns:
        Whether a tolerance ended the iteration, as opposed to the stage limit.

    Raises:
        ProposalRejectedError: The guard rejected a proposal.
    """

    def report(record: StageRecord) -> None:
        if record.projection_steps or record.step_norm:
            on_stage(record)

    for record in solver.run_unrolled_stages():
        report(record)

    schedule, step_rms = solver.schedule, math.inf
    for index in count():
        if step_rms < schedule.config.step_tolerance or _has_settled(solver, index):
            return True
        if index == schedule.config.max_outer_iterations:
            break
        report(record := solver.run_stage(schedule.outer_kind, index))
        step_rms = record.step_norm / math.sqrt(solver.element_count)
    return False


def _has_settled(solver: Solver, index: int) -> bool:
    schedule = solver.schedule
    if schedule.outer_kind is StageKind.DENOISING:
        return False  # The network moves x in every stage, however small the gradient is.
    tolerance = schedule.config.gradient_tolerance if index >= schedule.min_outer_iterations else 0
    return solver.compute_gradient_rms() < max(tolerance, STATIONARITY_TOLERANCE)
