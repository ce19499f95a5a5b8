"""The constants of a method, and its sequence of stages."""

from dataclasses import dataclass
from enum import Enum, auto

from dpe_cli.solver.prior import CauchyGradientPrior

C_OVER_ETA = 0.49
"""The default c/η. The proof of descent needs c < η/2."""


@dataclass(frozen=True)
class SolverConfig:
    """The constants of one method for one task.

    Attributes:
        prior: g.
        mu: μ, the weight of the proposal in the energy. 0 gives the paper's energy.
        eta: η of the settling stages. Descent needs η + μ ≥ 2λθ.
        gradient_tolerance: Settling ends once the RMS of Ψ's projected gradient is below this.
        max_inner_iterations: t_max, the limit on projection steps in a stage.
        max_outer_iterations: The limit on stages after those that change the energy.
        step_tolerance: Those stages also end once the RMS of Δx is below this.
        is_eta_fixed: Whether `eta` also replaces the proposer's η.
        c: c of every stage, or None for `C_OVER_ETA` times the stage's η.
    """

    prior: CauchyGradientPrior
    mu: float
    eta: float
    gradient_tolerance: float
    max_inner_iterations: int
    max_outer_iterations: int = 200
    step_tolerance: float = 0.0
    is_eta_fixed: bool = False
    c: float | None = None

    def get_c(self, eta: float) -> float:
        """Return c of a stage that has this η."""
        return self.c or C_OVER_ETA * eta


class StageKind(Enum):
    """What a stage does before its projection."""

    UNROLLED = auto()
    """The network's proposal z enters the energy, and the projection starts at its minimizer."""

    DENOISING = auto()
    """The projection starts at the network's output, and the energy does not change."""

    SETTLING = auto()
    """No network runs, and the projection starts at the previous iterate."""


@dataclass(frozen=True)
class Schedule:
    """A method's stages: some `UNROLLED` ones, then `outer_kind` ones on a fixed energy.

    Attributes:
        config: The constants.
        unrolled_stage_count: The number of stages that each put a new proposal into Ψ.
        outer_kind: The kind of the remaining stages.
        min_outer_iterations: How many of those run regardless of `config.gradient_tolerance`.
        stationarity_prior: The prior under which to test whether an iterate needs no network,
            or None for `config.prior`. Under a very weak prior, any image would pass that test.
    """

    config: SolverConfig
    unrolled_stage_count: int = 0
    outer_kind: StageKind = StageKind.SETTLING
    min_outer_iterations: int = 0
    stationarity_prior: CauchyGradientPrior | None = None

    @property
    def network_stage_count(self) -> int:
        """The largest number of stages in which a network runs."""
        is_denoising = self.outer_kind is StageKind.DENOISING
        return self.config.max_outer_iterations if is_denoising else self.unrolled_stage_count
