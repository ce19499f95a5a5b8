"""SK-Net and MK-Net: the paper's network, trained to map blurred images directly to sharp ones.

SK-Net is trained on a single kernel, and MK-Net on multiple kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, override

import click
import numpy as np
import torch
from numpy.random import Generator
from scipy import signal
from torch import Tensor

from benchmarks.cases import Peer
from benchmarks.problems import CPU
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.models.base import StagedModel
from dpe_cli.models.denoiser import NOISE_LEVELS, Denoiser, DenoiserBank, to_denoiser_input
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.weights import load_weights
from dpe_cli.training.config import TrainingStrategy
from dpe_cli.training.losses import compute_masked_mean
from dpe_cli.training.patches import BatchSpec, load_images, sample_patches
from dpe_cli.training.trainer import TrainingOptions, train
from support.degradations import sample_shake_kernel

SINGLE_KERNEL = sample_shake_kernel(np.random.default_rng(1), 17)
"""SK-Net's training and test kernel. It is simulated, because no model may train on Levin's."""

TRAINING_KERNELS: dict[str, Array | None] = {"SK-Net": SINGLE_KERNEL, "MK-Net": None}
"""`DirectDeblurTraining.kernel` of each network."""

_NOISE_SIGMA = 0.01

_MARGIN = 16
"""The border of a patch that is cropped after blurring, since zero padding affects it."""


class DirectSample(NamedTuple):
    """Three 4×S×S tensors in the layout of `to_denoiser_input`.

    Attributes:
        ground_truth: The sharp patch.
        loss_mask: 1 in the gray channel.
        residual: The blurred, noisy patch minus the sharp one.
    """

    ground_truth: Tensor
    loss_mask: Tensor
    residual: Tensor


@dataclass(frozen=True)
class DirectDeblurTraining(TrainingStrategy[Array, BatchSpec, DirectSample]):
    """Trains one denoiser of a `DenoiserBank` to predict the blur residual instead of noise.

    Attributes:
        kernel: The kernel of all samples, or None for a random one in each.
    """

    kernel: Array | None

    default_batch_size = 10
    default_patch_size = 64

    @override
    def load_sources(self, directory: Path) -> list[Array]:
        return load_images(directory)

    @override
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> BatchSpec:
        return BatchSpec(patch_size + 2 * _MARGIN, batch_size, is_gray=True)

    @override
    def create_samples(
        self, rng: Generator, sources: Sequence[Array], spec: BatchSpec
    ) -> list[DirectSample]:
        patches = sample_patches(rng, sources, spec)
        return [self._create_sample(rng, patch[0].numpy()) for patch in patches]

    @override
    def initialize_model(self, pretrained: StagedModel | None, is_same_task: bool) -> StagedModel:
        return DenoiserBank()

    @override
    def compute_loss(
        self, model: StagedModel, batch: DirectSample, step: int, step_count: int
    ) -> Tensor:
        return _compute_sample_mse(model, batch).mean().log()

    @override
    def compute_psnr(self, model: StagedModel, batches: Sequence[DirectSample]) -> float:
        errors = torch.cat([_compute_sample_mse(model.eval(), batch) for batch in batches])
        return float(-10 * errors.mean().log10())

    def _create_sample(self, rng: Generator, patch: Array) -> DirectSample:
        kernel = sample_shake_kernel(rng) if self.kernel is None else self.kernel
        noisy = signal.fftconvolve(patch, kernel, "same") + rng.normal(0, _NOISE_SIGMA, patch.shape)
        interior = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        sharp, blurred = to_tensor(patch[interior]), to_tensor(noisy[interior])
        return DirectSample(
            ground_truth=to_denoiser_input(sharp)[0],
            loss_mask=to_denoiser_input(torch.ones_like(sharp), center=0)[0],
            residual=to_denoiser_input(blurred - sharp, center=0)[0],
        )


def train_direct_network(
    name: str, data_directory: Path, output_directory: Path, step_count: int
) -> Peer:
    """Train one of `TRAINING_KERNELS`, resuming any run in `output_directory`, and return it."""
    strategy = DirectDeblurTraining(TRAINING_KERNELS[name])
    options = TrainingOptions(step_count, batch_size=None, patch_size=None, seed=0, save_every=500)
    for progress in train(name, strategy, data_directory, output_directory, options, CPU):
        if progress.psnr is not None:
            click.echo(f"{name}, step {progress.step}: validation {progress.psnr:.2f} dB", err=True)
    network = _get_network(load_weights(ModelDescriptor(name).get_path(output_directory), CPU))
    return lambda case: network.denoise(to_tensor(case.pixels))[0, 0].numpy()


def _get_network(model: StagedModel) -> Denoiser:
    """Return the only denoiser that is trained, which is that of the highest noise level."""
    return DenoiserBank.require_type(model).get_denoiser(NOISE_LEVELS[-1])


def _compute_sample_mse(model: StagedModel, batch: DirectSample) -> Tensor:
    prediction = _get_network(model)(batch.ground_truth + batch.residual)
    return compute_masked_mean((prediction - batch.residual).square(), batch.loss_mask)
