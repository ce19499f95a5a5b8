"""The interface of a task that solves an image in several passes, or reports its analysis."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import torch

from dpe_cli.models.base import StagedModel
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.plugin.results import Analysis, Solution, Unchanged
from dpe_cli.solver.records import AnalysisCallback

type Passes[AnalysisT: Analysis] = Generator[AnalysisT | Unchanged, Solution | Unchanged]
"""Yields the analysis of each pass, and receives its solution, which it must not modify."""


@dataclass(frozen=True)
class PassContext[AnalysisT: Analysis]:
    """What the pipeline provides to `Task.iterate_passes`.

    Attributes:
        method: The name of the method.
        device: The solver's device.
        load_model: Returns one of `Task.extra_models`, on `device`.
        report_progress: Shows the progress of a slow analysis.
        color_analyses: For the K channel of CMYK, the passes that were solved for CMY, of which
            there is at least one. Otherwise it is empty.
    """

    method: str
    device: torch.device
    load_model: Callable[[ModelDescriptor], StagedModel]
    report_progress: AnalysisCallback
    color_analyses: Sequence[AnalysisT] = ()
