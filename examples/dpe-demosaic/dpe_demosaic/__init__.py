"""`dpe demosaic`: a complete plugin, which reuses the paper's denoisers and needs no training."""

from dataclasses import dataclass
from typing import override

import torch

import dpe_cli.plugin as dpe

NOISE_LEVELS = (20, 20, 16, 12, 10, 8, 6, 4)
"""The denoiser of each stage, in units of 1/255."""


@dataclass(frozen=True)
class DemosaicOptions(dpe.Options):
    pattern: str = dpe.declare_option(
        "RGGB",
        dpe.OptionSpec(
            str, "The colors of the top left 2x2 pixels.", choices=("RGGB", "BGGR", "GRBG", "GBRG")
        ),
    )


@dataclass(frozen=True, kw_only=True)
class DemosaicAnalysis(dpe.Analysis):
    pattern: str


class DemosaicProblem(dpe.TaskProblem):
    """Each pixel of the 1×1×H×W `mosaic` fixes one of the three channels of x."""

    def __init__(self, mosaic: torch.Tensor, pattern: str) -> None:
        known = mosaic.new_zeros(1, 3, *mosaic.shape[2:], dtype=torch.bool)
        # Tiles start at even coordinates, so each has the pattern of the whole image.
        for index, color in enumerate(pattern):
            known[0, "RGB".index(color), index // 2 :: 2, index % 2 :: 2] = True
        estimate = dpe.interpolate_push_pull(mosaic, known.float())
        fidelity = dpe.LeastSquaresFidelity(dpe.Mask(known), estimate)
        super().__init__(fidelity, estimate, bounds=(-torch.inf, torch.inf), fixed_mask=known)

    @override
    def get_classic_config(self) -> dpe.SolverConfig:
        prior = dpe.CauchyGradientPrior(weight=0.01, sharpness=40)
        eta = prior.weak_convexity
        return dpe.SolverConfig(prior, 0, eta, gradient_tolerance=0.01, max_inner_iterations=100)

    @override
    def create_proposer(self, model: dpe.StagedModel, allow_self_ensemble: bool) -> dpe.Proposer:
        return dpe.DenoiserProposer(model, NOISE_LEVELS, etas=[0.05] * len(NOISE_LEVELS))


class DemosaicTask(dpe.Task[DemosaicOptions, DemosaicAnalysis]):
    name = "demosaic"
    help = "Interpolate a Bayer mosaic to RGB."
    examples = ("dpe demosaic sensor.tif --pattern BGGR",)
    options_type = DemosaicOptions

    @override
    def get_model_descriptor(self, variant: str) -> dpe.ModelDescriptor | None:
        return dpe.IMAGE_DENOISERS if variant == "ensemble" else None

    @override
    def analyze_image(self, image: dpe.Image, options: DemosaicOptions) -> DemosaicAnalysis:
        if image.pixels.ndim != 2:
            raise dpe.DpeError("a mosaic has one channel; pass the sensor's values as a gray image")
        dpe.validate_finite(image.pixels)
        return DemosaicAnalysis(pixels=image.pixels, pattern=options.pattern)

    @override
    def build_problem(
        self, analysis: DemosaicAnalysis, y: torch.Tensor, tile: dpe.Tile
    ) -> DemosaicProblem:
        return DemosaicProblem(y, analysis.pattern)

    @override
    def render_result(self, analysis: DemosaicAnalysis, solution: dpe.Solution) -> dpe.TaskResult:
        return dpe.TaskResult(solution.pixels)
