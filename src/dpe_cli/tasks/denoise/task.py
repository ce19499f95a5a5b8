"""The `denoise` task."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.results",
    "dpe_cli.tasks.denoise.analysis",
    "dpe_cli.tasks.denoise.problem",
    "torch",
]

from dataclasses import dataclass
from typing import override

from torch import Tensor

from dpe_cli.imaging.image import Image
from dpe_cli.imaging.tiles import Tile
from dpe_cli.options import Options, declare_option
from dpe_cli.plugin.results import Solution, TaskResult, Unchanged, merge_alpha
from dpe_cli.plugin.task import Task
from dpe_cli.tasks.denoise.analysis import DenoiseAnalysis, analyze_noise
from dpe_cli.tasks.denoise.problem import DenoiseTileProblem
from dpe_cli.tasks.options import NOISE_OPTION, STRENGTH_OPTION


@dataclass(frozen=True)
class DenoiseOptions(Options):
    """The options of `dpe denoise` and `dpe_cli.denoise`."""

    noise: float | None = declare_option(None, NOISE_OPTION)
    strength: float = declare_option(1.0, STRENGTH_OPTION)


class DenoiseTask(Task[DenoiseOptions, "DenoiseAnalysis"]):
    """Solves y = x + noise for x, where the noise may be correlated and depend on the signal."""

    name = "denoise"
    help = "Remove sensor noise, film grain and JPEG artifacts."
    examples = (
        "dpe denoise photo.jpg",
        "dpe denoise scan.tif --strength 0.6 -o clean.tif",
        "dpe denoise night/ --noise 15 -o clean/",
    )
    options_type = DenoiseOptions
    masks_invalid_pixels = True

    @override
    def analyze_image(self, image: Image, options: DenoiseOptions) -> DenoiseAnalysis | Unchanged:
        return analyze_noise(image.pixels, options.noise, options.strength)

    @override
    def build_problem(self, analysis: DenoiseAnalysis, y: Tensor, tile: Tile) -> DenoiseTileProblem:
        return DenoiseTileProblem(y, analysis)

    @override
    def render_result(self, analysis: DenoiseAnalysis, solution: Solution) -> TaskResult:
        pixels = analysis.blend.compose_output(merge_alpha(analysis.pixels, solution.pixels))
        return TaskResult(pixels, analysis.statistics)
