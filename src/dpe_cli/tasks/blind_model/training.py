"""The training configuration of the blind model: batches of noisy and of blurred captures."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.models.base import StagedModel, Widths
from dpe_cli.models.blind import BlindNetwork
from dpe_cli.plugin.unrolling import run_stages
from dpe_cli.tasks.blind_model.problem import BlindProblem, DenoisingProblem, LocalBlurProblem
from dpe_cli.training.camera.capture import (
    Capture,
    simulate_blurred_capture,
    simulate_noisy_capture,
)
from dpe_cli.training.camera.optics import BlurRange
from dpe_cli.training.config import PatchTrainingConfig
from dpe_cli.training.losses import compute_log_local_rms, compute_log_spectral_error
from dpe_cli.training.patches import BatchSpec

MAX_BLUR_FRACTION = 0.25
"""The longest motion, as a fraction of the patch size. A longer one cannot be identified."""

MSE_FLOOR = 3e-5
"""Lower than that of the other tasks, because a clean image must stay above 40 dB."""


@dataclass(frozen=True)
class BlindBatchSpec(BatchSpec):
    """A `BatchSpec` with the `blur_range` of its samples, or None for denoising."""

    blur_range: BlurRange | None


class NoisySample(NamedTuple):
    """A 3×S×S `observed` patch in uint8, with the 0-d `noise` of `DenoisingProblem`."""

    ground_truth: Tensor
    loss_mask: Tensor
    observed: Tensor
    noise: Tensor


class BlurredSample(NamedTuple):
    """A 3×S×S `observed` patch in uint8."""

    ground_truth: Tensor
    loss_mask: Tensor
    observed: Tensor


type BlindSample = NoisySample | BlurredSample


class BlindTraining(PatchTrainingConfig[BlindBatchSpec, BlindSample]):
    """Trains the stages that `denoise` and blind `deblur` share."""

    default_patch_size = 160
    default_widths = (64, 96, 160)

    @override
    def plan_batch(
        self, rng: Generator, step: int, patch_size: int, batch_size: int
    ) -> BlindBatchSpec:
        """Make every third batch denoising. Every tenth has larger patches, for wide context."""
        blur_range = None if step % 3 == 1 else BlurRange(MAX_BLUR_FRACTION * patch_size)
        if step % 10 == 9:
            patch_size, batch_size = patch_size * 5 // 3, max(batch_size * 3 // 8, 1)
        return BlindBatchSpec(
            patch_size,
            batch_size,
            blur_range,
            unscaled_probability=0.5,
            discard_count=batch_size // 3,
        )

    @override
    def degrade_patch(self, rng: Generator, patch: Tensor, spec: BlindBatchSpec) -> BlindSample:
        image = patch.movedim(0, 2).contiguous().numpy()
        if spec.blur_range is None:
            return _create_noisy_sample(rng, simulate_noisy_capture(rng, image))
        return _convert_capture(simulate_blurred_capture(rng, image, spec.blur_range))

    @override
    def build_problem(self, batch: BlindSample) -> BlindProblem:
        if isinstance(batch, NoisySample):
            return DenoisingProblem(batch.observed / 255, batch.noise)
        return LocalBlurProblem(batch.observed / 255)

    @override
    def create_model(self, widths: Widths) -> BlindNetwork:
        return BlindNetwork(widths=widths)

    @override
    def compute_loss(
        self, model: StagedModel, batch: BlindSample, step: int, step_count: int
    ) -> Tensor:
        """Add a spectral loss to the last stage, which rewards restoring the weak frequencies."""
        outputs = run_stages(self.build_problem(batch), model)
        errors = [output.x - batch.ground_truth for output in outputs]
        *early_losses, loss = (
            compute_log_local_rms(error.square(), batch.loss_mask, MSE_FLOOR) for error in errors
        )
        loss = loss + compute_log_spectral_error(errors[-1], MSE_FLOOR)
        early_weight = 0.5 if isinstance(batch, NoisySample) else 0.1
        return (loss + early_weight * sum(early_losses)).mean() / 2

    @override
    def get_graph_key(self, batch: BlindSample, step: int, step_count: int) -> Hashable:
        return type(batch).__name__


def _convert_capture(capture: Capture) -> BlurredSample:
    ground_truth, observed = (
        torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1)))
        for image in (capture.ground_truth, capture.pixels)
    )
    return BlurredSample(ground_truth, torch.ones_like(ground_truth[:1]), observed)


def _create_noisy_sample(rng: Generator, capture: Capture) -> NoisySample:
    """Give the noise level in 25% of samples. If it is too low, that much less is removed."""
    ground_truth, loss_mask, observed = _convert_capture(capture)
    level = -1.0
    if rng.random() < 0.25:
        fraction = min(rng.uniform(0, 3), 1)
        ground_truth = torch.lerp(observed / 255, ground_truth, fraction)
        level = float((observed / 255 - ground_truth).std())
    return NoisySample(ground_truth, loss_mask, observed, torch.tensor(level))
