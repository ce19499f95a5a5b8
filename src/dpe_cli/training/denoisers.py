"""Training of the paper's denoisers: one noise level from scratch, then each from a neighbor."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, override

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.color import LUMA_WEIGHTS
from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.models.base import StagedModel
from dpe_cli.models.denoiser import DenoiserBank, to_denoiser_input
from dpe_cli.training.config import TrainingStrategy
from dpe_cli.training.degradations import sample_white_noise
from dpe_cli.training.losses import compute_masked_mean
from dpe_cli.training.patches import (
    BatchSpec,
    apply_random_dihedral_transform,
    find_images,
    load_images,
    read_color_channels,
    sample_patches,
    validate_image_count,
)

PHASE_LEVELS = (10, 8, 6, 4, 2, 12, 14, 16, 18, 20)
"""The noise level that each phase trains, in units of 1/255."""

INITIALIZATION_LEVELS = {8: 10, 6: 8, 4: 6, 2: 4, 12: 10, 14: 12, 16: 14, 18: 16, 20: 18}
"""For each level but the first, the trained level whose weights initialize it."""

FIRST_PHASE_FRACTION = 0.55
"""The first level's fraction of the steps. The other levels divide the rest equally."""

GRAY_PROBABILITY = 0.6


class DenoisingSample(NamedTuple):
    """Three 4×S×S tensors in the layout of `to_denoiser_input`.

    Attributes:
        ground_truth: The clean patch.
        loss_mask: 1 in the channels that the patch uses.
        noise: Gaussian noise with a standard deviation of 1 in those channels.
    """

    ground_truth: Tensor
    loss_mask: Tensor
    noise: Tensor


class DenoiserTraining(TrainingStrategy[Array, BatchSpec, DenoisingSample]):
    """Trains a `DenoiserBank` with one phase for each noise level.

    It uses no CUDA graph, because each phase trains another network.

    Attributes:
        width: The channel count of a denoiser that is trained from scratch.
    """

    width: ClassVar[int]

    @abstractmethod
    def sample_clean_patches(
        self, rng: Generator, sources: Sequence[Array], spec: BatchSpec
    ) -> list[Tensor]:
        """Return `spec.batch_size` patches, each 1×S×S or 3×S×S in 0..1."""

    @override
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> BatchSpec:
        return BatchSpec(patch_size, batch_size, discard_count=batch_size // 4)

    @override
    def create_samples(
        self, rng: Generator, sources: Sequence[Array], spec: BatchSpec
    ) -> list[DenoisingSample]:
        patches = self.sample_clean_patches(rng, sources, spec)
        return [_create_sample(rng, patch) for patch in patches]

    @override
    def initialize_model(self, pretrained: StagedModel | None, is_same_task: bool) -> StagedModel:
        if pretrained is None:
            return DenoiserBank(self.width)
        return DenoiserBank.require_type(pretrained).train()

    @override
    def split_phases(self, step_count: int) -> list[range]:
        phase_count = len(PHASE_LEVELS)
        if step_count < phase_count:
            raise DpeError(
                Parameter("steps"),
                f" must be at least {phase_count}, one for each noise level, got {step_count}",
            )
        length = max(round(step_count * (1 - FIRST_PHASE_FRACTION) / (phase_count - 1)), 1)
        stops = [step_count - length * remaining for remaining in reversed(range(phase_count))]
        return [range(start, stop) for start, stop in itertools.pairwise([0, *stops])]

    @override
    def start_phase(self, model: StagedModel, phase_index: int) -> None:
        bank, level = DenoiserBank.require_type(model), PHASE_LEVELS[phase_index]
        if level in INITIALIZATION_LEVELS:
            source = bank.get_denoiser(INITIALIZATION_LEVELS[level])
            bank.get_denoiser(level).load_state_dict(source.state_dict())

    @override
    def compute_loss(
        self, model: StagedModel, batch: DenoisingSample, step: int, step_count: int
    ) -> Tensor:
        phases = zip(PHASE_LEVELS, self.split_phases(step_count), strict=True)
        level = next(level for level, phase in phases if step in phase)
        return _compute_mse(DenoiserBank.require_type(model), level, batch).log()

    @override
    def compute_psnr(self, model: StagedModel, batches: Sequence[DenoisingSample]) -> float:
        """Return the mean PSNR, with the batches assigned to the noise levels cyclically."""
        bank = DenoiserBank.require_type(model).eval()
        pairs = zip(itertools.cycle(PHASE_LEVELS), batches, strict=False)
        errors = torch.stack([_compute_mse(bank, level, batch) for level, batch in pairs])
        return float(-10 * errors.log10().mean())


class ImageDenoiserTraining(DenoiserTraining):
    """Trains the denoisers of gray and RGB images, on a directory of sharp images."""

    width = 64
    default_batch_size = 32
    default_patch_size = 35

    @override
    def load_sources(self, directory: Path) -> list[Array]:
        return load_images(directory)

    @override
    def sample_clean_patches(
        self, rng: Generator, sources: Sequence[Array], spec: BatchSpec
    ) -> list[Tensor]:
        return sample_patches(rng, sources, spec)


class TransmissionDenoiserTraining(DenoiserTraining):
    """Trains the denoisers of transmission maps, on depth maps in which white is the farthest."""

    width = 32
    default_batch_size = 8
    default_patch_size = 80

    @override
    def load_sources(self, directory: Path) -> list[Array]:
        """Read the maps in subdirectories named `depth`, or all images if there is none."""
        paths = find_images(directory)
        paths = [path for path in paths if path.parent.name == "depth"] or paths
        validate_image_count(directory, len(paths))
        return [_load_depth_map(path) for path in paths]

    @override
    def sample_clean_patches(
        self, rng: Generator, sources: Sequence[Array], spec: BatchSpec
    ) -> list[Tensor]:
        indices = rng.integers(len(sources), size=spec.batch_size)
        return [_sample_transmission(rng, sources[int(each)], spec.patch_size) for each in indices]


def _create_sample(rng: Generator, patch: Tensor) -> DenoisingSample:
    if len(patch) == 3 and rng.random() < GRAY_PROBABILITY:
        patch = (patch * torch.from_numpy(LUMA_WEIGHTS)[:, None, None]).sum(dim=0, keepdim=True)
    ground_truth = to_denoiser_input(patch[None])[0]
    loss_mask = to_denoiser_input(torch.ones_like(patch)[None], center=0)[0]
    noise = sample_white_noise(rng, ground_truth.shape)
    return DenoisingSample(ground_truth, loss_mask, noise * loss_mask)


def _compute_mse(bank: DenoiserBank, level: int, batch: DenoisingSample) -> Tensor:
    noise = batch.noise * (level / 255)
    predicted_noise = bank.get_denoiser(level)(batch.ground_truth + noise)
    return compute_masked_mean((predicted_noise - noise).square(), batch.loss_mask).mean()


def _load_depth_map(path: Path) -> Array:
    """Return a 240×320 float32 map, normalized by its maximum."""
    depth = convert_dtype(read_color_channels(path)[..., 0], np.float32)
    return cv2.resize(depth / max(depth.max(), 1e-6), (320, 240), interpolation=cv2.INTER_AREA)


def _sample_transmission(rng: Generator, depth_map: Array, size: int) -> Tensor:
    """Return t = exp(−β depth) as 1×`size`×`size`, at about the resolution that the solver uses."""
    side = rng.integers(90, 200)
    top, left = (rng.integers(extent - side) for extent in depth_map.shape)
    depth = depth_map[top : top + side, left : left + side]
    depth = cv2.resize(depth, (size, size), interpolation=cv2.INTER_AREA)
    depth = apply_random_dihedral_transform(rng, depth)
    offset = rng.random() * depth.min()
    return torch.from_numpy(np.exp(-rng.uniform(0.3, 3) * (depth - offset))).float()[None]
