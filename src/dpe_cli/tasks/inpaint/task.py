"""The `inpaint` task."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.results",
    "dpe_cli.tasks.inpaint.analysis",
    "dpe_cli.tasks.inpaint.problem",
    "torch",
]

from dataclasses import dataclass, replace
from typing import override

from torch import Tensor

from dpe_cli.imaging.image import Image, ImageSpec
from dpe_cli.imaging.tiles import Tile
from dpe_cli.options import ArraySource, Options, OptionSpec, declare_option
from dpe_cli.plugin.results import Solution, TaskResult, Unchanged
from dpe_cli.plugin.task import Task
from dpe_cli.tasks.inpaint.analysis import InpaintAnalysis, analyze_mask
from dpe_cli.tasks.inpaint.problem import InpaintProblem, build_tile_problem


@dataclass(frozen=True)
class InpaintOptions(Options):
    """The options of `dpe inpaint` and `dpe_cli.inpaint`."""

    mask: ArraySource | None = declare_option(
        None,
        OptionSpec(
            str,
            "White is filled. A file, or a directory matched by stem. "
            "Without it, transparent pixels are filled.",
            metavar="PATH",
            short_flag="-m",
            is_sidecar=True,
        ),
    )
    invert_mask: bool = declare_option(False, OptionSpec(bool, "Fill where the mask is black."))


class InpaintTask(Task[InpaintOptions, "InpaintAnalysis"]):
    """Solves for the masked pixels. The others are copied bit for bit."""

    name = "inpaint"
    help = "Fill scratches, dust, text, small holes or scattered missing pixels."
    examples = (
        "dpe inpaint in.png --mask m.png -o out.png",
        "dpe inpaint scans/*.tif --mask masks/ -o clean/",
        "dpe inpaint erased.png",
    )
    options_type = InpaintOptions
    requires_lossless_output = True

    @override
    def get_output_spec(self, spec: ImageSpec, options: InpaintOptions) -> ImageSpec:
        """Without a mask, the transparent pixels are filled and the output is opaque."""
        return replace(spec, has_transparency=False) if options.mask is None else spec

    @override
    def analyze_image(self, image: Image, options: InpaintOptions) -> InpaintAnalysis | Unchanged:
        return analyze_mask(image.pixels, options.mask, options.invert_mask)

    @override
    def build_problem(self, analysis: InpaintAnalysis, y: Tensor, tile: Tile) -> InpaintProblem:
        return build_tile_problem(analysis, y, tile)

    @override
    def render_result(self, analysis: InpaintAnalysis, solution: Solution) -> TaskResult:
        pixels = analysis.compose_output(solution.pixels)
        return TaskResult(pixels, analysis.statistics, analysis.warnings)
