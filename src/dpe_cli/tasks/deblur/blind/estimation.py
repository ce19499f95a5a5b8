"""Blind estimation of an image's blur, with the tests that decide whether it is reliable."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dpe_cli.errors import Message, Parameter
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.tasks.deblur.blind.image_evidence import compute_edge_steepness, compute_periodicity
from dpe_cli.tasks.deblur.blind.kernel_evidence import KernelEvidence, measure_kernel_evidence
from dpe_cli.tasks.deblur.blind.kernel_fit import compute_spread, create_delta_kernel
from dpe_cli.tasks.deblur.blind.pyramid import SearchResult, estimate_kernel
from dpe_cli.tasks.deblur.blind.regions import RegionSelector
from dpe_cli.tasks.deblur.kernel_mismatch import MismatchMap, compute_mismatch_map

MIN_IMAGE_SIDE = 64

SHARP_STEEPNESS = 2.35
"""An image with a higher `compute_edge_steepness` is sharp, and is not searched."""

REDUCED_SIDE = 600
"""The shorter side, in pixels, at which a large image's steepness is measured again."""

MAX_PERIODICITY = 0.8
"""The limit on `compute_periodicity`, which is 0.6 for most photos and above 0.9 for a lattice."""

MAX_KERNEL_PEAK = 0.2
"""The search returns a kernel with a higher peak for a sharp image."""

LENS_BLUR_PEAK, LENS_BLUR_SPREAD = 0.08, 2.0
"""A kernel with a higher peak and a lower spread is the residual blur of any lens."""

MIN_TEXTURED_CELL_COUNT = 20

MIN_EDGES_PER_COEFFICIENT = 30

MAX_OVERSHOOT = 0.25
"""The limit on `KernelEvidence.overshoot`, which is under 0.15 for most true kernels."""

BLURRED_STEEPNESS = 1.65
"""Edges up to this steepness are evidence of blur by themselves. Steeper ones need more."""

BASE_EDGE_COUNT = 6000
"""The edge count of a typical image of 256×256 px."""

STEEPNESS_PER_LOG_EDGE_COUNT, STEEPNESS_PER_MISMATCH = 0.3, 2.0

WARNING_MISMATCH_FRACTION, MAX_MISMATCH_FRACTION = 0.02, 0.3
"""The mismatch fractions above which the user is warned, and the kernel is rejected."""

BASE_NOISE, NOISE_PER_MISMATCH = 2 / 255, 40 / 255
"""An estimated kernel's error is treated as noise, which reduces ringing but also sharpness."""

_NO_BLUR_CAUSE = "no blur was found that is common to the whole image"
_FEW_EDGES_CAUSE = "the image has too few edges for blur estimation"


@dataclass(frozen=True)
class BlurEstimate:
    """The result of `estimate_blur`.

    Attributes:
        kernel: The 2-D point spread function. It is a 1×1 delta if `mismatch` is None.
        mismatch: Where `kernel` does not explain the image, or None if the image is to stay
            unchanged.
        warning: A message for the user, or None.
    """

    kernel: Tensor
    mismatch: MismatchMap | None = None
    warning: str | None = None

    @property
    def min_noise(self) -> float:
        """The lower limit on the noise level, for the image divided by its intensity scale."""
        if self.mismatch is None:
            return 0.0
        return BASE_NOISE + NOISE_PER_MISMATCH * self.mismatch.mismatch_fraction

    @property
    def spread(self) -> float:
        """The kernel's standard deviation along its principal axis, in pixels."""
        return compute_spread(self.kernel)


def estimate_blur(
    pixels: Array,
    intensity_scale: float,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> BlurEstimate:
    """Estimate one kernel for the whole image, and find where it does not apply.

    Args:
        pixels: A gray or RGB pixel array. Transparent pixels are ignored.
        intensity_scale: The divisor that gives the image a typical exposure.
        on_progress: Receives the completed fraction of the kernel search, which rises to 1. It is
            not called for an image that is not searched.
    """
    if min(pixels.shape[:2]) < MIN_IMAGE_SIDE:
        return create_unchanged_estimate(
            f"the image is too small for blur estimation (a side is under {MIN_IMAGE_SIDE} px)"
        )
    selector = RegionSelector(pixels, intensity_scale)
    regions = selector.select_regions(1)
    steepness = min(compute_edge_steepness(regions), _compute_reduced_steepness(selector))
    if steepness > SHARP_STEEPNESS:
        return create_unchanged_estimate(_NO_BLUR_CAUSE)
    if compute_periodicity(regions) > MAX_PERIODICITY:
        return create_unchanged_estimate("a periodic pattern prevents blur estimation")

    result = estimate_kernel(selector, on_progress)
    kernel = torch.from_numpy(result.kernel)
    noise = estimate_noise(pixels, kernel) / intensity_scale
    mismatch = compute_mismatch_map(selector.gray, kernel, noise)
    if cause := _find_rejection_cause(result, steepness, mismatch):
        return create_unchanged_estimate(cause)
    if mismatch.mismatch_fraction <= WARNING_MISMATCH_FRACTION:
        return BlurEstimate(kernel, mismatch)
    warning = (
        f"the estimated blur does not fit {mismatch.mismatch_fraction:.0%} of the textured area; "
        "those regions are unchanged, and the rest is restored conservatively"
    )
    return BlurEstimate(kernel, mismatch, warning)


def _compute_reduced_steepness(selector: RegionSelector) -> float:
    """Return the edge steepness of a large image after reduction, or infinity for a small one.

    At full size, the noise can be steeper than the edges of a wide blur.
    """
    scale = REDUCED_SIDE / min(selector.gray.shape)
    return compute_edge_steepness(selector.select_regions(scale)) if scale <= 0.5 else math.inf


def _find_rejection_cause(
    result: SearchResult, steepness: float, mismatch: MismatchMap
) -> str | None:
    """Return why the image does not support the kernel of `result`, or None if it does."""
    if mismatch.textured_cell_count < MIN_TEXTURED_CELL_COUNT:
        return _FEW_EDGES_CAUSE
    kernel = torch.from_numpy(result.kernel)
    peak = float(kernel.max())
    if peak > MAX_KERNEL_PEAK or (
        peak > LENS_BLUR_PEAK and compute_spread(kernel) < LENS_BLUR_SPREAD
    ):
        return _NO_BLUR_CAUSE
    if mismatch.mismatch_fraction > MAX_MISMATCH_FRACTION:
        return "the blur varies too much across the image"
    evidence = measure_kernel_evidence(result.regions.gray, result.level_kernel)
    if not result.is_disk and evidence.edges_per_coefficient < MIN_EDGES_PER_COEFFICIENT:
        return _FEW_EDGES_CAUSE
    if evidence.overshoot > MAX_OVERSHOOT:
        return "the estimated blur would cause ringing"
    return _NO_BLUR_CAUSE if steepness > _compute_max_steepness(evidence, mismatch) else None


def _compute_max_steepness(evidence: KernelEvidence, mismatch: MismatchMap) -> float:
    """Return the highest edge steepness at which a kernel is accepted.

    A mild blur and a sharp image of a soft scene have similar edges. The limit therefore rises
    with the number of edges that determine the kernel and with the cost that it saves, and falls
    with the area that contradicts it.
    """
    return (
        BLURRED_STEEPNESS
        + STEEPNESS_PER_LOG_EDGE_COUNT * math.log(max(evidence.edge_count / BASE_EDGE_COUNT, 1))
        + (1 - evidence.cost_ratio)
        - STEEPNESS_PER_MISMATCH * mismatch.mismatch_fraction
    )


def create_unchanged_estimate(cause: str) -> BlurEstimate:
    """Return a delta kernel, with a warning that starts with `cause`."""
    warning = Message(
        cause, ", so the pixels are unchanged; pass ", Parameter("kernel"), " if the blur is known"
    )
    return BlurEstimate(create_delta_kernel(), None, warning)
