"""The `deblur` task."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.passes",
    "dpe_cli.plugin.problem",
    "dpe_cli.plugin.results",
    "dpe_cli.tasks.deblur.analysis",
    "dpe_cli.tasks.deblur.local_blur",
    "dpe_cli.tasks.deblur.passes",
    "dpe_cli.tasks.deblur.problem",
    "torch",
]

from typing import override

from torch import Tensor

from dpe_cli.imaging.image import Array, Image
from dpe_cli.imaging.tiles import Tile
from dpe_cli.models.registry import BLIND_MODEL
from dpe_cli.plugin.passes import PassContext, Passes
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.results import Solution, TaskResult, Unchanged
from dpe_cli.plugin.task import AuxiliaryOutput, Task
from dpe_cli.tasks.deblur.analysis import DeblurAnalysis
from dpe_cli.tasks.deblur.local_blur import LocalBlurAnalysis
from dpe_cli.tasks.deblur.options import DeblurOptions
from dpe_cli.tasks.deblur.passes import DeblurPasses, PassAnalysis
from dpe_cli.tasks.deblur.problem import build_tile_problem

__all__ = ["DeblurOptions", "DeblurTask"]


class DeblurTask(Task[DeblurOptions, "PassAnalysis"]):
    """Solves y = k ∗ x + noise for x. Without a given k, a second pass removes local blur."""

    name = "deblur"
    help = "Remove blur: camera shake, missed focus, a moving subject or a soft lens."
    examples = (
        "dpe deblur photo.jpg",
        "dpe deblur photo.jpg --mask face.png --strength 0.7",
        "dpe deblur in.png --kernel k.png",
        "dpe deblur scan.tif --kernel gaussian:1.5 -o sharp.tif",
        "dpe deblur car.jpg --kernel motion:15,30 --plot report.png",
    )
    options_type = DeblurOptions
    extra_models = (BLIND_MODEL,)
    masks_invalid_pixels = True
    auxiliary_outputs = (
        AuxiliaryOutput(
            "kernel", "Write the kernel, as .png, .tif, .npy, .txt or .csv", is_numeric=True
        ),
    )

    @override
    def analyze_image(self, image: Image, options: DeblurOptions) -> DeblurAnalysis | Unchanged:
        """Analyze the uniform pass alone."""
        return DeblurPasses(image.pixels, options).analyze_uniform_pass(estimate=None)

    @override
    def iterate_passes(
        self, image: Image, options: DeblurOptions, context: PassContext[PassAnalysis]
    ) -> Passes[PassAnalysis]:
        return DeblurPasses(image.pixels, options, context.color_analyses).iterate_passes(context)

    @override
    def build_problem(self, analysis: PassAnalysis, y: Tensor, tile: Tile) -> TaskProblem:
        if isinstance(analysis, LocalBlurAnalysis):
            return analysis.build_problem(y)
        # What contradicts an estimated kernel is often blurred, and informs its surroundings.
        if analysis.kept_regions and not analysis.estimate:
            analysis.kept_regions.blur_input(y, tile, analysis.kernel, analysis.is_periodic)
        return build_tile_problem(analysis, y, tile)

    @override
    def render_result(self, analysis: PassAnalysis, solution: Solution) -> TaskResult:
        pixels = analysis.blend.compose_output(analysis.render_pixels(solution.pixels))
        # The local pass also restores the regions that the uniform pass warns about.
        warnings = analysis.warnings if isinstance(analysis, DeblurAnalysis) else []
        return TaskResult(pixels, analysis.statistics, warnings)

    @override
    def render_auxiliary_output(
        self, name: str, analysis: PassAnalysis, solution: Solution
    ) -> Array:
        return analysis.export_kernel() if isinstance(analysis, DeblurAnalysis) else analysis.kernel
