"""The training configuration of deblurring: blurred patches with the artifacts of real cameras."""

from typing import NamedTuple, override

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.models.base import Widths
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.wiener import extrapolate_boundary
from dpe_cli.tasks.deblur.highlights import estimate_saturated_pixels
from dpe_cli.tasks.deblur.problem import DeblurProblem
from dpe_cli.training.config import PatchTrainingConfig
from dpe_cli.training.degradations import (
    apply_jpeg_compression,
    quantize_to_uint8,
    sample_log_uniform,
    sample_white_noise,
    simulate_sensor_noise,
)
from dpe_cli.training.kernels import perturb_kernel, sample_kernel
from dpe_cli.training.patches import BatchSpec

GAMMA = 2.2


class DeblurSample(NamedTuple):
    """One blurred patch.

    Attributes:
        ground_truth: The sharp C×S×S patch.
        loss_mask: 1×S×S, with 1 on the measured pixels.
        blurred: C×S×S, with the unmeasured and the saturated pixels estimated as in inference.
        otf: The 1×S×(S/2 + 1) transfer function that the solver is given. It may be inexact.
        noise: The 0-d noise level that the solver is given.
    """

    ground_truth: Tensor
    loss_mask: Tensor
    blurred: Tensor
    otf: Tensor
    noise: Tensor


class DeblurTraining(PatchTrainingConfig[BatchSpec, DeblurSample]):
    """Trains the six stages of `deblur`."""

    @override
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> BatchSpec:
        """Make every third batch gray. Every fifth has fewer, larger patches, for large kernels."""
        if step % 5 == 4:
            patch_size, batch_size = patch_size * 5 // 3, max(batch_size * 3 // 8, 1)
        return BatchSpec(patch_size, batch_size, is_gray=step % 3 == 0)

    @override
    def degrade_patch(self, rng: Generator, patch: Tensor, spec: BatchSpec) -> DeblurSample:
        """Blur periodically. In some samples, the pixels that wrap around are unmeasured."""
        shape = spec.patch_size, spec.patch_size
        kernel = sample_kernel(rng)
        assumed_blur = actual_blur = Blur.from_kernel(torch.from_numpy(kernel), shape)
        sigma_range = (0.001, 0.008) if rng.random() < 0.3 else (0.007, 0.055)
        sigma = sample_log_uniform(rng, *sigma_range)
        # Model errors matter most at low noise levels, where the noise does not mask them.
        artifact_rate = 1.0 if sigma < 0.007 else 0.12

        if rng.random() < 0.6 * artifact_rate:
            actual_blur = Blur.from_kernel(torch.from_numpy(perturb_kernel(rng, kernel)), shape)
        if rng.random() < 0.18 * max(artifact_rate, 0.25):
            ground_truth, blurred = _simulate_exposure(rng, patch, actual_blur)
        else:
            ground_truth, blurred = patch, actual_blur.apply(patch)

        noise = sample_white_noise(rng, patch.shape)
        if is_demosaiced := rng.random() < 0.2 * max(artifact_rate, 0.5):
            noise = simulate_sensor_noise(rng, noise, blurred)
        pixels = quantize_to_uint8(blurred + sigma * noise)
        jpeg_probability = 0.5 if is_demosaiced else 0.2 * max(artifact_rate, 0.25)
        if is_compressed := rng.random() < jpeg_probability:
            pixels = apply_jpeg_compression(pixels, int(rng.integers(75, 99)))
        y = pixels / 255

        if is_demosaiced or is_compressed:
            # Correlated noise has no single level, so use the estimate that inference would use.
            level = estimate_noise(y.movedim(0, 2).numpy(), torch.from_numpy(kernel))
        else:
            level = float((y - blurred.clamp(0, 1)).std()) * np.exp(rng.normal(0, 0.04))
        measured, otf = _sample_measured_mask(rng, kernel, spec.patch_size), assumed_blur.otf
        y = extrapolate_boundary(y, measured, otf, level)
        y = estimate_saturated_pixels(y, measured, otf, level)
        return DeblurSample(ground_truth, measured[None], y, otf[None], torch.tensor(level).float())

    @override
    def build_problem(self, batch: DeblurSample) -> DeblurProblem:
        return DeblurProblem(batch.blurred, batch.otf, batch.loss_mask, batch.noise)

    @override
    def create_model(self, widths: Widths) -> UnrolledNetwork:
        return UnrolledNetwork(stage_count=6, widths=widths)

    @override
    def supports_cuda_graph(self, batch: DeblurSample) -> bool:
        return True


def _simulate_exposure(rng: Generator, patch: Tensor, blur: Blur) -> tuple[Tensor, Tensor]:
    """Blur in linear light, with highlights above white, or both.

    Returns:
        The ground truth, clipped to white, and the blurred patch.
    """
    gamma = GAMMA if rng.random() < 0.5 else 1.0
    radiance = patch**gamma
    if gamma == 1.0 or rng.random() < 0.4:
        radiance = radiance / (radiance.max() + 1e-3)
        if rng.random() < 0.4:
            radiance = radiance * rng.uniform(1.05, 1.8)
        else:
            knee = rng.uniform(0.7, 0.95)
            gain = sample_log_uniform(rng, 0.5, 12)
            radiance = radiance + gain * (radiance - knee).clamp_min(0) / (1 - knee)
    blurred = blur.apply(radiance).clamp_min(0)
    return radiance.clamp_max(1) ** (1 / gamma), blurred ** (1 / gamma)


def _sample_measured_mask(rng: Generator, kernel: Array, size: int) -> Tensor:
    """Return a mask that is 0 where `kernel` wraps around, on zero, one or two axes."""
    measured = torch.ones(size, size)
    for axis, kernel_size in enumerate(kernel.shape):
        margin = kernel_size // 2 + int(rng.integers(2, 7))
        if rng.random() < 0.2 and margin < size / 4:
            measured.narrow(axis, 0, margin).zero_()
            measured.narrow(axis, size - margin, margin).zero_()
    return measured
