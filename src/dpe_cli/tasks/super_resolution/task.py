"""The `sr` task."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.results",
    "dpe_cli.tasks.super_resolution.analysis",
    "dpe_cli.tasks.super_resolution.problem",
    "numpy",
    "torch",
]

from dataclasses import dataclass
from typing import override

import numpy as np
from torch import Tensor

from dpe_cli.imaging.image import Image, has_alpha, upscale_channel
from dpe_cli.imaging.tiles import Tile
from dpe_cli.options import ArraySource, Options, OptionSpec, declare_option
from dpe_cli.plugin.results import Solution, TaskResult
from dpe_cli.plugin.task import Task
from dpe_cli.tasks.options import KERNEL_FORMATS_HELP, NOISE_OPTION
from dpe_cli.tasks.super_resolution.analysis import SuperResolutionAnalysis, analyze_degradation
from dpe_cli.tasks.super_resolution.problem import SuperResolutionProblem, build_tile_problem

SCALES = (2, 3, 4)


@dataclass(frozen=True)
class SuperResolutionOptions(Options):
    """The options of `dpe sr` and `dpe_cli.super_resolve`."""

    scale: int = declare_option(
        2, OptionSpec(int, "The factor on width and height.", short_flag="-s", choices=SCALES)
    )
    kernel: ArraySource | None = declare_option(
        None,
        OptionSpec(
            str,
            f"The whole blur, if known, in output pixels: {KERNEL_FORMATS_HELP}.",
            metavar="KERNEL",
            short_flag="-k",
        ),
    )
    noise: float | None = declare_option(None, NOISE_OPTION)


class SuperResolutionTask(Task[SuperResolutionOptions, "SuperResolutionAnalysis"]):
    """Solves y = S H x + noise for x, where H is bicubic or a given kernel and S subsamples."""

    name = "sr"
    help = "Enlarge an image two, three or four times."
    examples = (
        "dpe sr in.png --scale 4",
        "dpe sr thumbnail.jpg -o large.png",
        "dpe sr soft.tif -s 3 --kernel gaussian:1.6 --noise 2",
    )
    options_type = SuperResolutionOptions
    masks_invalid_pixels = True

    @override
    def get_scale(self, options: SuperResolutionOptions) -> int:
        return int(options.scale)

    @override
    def analyze_image(
        self, image: Image, options: SuperResolutionOptions
    ) -> SuperResolutionAnalysis:
        scale = self.get_scale(options)
        return analyze_degradation(image.pixels, scale, options.kernel, options.noise)

    @override
    def build_problem(
        self, analysis: SuperResolutionAnalysis, y: Tensor, tile: Tile
    ) -> SuperResolutionProblem:
        return build_tile_problem(analysis, y)

    @override
    def render_result(self, analysis: SuperResolutionAnalysis, solution: Solution) -> TaskResult:
        """Attach the input's alpha, upscaled bicubically."""
        original, pixels = analysis.pixels, solution.pixels
        if has_alpha(original):
            pixels = np.dstack([pixels, upscale_channel(original[..., -1], analysis.scale)])
        elif original.ndim == 2:
            pixels = pixels[..., 0]
        return TaskResult(pixels, {"noise": 255 * analysis.noise})
