"""The values that pass between the pipeline and a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from dpe_cli.imaging.image import Array, get_color_channels, is_opaque, replace_color_channels
from dpe_cli.models.base import StagedModel

type Statistics = Mapping[str, float | str]


@dataclass(frozen=True)
class Unchanged:
    """The result of an analysis that found nothing to solve. The output is a copy of the input.

    After a pass that was solved, the output is the result of that pass, with these `warnings`
    added.

    Attributes:
        statistics: As in `TaskResult`.
        warnings: As in `TaskResult`.
        auxiliary_outputs: The value of each of `Task.auxiliary_outputs`, by name.
    """

    statistics: Statistics = field(default_factory=dict)
    warnings: Sequence[str] = ()
    auxiliary_outputs: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What a task has decided about one image. A subclass adds the task's own fields.

    Attributes:
        pixels: The pixel array to solve: the image itself, or one that the task derived from it.
        halo: The context that a tile needs on each side, in those pixels.
        is_periodic: Whether a halo continues on the opposite edge of the image.
        model: Replaces the method's model in this pass. See `Task.iterate_passes`.
    """

    pixels: Array
    halo: int = 64
    is_periodic: bool = False
    model: StagedModel | None = None

    def get_refusal_result(self) -> Unchanged | None:
        """Return the result if the guard rejects a proposal, or None to restart as `classic`."""
        return None


@dataclass(frozen=True)
class Solution:
    """The solver's output for one image.

    Attributes:
        pixels: `TaskProblem.extract_image` of the last iterate, with the tiles merged: H×W×C in
            the dtype of `Analysis.pixels`.
        device: The solver's device.
        auxiliary: `Proposal.auxiliary` of the last proposal. It is None for `classic`, after
            a rejected proposal, and for an image that was solved in tiles.
    """

    pixels: Array
    device: torch.device
    auxiliary: object = None


@dataclass(frozen=True)
class TaskResult:
    """A task's output.

    Attributes:
        pixels: The restored image, with the size and dtype of `Task.get_output_spec`.
        statistics: Numbers and names for the closing line and the JSON summary.
        warnings: Messages for the user.
    """

    pixels: Array
    statistics: Statistics = field(default_factory=dict)
    warnings: Sequence[str] = ()


def merge_alpha(original: Array, color: Array) -> Array:
    """Return restored H×W×C `color` with the alpha and the layout of the `original` pixel array.

    Fully transparent pixels get their original color back, by modifying `color`.
    """
    if not is_opaque(original):
        np.copyto(color, get_color_channels(original), where=original[..., -1:] == 0)
    return replace_color_channels(original, color)
