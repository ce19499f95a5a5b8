"""One stage of the Deep Prior Ensemble iteration: the body of the paper's Algorithm 1."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from dpe_cli.errors import DpeError
from dpe_cli.imaging.chunks import compute_max_abs
from dpe_cli.solver.energy import Energy
from dpe_cli.solver.problem import Problem, Proposer
from dpe_cli.solver.projection import (
    Subproblem,
    compute_subgradient_norms,
    take_gradient_step,
    take_projection_step,
)
from dpe_cli.solver.records import StageRecord
from dpe_cli.solver.schedule import Schedule, StageKind

STATIONARITY_TOLERANCE = 1e-5
"""The gradient below which a point is stationary to float32 precision."""

ROUNDING_MARGIN = 2e-6
"""The minimum of η × gradient RMS, which keeps c‖Δx‖ above the float32 rounding of ‖m‖."""


class ProposalRejectedError(Exception):
    """The guard rejected a proposal."""


class _Projection(NamedTuple):
    m_norm: float = 0.0
    step_norm: float = 0.0
    step_count: int = 0


class FullImageSolver:
    """The state of the iteration on one problem that fits in memory.

    Tensors are released as early as possible, because the peak memory is a few copies of x.

    Args:
        problem: The data term and the constraints.
        schedule: The method's constants and stages.
        proposer: The model, if the schedule has stages that need one.
        x: The iterate to resume from. The default is the problem's initial estimate.
        z: The proposal in the energy to resume from.

    Attributes:
        iterate: The current point.
        energy: The current Ψ.
        auxiliary: `Proposal.auxiliary` of the latest proposal.
    """

    def __init__(
        self,
        problem: Problem,
        schedule: Schedule,
        proposer: Proposer | None = None,
        x: Tensor | None = None,
        z: Tensor | None = None,
    ) -> None:
        self.problem, self.schedule, self._proposer = problem, schedule, proposer
        self.energy = Energy(problem, schedule.config.prior).with_proposal(z, schedule.config.mu)
        x = problem.clip(problem.initial_estimate) if x is None else x
        self.iterate = self.energy.create_iterate(x)
        self.auxiliary: object = None

    def run_stage(self, kind: StageKind, index: int) -> StageRecord:
        """Move from xᵏ to xᵏ⁺¹. At a stationary point, return a record with no step."""
        config, x, eta = self.schedule.config, self.iterate.x, self._get_eta(kind, index)

        # 1. The network's proposal z replaces the previous one in Ψ, which is released first.
        if kind is StageKind.UNROLLED:
            self.energy = self.energy.with_proposal(None, 0)
            self.energy = self.energy.with_proposal(self._propose(index, x, eta), config.mu)

        # 2. Near a stationary point, float32 rounding would hide the descent.
        is_denoising = kind is StageKind.DENOISING
        gradient = self._compute_max_gradient() if is_denoising else self.compute_gradient_rms()
        if gradient < STATIONARITY_TOLERANCE:
            return self.create_noop_record(kind)
        if kind is StageKind.UNROLLED and not config.is_eta_fixed:
            eta = max(eta, ROUNDING_MARGIN / gradient)
        energy_before = self.energy.compute_value(self.iterate)

        # 3. The prior projection, from the network's result or, when settling, from xᵏ.
        if kind is not StageKind.SETTLING:
            del self.iterate
            self.iterate = self.energy.create_iterate(self._compute_start(kind, index, x, eta))
        projection = self._project(Subproblem(self.energy, x, eta))
        return self._create_record(kind, eta, projection, energy_before)

    def _propose(self, index: int, x: Tensor, eta: float) -> Tensor:
        """Return z: the warm start ẋ (Eq. 6), then the network (Eq. 7), then the guard."""
        assert self._proposer
        is_last = index + 1 == self.schedule.network_stage_count
        z, self.auxiliary = proposal = self._proposer.propose(
            index, self.problem.fidelity.apply_proximal_step(x, eta), x, is_last
        )
        if not (math.isfinite(eta) and self.problem.validate_proposal(proposal)):
            raise ProposalRejectedError
        return z

    def _project(self, subproblem: Subproblem) -> _Projection:
        """Take projected gradient steps (Eq. 8) until ‖m‖ ≤ c‖Δx‖ (Condition II.1) or t_max."""
        config = self.schedule.config
        if config.max_inner_iterations == 0:
            return _Projection(*_read_norms(compute_subgradient_norms(subproblem, self.iterate)))
        step_count, is_met = 0, False
        while not is_met and step_count < config.max_inner_iterations:
            v = take_gradient_step(subproblem, self.iterate)
            del self.iterate
            self.iterate, norms = take_projection_step(subproblem, v)
            del v
            m_norm, step_norm = _read_norms(norms)  # The step's only read from the device.
            step_count, is_met = step_count + 1, m_norm <= config.get_c(subproblem.eta) * step_norm
        return _Projection(m_norm, step_norm, step_count)

    def run_unrolled_stages(self) -> Iterator[StageRecord]:
        """Run the stages that change the energy, unless the initial estimate is the solution."""
        stage_count = self.schedule.unrolled_stage_count
        if stage_count == 0 or self._compute_max_gradient() < STATIONARITY_TOLERANCE:
            return
        for index in range(stage_count):
            yield self.run_stage(StageKind.UNROLLED, index)

    @property
    def element_count(self) -> int:
        """The number of values in x."""
        return self.iterate.x.numel()

    def compute_gradient_rms(self) -> float:
        """Return the RMS of Ψ's projected gradient at the current iterate."""
        return self.energy.compute_gradient_rms(self.iterate)

    def create_noop_record(self, kind: StageKind) -> StageRecord:
        """Return the record of a stage that takes no step."""
        value = self.energy.compute_value(self.iterate)
        return self._create_record(kind, self.schedule.config.eta, _Projection(), value)

    def _get_eta(self, kind: StageKind, index: int) -> float:
        if kind is StageKind.SETTLING or self.schedule.config.is_eta_fixed:
            return self.schedule.config.eta
        assert self._proposer
        return float(self._proposer.compute_eta(index))

    def _compute_start(self, kind: StageKind, index: int, x: Tensor, eta: float) -> Tensor:
        """Return the point at which a stage with a network starts its projection."""
        config = self.schedule.config
        if kind is StageKind.UNROLLED:
            assert self.energy.z is not None
            return self.problem.compute_projection_start(x, eta, self.energy.z, config.mu)
        z = self._propose(index, x, eta)
        return z if config.max_inner_iterations else self.problem.clip(z)

    def _compute_max_gradient(self) -> float:
        """Return max |∇(f + g)|. If it vanishes, no network needs to run."""
        iterate, prior = self.iterate, self.schedule.stationarity_prior
        if prior not in (None, iterate.prior):
            iterate = Energy(self.problem, prior).create_iterate(iterate.x)
        return float(compute_max_abs(iterate.gradient))

    def _create_record(
        self, kind: StageKind, eta: float, projection: _Projection, energy_before: float
    ) -> StageRecord:
        c = self.schedule.config.get_c(eta)
        return StageRecord(
            stage=0,
            phase="settling" if kind is StageKind.SETTLING else "learned",
            eta=eta,
            c=c,
            m_norm=projection.m_norm,
            step_norm=projection.step_norm,
            met=projection.m_norm <= c * projection.step_norm,
            projection_steps=projection.step_count,
            energy_before=energy_before,
            energy_after=self.energy.compute_value(self.iterate),
            refused=False,
            convex=eta + self.energy.mu >= self.energy.prior.weak_convexity,
        )


def _read_norms(norms: Tensor) -> tuple[float, float]:
    """Return (‖m‖, ‖Δx‖) as numbers, or raise `DpeError` if the iterate is no longer finite."""
    m_norm, step_norm = norms.tolist()
    if not math.isfinite(m_norm + step_norm):
        raise DpeError(
            f"the iteration diverged (‖m‖ = {m_norm:g}, ‖Δx‖ = {step_norm:g}); "
            "check the image's values and any solver options"
        )
    return m_norm, step_norm
