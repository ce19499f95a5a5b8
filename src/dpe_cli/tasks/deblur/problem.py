"""Deblurring as a problem for the solver, on a padded image where the blur is periodic."""

from functools import cached_property
from typing import override

import torch
from torch import Tensor

from dpe_cli.imaging.boundary import compute_padded_size, pad_centered
from dpe_cli.imaging.chunks import compute_max_abs, compute_squared_distance, compute_squared_norm
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.filters import pixel_unshuffle_2x
from dpe_cli.imaging.fourier import compute_otf
from dpe_cli.imaging.image import get_dtype_max, is_opaque
from dpe_cli.imaging.tiles import Box, Tile, to_slices
from dpe_cli.models.base import StagedModel
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.inference import NetworkProposer
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.bright_sources import separate_bright_sources
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.flux import FluxCorrection
from dpe_cli.operators.wiener import MIN_NOISE, compute_noise_to_signal, extrapolate_boundary
from dpe_cli.plugin.problem import PaperSchedule, ProblemVariant, TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Proposal
from dpe_cli.solver.schedule import SolverConfig
from dpe_cli.tasks.deblur.analysis import DeblurAnalysis
from dpe_cli.tasks.deblur.highlights import estimate_unrecorded_pixels

MAX_RADIANCE = 32.0
"""The upper bound of x. Light sources are far brighter than white, as their blur shows."""

SOURCE_ITERATION_COUNT = 20
"""The number of Richardson-Lucy iterations on bright sources."""


class DeblurProblem(TaskProblem):
    """f = ½‖k ∗ x − y‖², starting from the Wiener estimate.

    Args:
        blurred: B×C×H×W, padded, with its unmeasured and saturated pixels estimated.
        otf: The B×1×H×(W/2 + 1) transfer functions.
        measured: The B×1×H×W mask of the pixels that are not padding or transparent.
        noise: The B noise levels, where white is 1.
        frame: The part of x that `extract_image` returns. The default is all of it.
        exposure: The normalization that `extract_image` undoes. The default is the identity.
        sources: The restored bright sources that `extract_image` adds, if `blurred` lacks them.
    """

    def __init__(
        self,
        blurred: Tensor,
        otf: Tensor,
        measured: Tensor,
        noise: Tensor,
        frame: Box | None = None,
        exposure: Exposure | None = None,
        sources: Tensor | None = None,
    ) -> None:
        self._noise, self._measured = noise.clamp_min(MIN_NOISE), measured
        self._frame = frame or Tile.from_shape(blurred.shape[-2:]).core
        self.crop_offset = self._frame[0].start, self._frame[1].start

        self._blur = Blur(otf, (blurred.shape[-2], blurred.shape[-1]))
        fidelity = LeastSquaresFidelity(self._blur, blurred)
        self._measurement = fidelity.measurement
        noise_to_signal = compute_noise_to_signal(blurred, self._noise.view(-1, 1, 1, 1))
        wiener_estimate = self._blur.apply_wiener_filter(self._measurement, noise_to_signal)
        exposure = exposure or Exposure()
        self._correction = FluxCorrection(self._blur, blurred, exposure, sources)
        bounds = exposure.bounds[0], MAX_RADIANCE
        super().__init__(fidelity, wiener_estimate.clamp_(*bounds), bounds)

    @override
    def get_classic_config(self) -> SolverConfig:
        prior = CauchyGradientPrior(weight=self._sigma**2 / 3, sharpness=600)
        eta = prior.weak_convexity
        return SolverConfig(
            prior, mu=0, eta=eta, gradient_tolerance=0.7 / 255 * eta, max_inner_iterations=2000
        )

    @override
    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> NetworkProposer:
        gain = self._noise.rsqrt().view(-1, 1, 1, 1)
        return NetworkProposer(
            model, _DeblurEncoder(self._build_conditioning(), gain, self._measured)
        )

    @override
    def get_paper_schedule(self) -> PaperSchedule:
        level = 255 * self._sigma
        return PaperSchedule(
            noise_levels=(max(20, 4 * level), 4 * level),
            eta=0.0185 * (level / 2.55) ** 0.8,
            sharpness=600,
            stage_count=12,
        )

    @override
    def build_paper_problem(self) -> ProblemVariant:
        return ProblemVariant(self, self.fidelity, self._blur.decode_measurement(self._measurement))

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        """Accept a proposal that, once clipped, explains y nearly as well as x⁰ does."""
        z = proposal.value
        if not compute_max_abs(z) < 4 * MAX_RADIANCE:
            return False
        # By the triangle inequality, a proposal this near x⁰ is within the limit.
        squared_distance = float(compute_squared_distance(z, self.initial_estimate))
        if self.fidelity.lipschitz * squared_distance <= 1.5 * self._noise_allowance:
            return True
        return bool(self._blur.compute_value(self.clip(z), self._measurement) <= self._max_misfit)

    @override
    def extract_image(self, x: Tensor) -> Tensor:
        return self._correction.apply(x)[..., *to_slices(self._frame)]

    @cached_property
    def _sigma(self) -> float:
        """The noise level of a single image. Training never reads it from the device."""
        return float(self._noise)

    @property
    def _noise_allowance(self) -> float:
        return 2 * self.initial_estimate.numel() * max(self._sigma, 0.05) ** 2

    @cached_property
    def _max_misfit(self) -> float:
        """The guard's limit on f. It is loose: with a wrong kernel, `classic` rings even more."""
        misfit = self._blur.compute_value(self.initial_estimate, self._measurement)
        highlights = compute_squared_norm((self.initial_estimate - 1).clamp_min_(0))
        return float(4 * misfit + self._noise_allowance + highlights / 8)

    def _build_conditioning(self) -> Tensor:
        """Encode the noise level, gray or RGB, and two measures of the kernel's bandwidth."""
        power = self._blur.otf_power
        strong, weak = ((power / (power + level)).mean(dim=(1, 2, 3)) for level in (1e-1, 1e-3))
        color = torch.full_like(self._noise, self.initial_estimate.shape[1] / 2 - 1)
        values = [(self._noise / 0.01).log(), color, strong.log() / 2 + 1, 2 * weak - 1]
        return torch.stack(values, dim=1)


class _DeblurEncoder(InputEncoder):
    """Provides ẋ − xᵏ and the unmeasured pixels. `side_input` is the mask of measured pixels."""

    @override
    def build_features(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        return warm_start - previous, pixel_unshuffle_2x(1 - side_input)


def build_tile_problem(analysis: DeblurAnalysis, y: Tensor, tile: Tile) -> DeblurProblem:
    """Pad the 1×C×H×W tile `y`, estimate what the camera did not record, and return its problem."""
    shape, phase = _plan_padding(analysis, y, tile)
    exposure, sources = analysis.exposure, None
    noise = analysis.noise / exposure.scale
    otf = compute_otf(analysis.kernel.to(y.device), shape)
    blurred, measured, (top, left) = pad_centered(exposure.normalize(y[0]), shape, phase)
    frame = range(top, top + y.shape[-2]), range(left, left + y.shape[-1])

    if level := exposure.source_level:
        kernel = analysis.kernel.to(y.device).clamp_min(0)
        blur = Blur.from_kernel(kernel / kernel.sum(), shape)
        background, sources = separate_bright_sources(
            blurred[None], measured[None, None], noise, level, blur, SOURCE_ITERATION_COUNT
        )
        blurred = background[0]
    blurred = extrapolate_boundary(blurred, measured, otf, noise)
    if has_transparency := not is_opaque(pixels := analysis.pixels):
        is_transparent = tile.extract(pixels[..., -1]) < get_dtype_max(pixels.dtype) / 16
        measured[to_slices(frame)].masked_fill_(torch.from_numpy(is_transparent).to(y.device), 0)
    blurred = estimate_unrecorded_pixels(
        blurred, measured, analysis.kernel, otf, noise, has_transparency
    )
    return DeblurProblem(
        blurred[None],
        otf[None, None],
        measured[None, None] > 0,
        y.new_full((1,), noise),
        frame,
        exposure,
        sources,
    )


def _plan_padding(
    analysis: DeblurAnalysis, y: Tensor, tile: Tile
) -> tuple[tuple[int, int], list[int] | None]:
    """Return the `shape` and `phase` of `pad_centered`.

    A tile gets the whole image's phase on the networks' grid, so that overlapping tiles agree.
    """
    image_shape, kernel_shape = analysis.pixels.shape[:2], analysis.kernel.shape
    height, width = map(compute_padded_size, y.shape[-2:], kernel_shape)
    if tile.is_full_image(image_shape):
        return ((y.shape[-2], y.shape[-1]) if analysis.is_periodic else (height, width)), None
    phase = [
        0 if analysis.is_periodic else (compute_padded_size(size, kernel_size) - size) // 2
        for size, kernel_size in zip(image_shape, kernel_shape, strict=True)
    ]
    return (height, width), phase
