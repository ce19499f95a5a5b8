"""A case's optimization problem, for experiments that bypass or modify the solver."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import Case
from dpe_cli.imaging.image import Array, Image
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.imaging.tiles import Tile
from dpe_cli.pipeline.tiling import AnalyzedImage
from dpe_cli.plugin.registry import load_task
from dpe_cli.plugin.results import Solution, Unchanged

CPU = torch.device("cpu")


class CaseProblem:
    """The untiled problem of a case, on the CPU. `case.arguments` are not applied.

    Attributes:
        task: The case's task.
        problem: The `TaskProblem` of the whole image.
    """

    def __init__(self, case: Case) -> None:
        self.task = load_task(case.task_name)
        options = self.task.options_type(**case.array_options)
        self._analysis: Any = self.task.analyze_image(Image(case.pixels), options)
        if isinstance(self._analysis, Unchanged):
            raise ValueError(f"{case.task_name} leaves this image unchanged, so it has no problem")
        image = AnalyzedImage(self.task, self._analysis, self.task.get_scale(options), CPU)
        self.problem = image.build_problem(Tile.from_shape(self._analysis.pixels.shape))

    def render_iterate(self, x: Tensor) -> Array:
        """Return the task's output for the iterate x, in the dtype of the case's input."""
        pixels = to_pixels(self.problem.extract_image(x), self._analysis.pixels.dtype)
        return self.task.render_result(self._analysis, Solution(pixels, CPU)).pixels
