"""Super-resolution as a problem for the solver, on a padded image that is treated as periodic."""

import math
from functools import cached_property
from typing import override

import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.boundary import compute_padded_size, pad_centered, pad_reflected
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import build_sampling_kernel
from dpe_cli.imaging.tiles import Box, Tile, to_slices
from dpe_cli.models.base import StagedModel
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.inference import NetworkProposer
from dpe_cli.operators.bright_sources import separate_bright_sources
from dpe_cli.operators.downsampling import Downsampling
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.flux import FluxCorrection
from dpe_cli.operators.wiener import MIN_NOISE, compute_noise_to_signal, extrapolate_boundary
from dpe_cli.plugin.problem import PaperSchedule, ProblemVariant, TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Proposal
from dpe_cli.solver.schedule import SolverConfig
from dpe_cli.tasks.super_resolution.analysis import JPEG_BLOCK_SIZE, SuperResolutionAnalysis

DETAIL_GAIN = 8.0

MIN_TRAINED_NOISE = 0.5 / 255

SOURCE_ITERATION_COUNT = 6
"""The number of Richardson-Lucy iterations on bright sources."""


class SuperResolutionProblem(TaskProblem):
    """f = s²/2 ‖S H x − y‖², starting from the bicubic enlargement after one Wiener correction.

    Args:
        y: The B×C×h×w normalized and padded low-resolution images.
        scale: s.
        known_operator: S H if the kernel is known, or None to assume bicubic.
        noise: The B noise levels, where white is 1.
        artifact_map: B×1×h×w, from `build_artifact_map`.
        frame: The part of x that `extract_image` returns. The default is all of it.
        exposure: The normalization that `extract_image` undoes. The default is the identity.
        sources: The restored bright sources that `extract_image` adds, if `y` lacks them.
    """

    def __init__(
        self,
        y: Tensor,
        scale: int,
        known_operator: Downsampling | None,
        noise: Tensor,
        artifact_map: Tensor,
        frame: Box | None = None,
        exposure: Exposure | None = None,
        sources: Tensor | None = None,
    ) -> None:
        self._side_input = torch.cat([y, artifact_map], dim=1)
        self._y = y = self._side_input[:, :-1]
        self._scale, self._known_operator, self._noise = scale, known_operator, noise
        self._frame = frame or Tile.from_shape(y.shape[-2:]).scale(scale).core
        exposure = exposure or Exposure()
        self.crop_offset = self._frame[0].start, self._frame[1].start

        self._bicubic = Downsampling.create_bicubic(scale, y.device)
        fidelity = LeastSquaresFidelity(known_operator or self._bicubic, y)
        noise_to_signal = compute_noise_to_signal(y, noise.clamp_min(MIN_NOISE).view(-1, 1, 1, 1))
        estimate = fidelity.apply_proximal_step(self._bicubic.upsample(y), noise_to_signal)
        self._max_value = exposure.bounds[1]
        self._correction = FluxCorrection(fidelity.operator, y, exposure, sources)
        super().__init__(fidelity, estimate.clamp_(*exposure.bounds), exposure.bounds)

    @override
    def get_classic_config(self) -> SolverConfig:
        prior = CauchyGradientPrior(weight=2 * self._sigma**2 + 4e-4, sharpness=50)
        eta = prior.weak_convexity
        return SolverConfig(
            prior, mu=0, eta=eta, gradient_tolerance=eta / 255, max_inner_iterations=2000
        )

    @override
    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> NetworkProposer:
        encoder = _SuperResolutionEncoder(
            self._build_conditioning(),
            self._y.new_full((1, 1, 1, 1), DETAIL_GAIN),
            self._side_input,
            self._scale,
        )
        return NetworkProposer(model, encoder)

    @override
    def get_paper_schedule(self) -> PaperSchedule:
        level = 255 * self._sigma
        last_level = max(2 * level, 1.5 * self._scale)
        return PaperSchedule(
            noise_levels=(max(20, last_level), last_level),
            eta=min(0.02 * level**4, 1),
            sharpness=100,
            stage_count=24,
            is_luminance_only=True,
        )

    @override
    def build_paper_problem(self) -> ProblemVariant:
        return ProblemVariant(self, self.fidelity, self._bicubic.upsample(self._y))

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        return self.is_near_initial_estimate(
            proposal.value, 4 * self._max_value, self._max_squared_distance
        )

    @override
    def extract_image(self, x: Tensor) -> Tensor:
        return self._correction.apply(x)[..., *to_slices(self._frame)]

    @cached_property
    def _sigma(self) -> float:
        """The noise level of a single image. Training never reads it from the device."""
        return max(float(self._noise), MIN_NOISE)

    @cached_property
    def _max_squared_distance(self) -> float:
        variance = float(self._y.var()) / 2 + 4 * max(self._sigma, 0.05) ** 2
        return self.initial_estimate.numel() * variance

    def _build_conditioning(self) -> Tensor:
        """Encode the noise level, the scale, whether the kernel is known, and its bandwidth."""
        bandwidth, is_kernel_known = 0.0, self._known_operator is not None
        if self._known_operator:
            spectrum = self._known_operator.get_gram_spectrum(self._y)
            bandwidth = float((spectrum / (spectrum + 0.1)).mean().log()) + 0.2
        shared = self._scale - 3, is_kernel_known, bandwidth
        log_noise = (self._noise.clamp_min(MIN_TRAINED_NOISE) / 0.01).log()
        return torch.stack([log_noise, *(torch.full_like(log_noise, each) for each in shared)], 1)


class _SuperResolutionEncoder(InputEncoder):
    """Provides ẋ − xᵏ, the artifact map, and the detail of y, where artifacts are clearest.

    `side_input` is y with the artifact map as its last channel.
    """

    @override
    def build_features(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        y, artifact_map = side_input[:, :-1], side_input[:, -1:]
        detail = (y - apply_box_filter(y)).mul_(DETAIL_GAIN).expand(-1, 3, -1, -1)
        return warm_start - previous, torch.cat([detail, artifact_map], dim=1)


def build_artifact_map(
    like: Tensor, jpeg_grid_offset: tuple[int, int] | None, is_noise_known: bool
) -> Tensor:
    """Return a 1×h×w channel with a ramp across each JPEG block, plus ½ if the noise is known."""
    if jpeg_grid_offset is None:
        return like.new_full((1, *like.shape[-2:]), is_noise_known / 2)
    rows, columns = (
        (torch.arange(size, device=like.device) - offset) % JPEG_BLOCK_SIZE / (JPEG_BLOCK_SIZE - 1)
        - 0.5
        for size, offset in zip(like.shape[-2:], jpeg_grid_offset, strict=True)
    )
    return (rows[:, None] + columns)[None] + is_noise_known / 2


def build_tile_problem(analysis: SuperResolutionAnalysis, y: Tensor) -> SuperResolutionProblem:
    """Normalize and pad the 1×C×h×w tile `y`, and return its problem."""
    (height, width), scale, kernel = y.shape[-2:], analysis.scale, analysis.kernel
    exposure = analysis.exposure
    noise, y = analysis.noise / exposure.scale, exposure.normalize(y)
    if kernel is None:
        # Resizers reflect the border too. A margin of one block keeps the JPEG grid's phase.
        operator, top, left = None, JPEG_BLOCK_SIZE, JPEG_BLOCK_SIZE
        y = pad_reflected(y, JPEG_BLOCK_SIZE)
        measured = torch.ones_like(y[0, 0])
    else:
        operator = Downsampling.from_kernel(kernel, scale, y)
        padded_height, padded_width = (
            compute_padded_size(size, math.ceil(kernel_size / scale))
            for size, kernel_size in zip((height, width), kernel.shape, strict=True)
        )
        padded, measured, (top, left) = pad_centered(y[0], (padded_height, padded_width))
        y = padded[None]
    sources = None
    if level := exposure.source_level:
        sensor = _create_nonnegative_operator(kernel, scale, y)
        y, sources = separate_bright_sources(
            y, measured[None, None], noise, level, sensor, SOURCE_ITERATION_COUNT
        )
    if operator:
        otf = operator.get_gram_spectrum(y).sqrt().to(torch.complex64)
        y = extrapolate_boundary(y[0], measured, otf, noise)[None]
    if grid_offset := analysis.jpeg_grid_offset:
        grid_offset = grid_offset[0] + top, grid_offset[1] + left
    return SuperResolutionProblem(
        y,
        scale,
        operator,
        y.new_full((1,), noise),
        build_artifact_map(y, grid_offset, analysis.is_noise_known)[None],
        (range(top * scale, (top + height) * scale), range(left * scale, (left + width) * scale)),
        exposure,
        sources,
    )


def _create_nonnegative_operator(kernel: Array | None, scale: int, like: Tensor) -> Downsampling:
    """Return downsampling by `kernel` without its negative lobes, or by a Gaussian for bicubic."""
    if kernel is None:
        kernel = build_sampling_kernel(lambda offsets: np.exp(-0.5 * (offsets / 0.5) ** 2), scale)
    return Downsampling.from_kernel(kernel.clip(min=0), scale, like)
