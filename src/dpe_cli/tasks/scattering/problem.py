"""The estimation of a transmission map, as a problem for the solver."""

from typing import override

import torch
from torch import Tensor

from dpe_cli.models.base import StagedModel
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.mask import Identity, Mask
from dpe_cli.operators.scattering import MIN_TRANSMISSION, Medium, Scattering
from dpe_cli.plugin.problem import PaperSchedule, ProblemVariant, TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposal
from dpe_cli.solver.schedule import SolverConfig
from dpe_cli.tasks.scattering.haze_lines import TransmissionEstimate, estimate_transmission
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.proposer import (
    ScatteringProposer,
    ScenePrediction,
    get_prediction,
    select_medium,
)

# y is an estimate and not a measurement, so the proposal has a far higher weight.
_MU = 30.0
ENSEMBLE_CONFIG = SolverConfig(
    CauchyGradientPrior(weight=1e-3, sharpness=100),
    _MU,
    eta=_MU / 8,
    gradient_tolerance=_MU * 0.1 / 255,
    max_inner_iterations=100,
)

_STRONG_PRIOR = CauchyGradientPrior(weight=0.1, sharpness=20)
CLASSIC_CONFIG = SolverConfig(
    _STRONG_PRIOR,
    mu=0.0,
    eta=_STRONG_PRIOR.weak_convexity,
    gradient_tolerance=6e-3,
    max_inner_iterations=200,
)

PAPER_SCHEDULE = PaperSchedule((20, 16), eta=6.4, sharpness=10, stage_count=6)

# The guard's limits. The proposals of trained networks stay far within them.
MAX_AIRLIGHT_CHANGE = 1.5
MAX_CLIPPED_FRACTION = 0.3
MIN_BRIGHTNESS_RATIO = 0.1


class ScatteringProblem(TaskProblem):
    """The refinement of the haze-lines estimate y, with f(x) = ½ Σ confidence · (x − y)².

    x is the B×1×H×W transmission of a batch of thumbnails.

    Args:
        thumbnail: B×3×H×W, with a normalized exposure and sides that are multiples of 16.
        medium_type: Air or water.
        initial_medium: The result of `medium_type.estimate_medium(thumbnail)`, if it is known.
        apply_haze_confidence: Whether an image without haze stays unchanged. Training passes False.
        is_clear: Whether y is 1 everywhere. It is then the solution, and no stage runs.
    """

    def __init__(
        self,
        thumbnail: Tensor,
        medium_type: MediumType,
        initial_medium: Medium | None = None,
        *,
        apply_haze_confidence: bool = True,
        is_clear: bool = False,
    ) -> None:
        self._thumbnail, self._medium_type = thumbnail, medium_type
        self._initial_medium = initial_medium or medium_type.estimate_medium(thumbnail)
        self._apply_haze_confidence = apply_haze_confidence
        if is_clear:
            ones = torch.ones_like(thumbnail[:, :1])
            self._estimate = TransmissionEstimate(ones, ones)
        else:
            self._estimate = estimate_transmission(thumbnail, self._initial_medium)
        transmission, confidence = self._estimate
        fidelity = LeastSquaresFidelity(Mask(confidence.sqrt()), transmission)
        super().__init__(fidelity, transmission, (MIN_TRANSMISSION, 1.0))

    @override
    def get_classic_config(self) -> SolverConfig:
        return CLASSIC_CONFIG

    @override
    def get_ensemble_config(self) -> SolverConfig:
        return ENSEMBLE_CONFIG

    @override
    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> ScatteringProposer:
        return ScatteringProposer(
            model,
            self._thumbnail,
            self._initial_medium,
            self._estimate,
            self._medium_type.compute_haze_confidence if self._apply_haze_confidence else None,
        )

    @override
    def get_paper_schedule(self) -> PaperSchedule:
        return PAPER_SCHEDULE

    @override
    def build_paper_problem(self) -> Problem:
        """Return the problem without the confidence: the paper weights all of y equally."""
        y = self.initial_estimate
        return ProblemVariant(self, LeastSquaresFidelity(Identity(), y), y)

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        """Test the radiance that the proposal gives, since the energy cannot detect a wrong map."""
        prediction, thumbnail = get_prediction(proposal.auxiliary), self._thumbnail
        medium = select_medium(self._initial_medium, prediction, thumbnail)
        radiance = Scattering(medium, self.clip(proposal.value)).recover_radiance(thumbnail)
        transform = self._medium_type.estimate_color_transform(radiance, prediction)
        corrected = transform.apply_affine(radiance)
        excess = (corrected - corrected.clamp(0, max(float(thumbnail.max()), 1))).abs()
        return super().validate_proposal(proposal) and bool(
            (medium.airlight - self._initial_medium.airlight).abs().max() < MAX_AIRLIGHT_CHANGE
            and (excess > 0.15).float().mean() < MAX_CLIPPED_FRACTION
            and corrected.mean() >= MIN_BRIGHTNESS_RATIO * thumbnail.mean() - 0.05
        )

    def render_thumbnail(self, transmission: Tensor, prediction: ScenePrediction | None) -> Tensor:
        """Return the B×3×H×W color-corrected radiance, differentiably, for the training loss.

        The `refine_` methods of the medium type are not applied.
        """
        medium = select_medium(self._initial_medium, prediction, self._thumbnail)
        radiance = Scattering(medium, transmission).recover_radiance(self._thumbnail)
        transform = self._medium_type.estimate_color_transform(radiance, prediction)
        return transform.apply(radiance, self._thumbnail)
