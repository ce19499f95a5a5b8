"""The training configuration of inpainting: patches with random masks of missing pixels."""

from typing import NamedTuple, override

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.imaging.image import Array
from dpe_cli.models.base import Widths
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.tasks.inpaint.atlas import CELL_SIZE
from dpe_cli.tasks.inpaint.problem import InpaintProblem
from dpe_cli.training.config import PatchTrainingConfig
from dpe_cli.training.degradations import render_random_text, sample_log_uniform
from dpe_cli.training.losses import compute_log_local_rms
from dpe_cli.training.patches import BatchSpec


class InpaintSample(NamedTuple):
    """A C×S×S `ground_truth`, and a 1×S×S `loss_mask` with 1 on the missing pixels."""

    ground_truth: Tensor
    loss_mask: Tensor


class InpaintTraining(PatchTrainingConfig[BatchSpec, InpaintSample]):
    """Trains the four stages of `inpaint`, with their kriging layers."""

    @override
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> BatchSpec:
        """Give every other batch more and smaller patches, which lowers the gradient's variance.

        Real masks apply to an image at its native resolution, so most patches are not resampled,
        and they keep the phase of the JPEG block grid.
        """
        if step % 2 == 0:
            patch_size = max(patch_size * 2 // 3 // CELL_SIZE, 4) * CELL_SIZE
            batch_size *= 2
        return BatchSpec(
            patch_size,
            batch_size,
            is_gray=step % 8 == 7,
            unscaled_probability=0.88,
            alignment=CELL_SIZE,
            discard_count=batch_size // 2,
        )

    @override
    def degrade_patch(self, rng: Generator, patch: Tensor, spec: BatchSpec) -> InpaintSample:
        """Sample a mask with at least one missing and one known pixel."""
        size = spec.patch_size
        samplers = [_sample_pixel_mask, _sample_text_mask, _sample_scratch_mask, _sample_hole_mask]
        missing = samplers[rng.choice(len(samplers), p=[0.64, 0.13, 0.11, 0.12])](rng, size)
        if rng.random() < 0.06:
            missing |= samplers[rng.integers(len(samplers))](rng, size)
        missing_index, known_index = rng.choice(size**2, 2, replace=False)
        missing.flat[missing_index], missing.flat[known_index] = True, False
        return InpaintSample(patch, torch.from_numpy(missing).float()[None])

    @override
    def build_problem(self, batch: InpaintSample) -> InpaintProblem:
        return InpaintProblem(batch.ground_truth, known=batch.loss_mask == 0)

    @override
    def create_model(self, widths: Widths) -> UnrolledNetwork:
        return UnrolledNetwork(
            widths=widths, initial_log_etas=(-2.5, -3.5), initial_eta_slope=0, has_kriging=True
        )

    @override
    def compute_image_loss(self, squared_errors: Tensor, loss_mask: Tensor) -> Tensor:
        return compute_log_local_rms(squared_errors, loss_mask)

    @override
    def supports_cuda_graph(self, batch: InpaintSample) -> bool:
        return True


def _sample_pixel_mask(rng: Generator, size: int) -> Array:
    """Return a mask in which each pixel is missing independently."""
    probability = rng.uniform(0.12, 0.86) if rng.random() < 0.88 else rng.uniform(0, 0.95)
    return rng.random((size, size)) < probability


def _sample_text_mask(rng: Generator, size: int) -> Array:
    """Return a mask of text, with or without its antialiased edge."""
    return render_random_text(rng, size, max_font_scale=1.5) > int(rng.choice([0, 127]))


def _sample_scratch_mask(rng: Generator, size: int) -> Array:
    """Return a mask of polylines, defective sensor rows and columns, and dust."""
    mask = np.zeros((size, size), np.uint8)
    for _ in range(rng.integers(2, 7)):
        vertices = rng.uniform(-0.1, 1.1, (rng.integers(2, 4), 2)) * size
        if rng.random() < 0.2:
            vertices[:, rng.integers(2)] = rng.uniform(0, size)
        thickness = int(sample_log_uniform(rng, 1, 12))
        cv2.polylines(mask, [vertices.astype(np.int32)], False, 1, thickness)
    for _ in range(rng.integers(20)):
        center, radius = rng.integers(size, size=2).tolist(), int(sample_log_uniform(rng, 1, 7))
        cv2.circle(mask, center, radius, 1, cv2.FILLED)
    return mask > 0


def _sample_hole_mask(rng: Generator, size: int) -> Array:
    """Return a mask of one to three rectangles and ellipses."""
    mask = np.zeros((size, size), np.uint8)
    for _ in range(rng.integers(1, 4)):
        center, radii = rng.uniform(0.1, 0.9, 2) * size, rng.uniform(0.04, 0.32, 2) * size
        if rng.random() < 0.4:
            corners = np.stack([center - radii, center + radii]).astype(int).tolist()
            cv2.rectangle(mask, corners[0], corners[1], 1, cv2.FILLED)
        else:
            ellipse = center.tolist(), (2 * radii).tolist(), rng.uniform(0, 180)
            cv2.ellipse(mask, ellipse, 1, cv2.FILLED)
    return mask > 0
