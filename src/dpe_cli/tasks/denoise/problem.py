"""Denoising as a problem for the solver, with the constants of each method."""

from typing import override

from torch import Tensor

from dpe_cli.operators.wiener import MIN_NOISE
from dpe_cli.plugin.problem import PaperSchedule
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.schedule import SolverConfig
from dpe_cli.tasks.blind_model.problem import DenoisingProblem
from dpe_cli.tasks.denoise.analysis import DenoiseAnalysis
from dpe_cli.tasks.denoise.brightness import match_local_brightness
from dpe_cli.tasks.unit_range import UnitRangeImage


class DenoiseTileProblem(DenoisingProblem):
    """The problem of the 1×C×H×W tile `y`, in the units of the input and with any range."""

    def __init__(self, y: Tensor, analysis: DenoiseAnalysis) -> None:
        self._image = UnitRangeImage(y, analysis.exposure)
        noise = analysis.noise / analysis.exposure.scale
        self._sigma = max(noise, MIN_NOISE)
        super().__init__(self._image.values, noise if analysis.is_noise_given else None)

    @override
    def get_classic_config(self) -> SolverConfig:
        prior = CauchyGradientPrior(weight=0.65 * self._sigma**2, sharpness=self._sigma**-2)
        eta = prior.weak_convexity
        return SolverConfig(
            prior, mu=0, eta=eta, gradient_tolerance=0.05 * self._sigma, max_inner_iterations=2000
        )

    @override
    def get_paper_schedule(self) -> PaperSchedule:
        level = 255 * self._sigma
        return PaperSchedule(
            noise_levels=(level, level / 2), eta=20, sharpness=10 / self._sigma**2, stage_count=3
        )

    @override
    def extract_image(self, x: Tensor) -> Tensor:
        return self._image.restore_range(match_local_brightness(x, self._image.values))
