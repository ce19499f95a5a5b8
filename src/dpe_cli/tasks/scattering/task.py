"""The options and the task classes of dehaze and underwater."""

__lazy_modules__ = [
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.tiles",
    "dpe_cli.plugin.results",
    "dpe_cli.tasks.scattering.analysis",
    "dpe_cli.tasks.scattering.haze.medium",
    "dpe_cli.tasks.scattering.medium_type",
    "dpe_cli.tasks.scattering.problem",
    "dpe_cli.tasks.scattering.rendering",
    "dpe_cli.tasks.scattering.water.medium",
    "torch",
]

from abc import abstractmethod
from dataclasses import dataclass
from typing import override

from torch import Tensor

from dpe_cli.imaging.image import Array, Image
from dpe_cli.imaging.tiles import Tile
from dpe_cli.options import Options, OptionSpec, declare_option
from dpe_cli.plugin.results import Solution, TaskResult
from dpe_cli.plugin.task import AuxiliaryOutput, Task
from dpe_cli.tasks.scattering.analysis import ScatteringAnalysis, analyze_scattering
from dpe_cli.tasks.scattering.haze.medium import Air
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.problem import ScatteringProblem
from dpe_cli.tasks.scattering.rendering import render_image, render_transmission
from dpe_cli.tasks.scattering.water.medium import Water

MAX_STRENGTH = 2


@dataclass(frozen=True)
class ScatteringOptions(Options):
    """The options of dehaze and underwater."""

    strength: float = declare_option(
        1.0,
        OptionSpec(
            float,
            "0 returns the input, 1 is the full correction, and higher values extrapolate it.",
            "AMOUNT",
            bounds=(0, MAX_STRENGTH),
        ),
    )


class ScatteringTask(Task[ScatteringOptions, "ScatteringAnalysis"]):
    """The removal of a scattering medium. A subclass selects the type of medium."""

    options_type = ScatteringOptions
    auxiliary_outputs = (
        AuxiliaryOutput("transmission", "Write the transmission map, in which white is clear"),
    )
    supports_tiling = False
    supports_fast = False
    requires_rgb = True
    masks_invalid_pixels = True

    @abstractmethod
    def create_medium_type(self) -> MediumType:
        """Return the estimators and the color correction of the task's medium."""

    @override
    def analyze_image(self, image: Image, options: ScatteringOptions) -> ScatteringAnalysis:
        return analyze_scattering(image.pixels, self.create_medium_type(), options.strength)

    @override
    def build_problem(
        self, analysis: ScatteringAnalysis, y: Tensor, tile: Tile
    ) -> ScatteringProblem:
        thumbnail, medium = analysis.exposure.normalize(y), analysis.get_medium(y.device)
        return ScatteringProblem(
            thumbnail, analysis.medium_type, medium, is_clear=not analysis.strength
        )

    @override
    def render_result(self, analysis: ScatteringAnalysis, solution: Solution) -> TaskResult:
        return render_image(analysis, solution)

    @override
    def render_auxiliary_output(
        self, name: str, analysis: ScatteringAnalysis, solution: Solution
    ) -> Array:
        return render_transmission(analysis, solution)


class DehazeTask(ScatteringTask):
    """The removal of haze, fog and smog."""

    name = "dehaze"
    help = "Remove haze, fog or smog."
    examples = (
        "dpe dehaze photo.jpg",
        "dpe dehaze photo.jpg --strength 0.6 --save-transmission map.png",
        "dpe dehaze trip/*.jpg -o clear/",
    )

    @override
    def create_medium_type(self) -> MediumType:
        return Air()


class UnderwaterTask(ScatteringTask):
    """The restoration of contrast and color in underwater photos."""

    name = "underwater"
    help = "Restore the contrast and color of underwater photos."
    examples = (
        "dpe underwater reef.jpg",
        "dpe underwater reef.jpg --strength 0.6 --save-transmission map.png",
        "dpe underwater dive/*.jpg -o restored/",
    )

    @override
    def create_medium_type(self) -> MediumType:
        return Water()
