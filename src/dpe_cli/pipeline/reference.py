"""Scoring of each stage's iterates against a ground-truth image."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.image import (
    Array,
    Image,
    ImageSpec,
    convert_dtype,
    get_color_channels,
    get_visible_mask,
    validate_finite,
)
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.io.images import read_image
from dpe_cli.options import ArraySource, Options
from dpe_cli.pipeline.tiling import AnalyzedImage
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.results import Analysis, Solution
from dpe_cli.solver.problem import Proposal, Proposer
from dpe_cli.solver.records import StageRecord

IDENTICAL_PSNR = 200.0
"""The PSNR that is reported for an exact match, since JSON has no infinity."""


class Reference:
    """The ground truth for an output with `spec`, from an array or an image file."""

    def __init__(self, source: ArraySource, spec: ImageSpec) -> None:
        try:
            pixels = _load_pixels(source, spec)
        except DpeError as error:
            raise DpeError(Parameter("reference"), ": ", error.message) from error
        self._ground_truth = convert_dtype(get_color_channels(pixels), np.float32)
        self._visible_mask = get_visible_mask(pixels)

    def compute_psnr(self, pixels: Array) -> float:
        """Return the PSNR in dB, over the color channels where the reference is not transparent."""
        error = convert_dtype(get_color_channels(pixels), np.float32) - self._ground_truth
        error = error if self._visible_mask is None else error[self._visible_mask]
        mse = float(np.square(error, out=error).mean(dtype=np.float64))
        return -10 * math.log10(mse) if mse else IDENTICAL_PSNR


def _load_pixels(source: ArraySource, spec: ImageSpec) -> Array:
    if isinstance(source, str | os.PathLike):
        image = read_image(Path(source)).image
    else:
        image = Image(np.asarray(source))
    if image.is_cmyk:
        raise DpeError("the image is CMYK; convert it to RGB")
    validate_finite(pixels := image.pixels)
    if pixels.shape[:2] != (spec.height, spec.width):
        raise DpeError(
            f"the image is {pixels.shape[1]}×{pixels.shape[0]} px and the output "
            f"{spec.width}×{spec.height} px; crop it to the output's frame"
        )
    if (visible_mask := get_visible_mask(pixels)) is not None and not visible_mask.any():
        raise DpeError("the image is fully transparent; pass an opaque one")
    return pixels


class StageScorer[OptionsT: Options, AnalysisT: Analysis]:
    """A `Proposer` that delegates to `proposer`, and scores ẋ, ẍ and x of each stage.

    An iterate's score is that of the output which the task would render from it.
    """

    def __init__(
        self,
        reference: Reference,
        image: AnalyzedImage[OptionsT, AnalysisT],
        problem: TaskProblem,
        proposer: Proposer | None,
    ) -> None:
        self._reference, self._image, self._problem = reference, image, problem
        self._proposer, self.stage_count = proposer, proposer.stage_count if proposer else 0
        self._auxiliary: object = None
        self._warm_psnr: float | None = None
        self._network_psnr: float | None = None

    def compute_eta(self, index: int) -> Tensor:
        """Return the proposer's η."""
        assert self._proposer
        return self._proposer.compute_eta(index)

    def propose(self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool) -> Proposal:
        """Return the proposer's proposal, and keep its score and the warm start's."""
        assert self._proposer
        self._warm_psnr = self._compute_psnr(warm_start)
        z, self._auxiliary = proposal = self._proposer.propose(index, warm_start, previous, is_last)
        # The guard is about to reject a proposal that is not finite.
        self._network_psnr = self._compute_psnr(z) if z.isfinite().all() else None
        return proposal

    def add_scores(self, record: StageRecord, x: Tensor) -> StageRecord:
        """Return the record of the stage that has just ended at x, with its PSNR fields set."""
        record = replace(record, psnr=self._compute_psnr(x))
        if record.phase != "learned":
            return record
        return replace(record, psnr_warm=self._warm_psnr, psnr_network=self._network_psnr)

    def _compute_psnr(self, x: Tensor) -> float:
        image, problem = self._image, self._problem
        pixels = to_pixels(problem.extract_image(problem.clip(x)), image.analysis.pixels.dtype)
        solution = Solution(pixels, image.device, self._auxiliary)
        return self._reference.compute_psnr(
            image.task.render_result(image.analysis, solution).pixels
        )
