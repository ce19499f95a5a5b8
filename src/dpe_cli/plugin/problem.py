"""A task's problem: the solver's `Problem`, with the constants and the model of each method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import override

from torch import Tensor

from dpe_cli.models.base import StagedModel
from dpe_cli.operators.fidelity import Fidelity
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposal, Proposer
from dpe_cli.solver.schedule import SolverConfig

_MU = 1.0
_WEAK_PRIOR = CauchyGradientPrior(weight=1e-5, sharpness=300)

DEFAULT_ENSEMBLE_CONFIG = SolverConfig(
    _WEAK_PRIOR,
    _MU,
    eta=_MU / 4,
    # The gradient over the curvature is about the distance to the minimizer.
    gradient_tolerance=0.05 / 255 * (_MU - _WEAK_PRIOR.weak_convexity),
    max_inner_iterations=100,
)
"""The constants of `ensemble`, for a data term whose Lipschitz constant is near 1."""


@dataclass(frozen=True)
class PaperSchedule:
    """A task's constants for the method as published.

    Attributes:
        noise_levels: The denoisers' first and last level, in units of 1/255. The levels between
            them decrease geometrically.
        eta: η at the last level. It is proportional to the inverse square of the level.
        sharpness: θ. λ is set just below the largest value that keeps ψ convex in every stage.
        stage_count: The number of stages.
        max_inner_iterations: t_max.
        is_luminance_only: See `DenoiserProposer`.
    """

    noise_levels: tuple[float, float]
    eta: float
    sharpness: float
    stage_count: int
    max_inner_iterations: int = 2
    is_luminance_only: bool = False


class TaskProblem(Problem, ABC):
    """One tile of an image, or one training batch, as a problem for all methods of a task.

    A subclass passes the fields of `Problem` to its constructor, and usually overrides the guard,
    `validate_proposal`.

    Attributes:
        crop_offset: The (row, column) of x at which the tile begins, if x is padded.
    """

    crop_offset: tuple[int, int] = (0, 0)

    @abstractmethod
    def get_classic_config(self) -> SolverConfig:
        """Return the constants of `classic`, which is also the fallback if the guard rejects."""

    def get_ensemble_config(self) -> SolverConfig:
        """Return the constants of `ensemble`."""
        return DEFAULT_ENSEMBLE_CONFIG

    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> Proposer:
        """Return the proposer of `ensemble`. A task that has that method must override this.

        Args:
            model: The weights of `Task.get_model_descriptor("ensemble")`.
            allow_self_ensemble: False with `fast=True` and in training.
        """
        raise NotImplementedError

    def get_paper_schedule(self) -> PaperSchedule:
        """Return the constants of `paper`. A task that has that method must override this."""
        raise NotImplementedError

    def build_paper_problem(self) -> Problem:
        """Return the problem as the paper states it: this one, or a `ProblemVariant` of it."""
        return self

    def extract_image(self, x: Tensor) -> Tensor:
        """Convert an iterate to the tile's result, such as by cropping. x must not be modified."""
        return x


class ProblemVariant(Problem):
    """A problem with another data term or initial estimate than `base`, and the same guard."""

    def __init__(self, base: Problem, fidelity: Fidelity, initial_estimate: Tensor) -> None:
        super().__init__(fidelity, initial_estimate, base.bounds, base.fixed_mask)
        self._base = base

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        return self._base.validate_proposal(proposal)
