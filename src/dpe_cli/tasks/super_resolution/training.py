"""The training configuration of super-resolution: downsampled patches, clean or degraded."""

from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import (
    build_sampling_kernel,
    center_sampling_kernel,
    create_disk_kernel,
    create_gaussian_kernel,
    evaluate_cubic,
    evaluate_lanczos,
)
from dpe_cli.models.base import Widths
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.operators.downsampling import BLOCK_SIZE, Downsampling
from dpe_cli.tasks.super_resolution.problem import SuperResolutionProblem, build_artifact_map
from dpe_cli.tasks.super_resolution.task import SCALES
from dpe_cli.training.config import PatchTrainingConfig
from dpe_cli.training.degradations import (
    apply_jpeg_compression,
    quantize_to_uint8,
    sample_log_uniform,
    sample_white_noise,
    simulate_sensor_noise,
)
from dpe_cli.training.kernels import create_shake_kernel, smooth_kernel
from dpe_cli.training.losses import compute_log_local_rms
from dpe_cli.training.patches import BatchSpec

LOSS_MARGIN = 2
"""The border that the loss excludes, in low-resolution pixels, because the patch wraps around."""


@dataclass(frozen=True, kw_only=True)
class SuperResolutionBatchSpec(BatchSpec):
    """A `BatchSpec` with the batch's `scale`, and its sampling `kernel` if the solver knows it."""

    scale: int
    kernel: Array | None


class SuperResolutionSample(NamedTuple):
    """One downsampled patch.

    Attributes:
        ground_truth: The C×S×S patch.
        loss_mask: 1×S×S, with 0 within `LOSS_MARGIN` of the edges.
        low_resolution: C×s×s, where s = S / scale.
        noise: The 0-d noise level that the solver is given.
        artifact_map: 1×s×s, from `build_artifact_map`.
        kernel: The sampling kernel if the solver knows it, and otherwise an empty tensor.
    """

    ground_truth: Tensor
    loss_mask: Tensor
    low_resolution: Tensor
    noise: Tensor
    artifact_map: Tensor
    kernel: Tensor


class SuperResolutionTraining(PatchTrainingConfig[SuperResolutionBatchSpec, SuperResolutionSample]):
    """Trains the three stages of `sr`, for all scales at once."""

    @override
    def plan_batch(
        self, rng: Generator, step: int, patch_size: int, batch_size: int
    ) -> SuperResolutionBatchSpec:
        """Cycle through the scales. The networks' grid has half of `patch_size` at each."""
        scale = SCALES[step % len(SCALES)]
        return SuperResolutionBatchSpec(
            patch_size // 2 // BLOCK_SIZE * BLOCK_SIZE * scale,
            batch_size,
            is_gray=step % 10 == 9,
            discard_count=batch_size // 2,
            scale=scale,
            kernel=_sample_known_kernel(rng, scale) if step % 11 == 10 else None,
        )

    @override
    def degrade_patch(
        self, rng: Generator, patch: Tensor, spec: SuperResolutionBatchSpec
    ) -> SuperResolutionSample:
        """Downsample, and add noise, JPEG compression or both to a third of the samples."""
        scale, kernel = spec.scale, spec.kernel
        is_clean = rng.random() < 0.66
        if not is_clean and rng.random() < 0.05:
            patch = _simulate_sky(rng, patch)
        if kernel is not None:
            operator = Downsampling.from_kernel(kernel, scale, patch)
        elif rng.random() < (0.77 if is_clean else 0.35):
            operator = Downsampling.create_bicubic(scale, patch.device)
        else:
            operator = Downsampling.from_kernel(_sample_resampling_kernel(rng, scale), scale, patch)
        y = operator.apply(patch)

        is_compressed = not is_clean and rng.random() < (0.7 if kernel is None else 0.2)
        sigma = 0.0
        if not is_clean and (not is_compressed or rng.random() < 0.5):
            sigma = sample_log_uniform(rng, 1, 8 if is_compressed else 22) / 255
            noise = sample_white_noise(rng, y.shape)
            y = y + sigma * (simulate_sensor_noise(rng, noise, y) if rng.random() < 0.3 else noise)
        pixels, grid_offset = quantize_to_uint8(y), None
        if is_compressed:
            pixels, grid_offset = _compress_with_random_offset(rng, pixels)
        level, is_noise_known = _sample_noise_level(rng, sigma, is_compressed)

        margin = LOSS_MARGIN * scale
        interior_size = spec.patch_size - 2 * margin
        return SuperResolutionSample(
            patch,
            functional.pad(torch.ones(1, interior_size, interior_size), [margin] * 4),
            pixels / 255,
            torch.tensor(level).float(),
            build_artifact_map(y, grid_offset, is_noise_known),
            torch.empty(0) if kernel is None else torch.from_numpy(kernel).float(),
        )

    @override
    def build_problem(self, batch: SuperResolutionSample) -> SuperResolutionProblem:
        y, operator = batch.low_resolution, None
        scale = batch.ground_truth.shape[-1] // y.shape[-1]
        if batch.kernel.numel():
            operator = Downsampling.from_kernel(batch.kernel[0].cpu().numpy(), scale, y)
        return SuperResolutionProblem(y, scale, operator, batch.noise, batch.artifact_map)

    @override
    def create_model(self, widths: Widths) -> UnrolledNetwork:
        return UnrolledNetwork(
            stage_count=3,
            widths=widths,
            max_scale=max(SCALES),
            initial_log_etas=(-3.0, -2.5),
            initial_eta_slope=0.7,
        )

    @override
    def compute_image_loss(self, squared_errors: Tensor, loss_mask: Tensor) -> Tensor:
        return compute_log_local_rms(squared_errors, loss_mask)

    @override
    def supports_cuda_graph(self, batch: SuperResolutionSample) -> bool:
        """Return False for a known kernel, whose decomposition is computed on the host."""
        return not batch.kernel.numel()


def _sample_resampling_kernel(rng: Generator, scale: int) -> Array:
    """Return Lanczos, area, bilinear, or OpenCV's bicubic, which has no antialiasing."""
    profiles = [
        evaluate_lanczos,
        lambda offsets: np.abs(offsets) < 0.5,
        lambda offsets: np.maximum(1 - np.abs(offsets), 0),
        lambda offsets: evaluate_cubic(offsets * scale, a=-0.75),
    ]
    profile = profiles[rng.choice(len(profiles), p=[0.36, 0.36, 0.08, 0.2])]
    return build_sampling_kernel(profile, scale, radius=3)


def _sample_known_kernel(rng: Generator, scale: int) -> Array:
    """Return the sampling kernel of a Gaussian, a disk, camera shake or a resampling filter."""
    selector = rng.random()
    if selector < 0.55:
        kernel = create_gaussian_kernel(scale * sample_log_uniform(rng, 0.2, 1.1))
    elif selector < 0.7:
        disk = create_disk_kernel(scale * rng.uniform(0.4, 1.8))
        kernel = smooth_kernel(disk, rng.uniform(0.2, 1))
    elif selector < 0.9:
        kernel = smooth_kernel(create_shake_kernel(rng, rng.uniform(2, 16)), rng.uniform(0.4, 1.2))
    else:
        kernel = _sample_resampling_kernel(rng, scale)
    return center_sampling_kernel(kernel / kernel.sum(), scale)


def _sample_noise_level(rng: Generator, sigma: float, is_compressed: bool) -> tuple[float, bool]:
    """Return the level that the solver is given for noise of `sigma`, and whether it is known.

    A level that is not known simulates an estimate, which misses the noise that JPEG has smoothed
    and includes the finest texture.
    """
    level = sigma * np.exp(rng.normal(-0.03, 0.1))
    if rng.random() < (0.25 if sigma else 0.05):
        return level, True
    texture = sample_log_uniform(rng, 0.3, 3 if rng.random() < 0.6 else 12) / 255
    return np.hypot(level * (rng.random() if is_compressed else 1), texture), False


def _compress_with_random_offset(
    rng: Generator, pixels: Tensor
) -> tuple[Tensor, tuple[int, int] | None]:
    """Apply JPEG on a block grid that may be shifted, as it is after a crop.

    Returns:
        The pixels, and the grid's (row, column) offset, or None to simulate a failed detection.
    """
    top, left = (rng.integers(16, size=2) * (rng.random() < 0.3)).tolist()
    quality = int(rng.integers(68, 96) if rng.random() < 0.8 else rng.integers(35, 68))
    shifted = pixels.roll((-top, -left), (1, 2))
    compressed = apply_jpeg_compression(shifted, quality, has_full_chroma=rng.random() < 0.2)
    return compressed.roll((top, left), (1, 2)), (top, left) if rng.random() < 0.93 else None


def _simulate_sky(rng: Generator, patch: Tensor) -> Tensor:
    """Return the lowest frequencies of `patch`. The images' own skies contain JPEG blocks."""
    coarse = functional.adaptive_avg_pool2d(patch[None], int(rng.integers(2, 6)))
    return functional.interpolate(coarse, patch.shape[-2:], mode="bicubic")[0].clamp(0, 1)
