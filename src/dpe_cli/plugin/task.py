"""The interface that every task implements."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.passes",
    "dpe_cli.plugin.problem",
    "dpe_cli.plugin.results",
    "torch",
]

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from dpe_cli.imaging.image import Array, Image, ImageSpec
from dpe_cli.imaging.tiles import Tile
from dpe_cli.models.registry import MODEL_REGISTRY, ModelDescriptor
from dpe_cli.options import Options
from dpe_cli.plugin.passes import PassContext, Passes
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.results import Analysis, Solution, TaskResult, Unchanged, merge_alpha

METHODS = ("ensemble", "paper", "classic")


@dataclass(frozen=True)
class AuxiliaryOutput:
    """A further result of a task, which the option `--save-NAME` writes.

    Attributes:
        name: The NAME in the option, in file names and in the JSON summary.
        help: The option's help, without a final period.
        is_numeric: Whether it is a small table of numbers, as opposed to an image in 0..1.
            A table is written only in lossless formats, and is shown in the plot.
    """

    name: str
    help: str
    is_numeric: bool = False


class Task[OptionsT: Options, AnalysisT: Analysis](ABC):
    """A restoration task. It has no state, and never calls the pipeline.

    For each image the pipeline calls `get_output_spec`, `analyze_image`, `build_problem` for each
    tile, the solver, and `render_result`. `iterate_passes` can repeat the middle three.

    Attributes:
        name: The command, which is also the name of the entry point and the suffix of outputs.
        help: The command's description.
        examples: The command lines at the end of `--help`.
        options_type: The `Options` dataclass, from which the command's own options are derived.
        auxiliary_outputs: The further results that `render_auxiliary_output` provides.
        extra_models: The further models of `ensemble` that `iterate_passes` may load. A `weights`
            directory needs only one of the task's models; the others have their defaults.
        supports_tiling: Whether a large image may be solved in tiles.
        supports_fast: Whether `fast=True` may drop the last third of the model's stages.
        requires_lossless_output: Whether most pixels are kept bit for bit, so that a lossy input
            is written as PNG by default.
        requires_rgb: Whether CMYK must be converted to RGB, and not restored as CMY and then K.
        masks_invalid_pixels: Whether NaN, no-data values and isolated outliers reach the task as
            transparent pixels, and are copied to its output.
    """

    name: ClassVar[str]
    help: ClassVar[str]
    examples: ClassVar[Sequence[str]] = ()
    options_type: type[OptionsT]
    auxiliary_outputs: ClassVar[Sequence[AuxiliaryOutput]] = ()
    extra_models: ClassVar[Sequence[ModelDescriptor]] = ()
    supports_tiling: ClassVar[bool] = True
    supports_fast: ClassVar[bool] = True
    requires_lossless_output: ClassVar[bool] = False
    requires_rgb: ClassVar[bool] = False
    masks_invalid_pixels: ClassVar[bool] = False

    @property
    def methods(self) -> list[str]:
        """The available methods, with the default first: those with a model, and `classic`."""
        return [name for name in METHODS if name == "classic" or self.get_model_descriptor(name)]

    def get_model_descriptor(self, variant: str) -> ModelDescriptor | None:
        """Return the weights for `ensemble` or `paper`, or None if the task lacks that method."""
        return MODEL_REGISTRY.get((self.name, variant))

    def get_scale(self, options: OptionsT) -> int:
        """Return the ratio of the output's width and height to the input's."""
        return 1

    def get_output_spec(self, spec: ImageSpec, options: OptionsT) -> ImageSpec:
        """Return the spec of the output for an input with `spec`, before any work is done."""
        return spec.scale(self.get_scale(options))

    @abstractmethod
    def analyze_image(self, image: Image, options: OptionsT) -> AnalysisT | Unchanged:
        """Decide, on the CPU, what must be the same for all tiles, such as the noise level.

        `image` is gray or RGB, with any alpha. Return `Unchanged` if there is nothing to solve.
        """

    def analyze_black_channel(
        self, image: Image, options: OptionsT, color_analysis: AnalysisT
    ) -> AnalysisT | Unchanged:
        """Analyze the K channel of a CMYK image, as a gray `image`, after its CMY channels."""
        return self.analyze_image(image, options)

    def iterate_passes(
        self, image: Image, options: OptionsT, context: PassContext[AnalysisT]
    ) -> Passes[AnalysisT]:
        """Yield the analysis of each pass, and receive its solution. By default there is one.

        Only the last pass that is solved is rendered, so its analysis must hold what it needs of
        the earlier ones. An `Unchanged` is sent back as it is.
        """
        if context.color_analyses:
            yield self.analyze_black_channel(image, options, context.color_analyses[0])
        else:
            yield self.analyze_image(image, options)

    @abstractmethod
    def build_problem(self, analysis: AnalysisT, y: Tensor, tile: Tile) -> TaskProblem:
        """Build the problem of one tile. An image that is solved whole is a single tile.

        Args:
            analysis: The result of `analyze_image`.
            y: The color channels of `tile.outer` of `analysis.pixels`: 1×C×H×W float32 on the
                solver's device, where white is 1. Transparent pixels are interpolated.
            tile: The tile's position in `analysis.pixels`.
        """

    def render_result(self, analysis: AnalysisT, solution: Solution) -> TaskResult:
        """Convert a solution to the output image. By default, the input's alpha is attached.

        With a reference image, this is also called on intermediate iterates. It may modify
        `solution.pixels`, but not `analysis`.
        """
        return TaskResult(merge_alpha(analysis.pixels, solution.pixels))

    def render_auxiliary_output(self, name: str, analysis: AnalysisT, solution: Solution) -> Array:
        """Return one of `auxiliary_outputs`. It is called only for those that were requested."""
        raise NotImplementedError(name)
