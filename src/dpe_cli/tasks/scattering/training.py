"""The part of the training configuration that haze and water share: the samples and the loss."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, override

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dpe_cli.models.base import StagedModel, Widths
from dpe_cli.models.scene import SceneModel
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.unrolling import StageOutput, run_stages
from dpe_cli.tasks.scattering.cells import CELL_SIZE
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.problem import ScatteringProblem
from dpe_cli.tasks.scattering.proposer import ScenePrediction, get_prediction
from dpe_cli.tasks.scattering.training_data import (
    Scene,
    SceneCrop,
    load_scenes,
    sample_crops,
    sample_smooth_noise,
)
from dpe_cli.training.config import TrainingConfig
from dpe_cli.training.degradations import (
    apply_jpeg_compression,
    sample_log_uniform,
    sample_white_noise,
)
from dpe_cli.training.patches import BatchSpec

GRAY_PROBABILITY = 0.05
BLANK_PROBABILITY = 0.015

GREEN_CAST_WEIGHT = 8
"""Daylight varies between yellow and blue, so a green or purple cast is the most visible one."""

CLEAR_SAMPLE_WEIGHT = 0.15
"""The weight of the regression losses on samples without haze, which mainly train the logit."""


class ScatteringSample(NamedTuple):
    """One thumbnail, seen through haze or water.

    Attributes:
        observed: The 3×S×S input.
        ground_truth: The expected 3×S×S result.
        loss_mask: 1×S×S, all 1.
        transmission: The expected 1×S×S map.
        airlight: The expected airlight, on the grid of cells.
        is_medium_known: 1, or 0 for a real pair. That has no valid `airlight`, and its
            `transmission` is an approximation up to a factor.
        has_haze: 1 if there is scattering to remove, and otherwise 0.
    """

    observed: Tensor
    ground_truth: Tensor
    loss_mask: Tensor
    transmission: Tensor
    airlight: Tensor
    is_medium_known: Tensor
    has_haze: Tensor


class ScatteringTraining(TrainingConfig[Scene, BatchSpec, ScatteringSample]):
    """Trains a `SceneModel` for the medium `medium_type`."""

    medium_type: ClassVar[MediumType]

    default_batch_size = 16
    default_patch_size = 128
    default_widths = (32, 64, 96)

    @abstractmethod
    def degrade_crop(self, rng: Generator, crop: SceneCrop) -> ScatteringSample:
        """Return the sample for `crop`: its real observation, or a simulated one."""

    @override
    def load_sources(self, directory: Path) -> list[Scene]:
        return load_scenes(directory)

    @override
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> BatchSpec:
        return BatchSpec(patch_size // 16 * 16, batch_size)

    @override
    def create_samples(
        self, rng: Generator, sources: Sequence[Scene], spec: BatchSpec
    ) -> list[ScatteringSample]:
        return [self._degrade_or_blank(rng, crop) for crop in sample_crops(rng, sources, spec)]

    @override
    def build_problem(self, batch: ScatteringSample) -> ScatteringProblem:
        return ScatteringProblem(batch.observed, self.medium_type, apply_haze_confidence=False)

    @override
    def create_model(self, widths: Widths) -> SceneModel:
        return SceneModel(widths=widths)

    @override
    def render_image(self, problem: TaskProblem, output: StageOutput) -> Tensor:
        """Return the restored thumbnail, since x is only its transmission."""
        assert isinstance(problem, ScatteringProblem)
        return problem.render_thumbnail(output.x, get_prediction(output.auxiliary))

    @override
    def compute_loss(
        self, model: StagedModel, batch: ScatteringSample, step: int, step_count: int
    ) -> Tensor:
        """Return the loss of the last stage's image, the medium and the haze logit."""
        problem = self.build_problem(batch)
        outputs = list(run_stages(problem, model))
        prediction = get_prediction(outputs[-1].auxiliary)
        assert prediction
        image_loss = _compute_color_loss(self.render_image(problem, outputs[-1]), batch)
        medium_loss = _compute_medium_loss([output.x for output in outputs], prediction, batch)
        logit_loss = functional.binary_cross_entropy_with_logits(
            prediction.haze_logit.flatten(), batch.has_haze, reduction="none"
        )
        weight = CLEAR_SAMPLE_WEIGHT + (1 - CLEAR_SAMPLE_WEIGHT) * batch.has_haze
        return (weight * (image_loss + medium_loss) + 0.3 * logit_loss).mean()

    def _degrade_or_blank(self, rng: Generator, crop: SceneCrop) -> ScatteringSample:
        """Occasionally return a featureless frame, such as open sky, which must stay unchanged."""
        if rng.random() > BLANK_PROBABILITY:
            return self.degrade_crop(rng, crop)
        shading = sample_smooth_noise(rng, crop.image.shape[-1], 2) * rng.uniform(0, 0.08)
        color = self.degrade_crop(rng, crop).observed.mean(dim=(1, 2), keepdim=True)
        return create_clear_sample(rng, (color * (1 + shading)).clamp(0, 1))


def create_sample(
    rng: Generator,
    observed: Tensor,
    ground_truth: Tensor,
    transmission: Tensor,
    airlight: Tensor | None = None,
    has_haze: bool = True,
) -> ScatteringSample:
    """Add a camera's noise, quantization and compression to `observed`, and return the sample.

    `airlight` broadcasts to the 3×S×S `observed`. It is None for a real pair.
    """
    loss_mask = torch.ones_like(observed[:1])
    cell_centers = slice(CELL_SIZE // 2, None, CELL_SIZE)
    cell_airlight = (observed if airlight is None else airlight).expand_as(observed)
    cell_airlight = cell_airlight[:, cell_centers, cell_centers]
    # The noise is low, because downscaling to a thumbnail averages most of an image's noise out.
    noise = sample_white_noise(rng, loss_mask.shape) * sample_log_uniform(rng, 0.1, 1.5)
    pixels = (observed * 255 + noise).round().clamp(0, 255).byte()
    if rng.random() < 0.15:
        pixels = apply_jpeg_compression(pixels, int(rng.integers(88, 100)))
    images = [pixels / 255, ground_truth.clamp(0, 1), cell_airlight]
    if rng.random() < GRAY_PROBABILITY:
        images = [image.mean(dim=0).expand_as(image) for image in images]
    observed, ground_truth, cell_airlight = images
    flags = torch.tensor([airlight is not None, has_haze]).float()
    return ScatteringSample(observed, ground_truth, loss_mask, transmission, cell_airlight, *flags)


def create_clear_sample(rng: Generator, image: Tensor) -> ScatteringSample:
    """Return a sample without haze, whose ground truth is `image` itself."""
    return create_sample(rng, image, image, torch.ones_like(image[:1]), image, has_haze=False)


def approximate_transmission(crop: SceneCrop) -> Tensor:
    """Return the transmission target of a real pair, from its depth."""
    return (-0.6 * crop.depth).exp()


def _compute_color_loss(image: Tensor, batch: ScatteringSample) -> Tensor:
    """Return each sample's log squared error, with additional weight on chroma and gradients.

    Color casts and uneven regions are more visible than their part of the squared error implies.
    """
    error = image - batch.ground_truth
    chroma_error = error - error.mean(dim=1, keepdim=True)
    gradient_error = sum(_compute_mean(error.diff(dim=axis).square()) for axis in (2, 3))
    is_medium_known = batch.is_medium_known.view(-1, 1, 1, 1)
    green_error = chroma_error[:, 1:2].square() * GREEN_CAST_WEIGHT * is_medium_known
    pixel_error = _compute_mean(error.square() + chroma_error.square() + green_error)
    return (pixel_error + gradient_error + 1e-3).log()


def _compute_medium_loss(
    transmissions: Sequence[Tensor], prediction: ScenePrediction, batch: ScatteringSample
) -> Tensor:
    """Return each sample's loss of all stages' `transmissions` and of the last `prediction`."""
    *earlier, last = transmissions
    is_known = batch.is_medium_known
    # A real pair's target is valid only up to a factor, so it is scaled to the predicted mean.
    scale = _compute_mean(last.detach()) / _compute_mean(batch.transmission)
    target = batch.transmission * scale.lerp(torch.ones_like(scale), is_known).view(-1, 1, 1, 1)
    loss = 3 * _compute_mean((last - target).abs())
    loss += sum(0.5 * _compute_mean((each - target).abs()) for each in earlier)
    loss *= 0.4 + 0.6 * is_known
    # The stages would memorize the real pairs, so their colors are left to the small perceptron.
    loss += 8 * _compute_mean(prediction.color_residual.square()) * (1 - is_known)
    airlight_error = _compute_mean((prediction.medium.airlight - batch.airlight).abs())
    return loss + airlight_error * (0.3 + 1.7 * is_known) * batch.has_haze


def _compute_mean(values: Tensor) -> Tensor:
    return values.mean(dim=(1, 2, 3))
