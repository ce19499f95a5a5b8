"""Measurements of how well an image supports the kernel that was estimated from it."""

from typing import NamedTuple

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import create_gaussian_kernel
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.latent_image import compute_gradient_energy, estimate_latent_image
from dpe_cli.tasks.deblur.blind.spectra import (
    compute_packed_otf,
    compute_spectrum,
    convolve_spectra,
    invert_spectrum,
)

WIENER_SMOOTHNESS_WEIGHT = 0.02

RANGE_PERCENTILES = (0.5, 99.5)

EDGE_SPARSITY_WEIGHT, COST_SPARSITY_WEIGHT = 2e-3, 5e-3
"""λ for counting edges, and for comparing costs, where fine texture would favor the delta."""

LENS_SIGMA = 0.9
"""The Gaussian blur that a focused lens may leave, in pixels."""

_MAX_PENALTY_WEIGHT = 50.0


class KernelEvidence(NamedTuple):
    """The result of `measure_kernel_evidence`.

    Attributes:
        edge_count: The effective number of edge pixels in the latent image, (Σ|∇x|)² / Σ|∇x|².
        edges_per_coefficient: `edge_count` over the kernel's effective size, 1 / Σk². With few
            measurements for each unknown, a kernel fits the shapes in the scene.
        overshoot: The extension of the value range by deconvolution, as a fraction of that range,
            at the end where it is smaller. A true kernel extends at most one end much, as for
            print or stars. A false one rings in both directions.
        cost_ratio: The search's objective with the kernel over that of the better hypothesis of
            a sharp image: no blur, or `LENS_SIGMA`. It is about 1 for a blurred texture, lower for
            blurred steps, and higher for sharp ones.
    """

    edge_count: float
    edges_per_coefficient: float
    overshoot: float
    cost_ratio: float


def measure_kernel_evidence(gray: Array, kernel: Array) -> KernelEvidence:
    """Deconvolve the N×H×W regions `gray` with the 2-D `kernel`, and assess the result."""
    canvas, border = Canvas(gray, max(kernel.shape) + 16), max(kernel.shape) // 4 + 2
    canvas.extrapolate_padding(kernel)
    deconvolved = canvas.deconvolve_wiener(kernel, WIENER_SMOOTHNESS_WEIGHT)
    low, high = np.percentile(gray, RANGE_PERCENTILES)
    new_low, new_high = np.percentile(canvas.crop_regions(deconvolved, border), RANGE_PERCENTILES)
    overshoot = min(low - new_low, new_high - high) / max(high - low, 1e-6)

    otf = compute_packed_otf(kernel, canvas.values.shape)
    x = estimate_latent_image(canvas.values, otf, EDGE_SPARSITY_WEIGHT, _MAX_PENALTY_WEIGHT)
    energies = canvas.crop_regions(compute_gradient_energy(x), 1)
    edge_count = float(np.sqrt(energies).sum() ** 2 / max(energies.sum(), 1e-12))

    cost, *sharp_costs = (
        _compute_cost(gray, each, border)
        for each in (kernel, np.ones((1, 1)), create_gaussian_kernel(LENS_SIGMA))
    )
    return KernelEvidence(
        edge_count,
        edge_count * float(np.square(kernel).sum()),
        float(overshoot),
        cost / max(min(sharp_costs), 1e-12),
    )


def _compute_cost(gray: Array, kernel: Array, border: int) -> float:
    """Return the objective of `estimate_latent_image` at its result, without `border` pixels."""
    canvas = Canvas(gray, max(kernel.shape) + 16)
    otf = compute_packed_otf(kernel, canvas.values.shape)
    x = estimate_latent_image(canvas.values, otf, COST_SPARSITY_WEIGHT, _MAX_PENALTY_WEIGHT)
    edge_costs = np.minimum(_MAX_PENALTY_WEIGHT * compute_gradient_energy(x), COST_SPARSITY_WEIGHT)
    residual = invert_spectrum(convolve_spectra(compute_spectrum(x), otf)) - canvas.values
    return float(canvas.crop_regions(residual**2 + edge_costs, border).sum())
