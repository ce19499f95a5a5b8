"""The image step: a latent image with few, sharp edges that explains the blurred one.

It minimizes ‖k ∗ x − y‖² + λ‖∇x‖₀ by half-quadratic splitting (Xu, Zheng and Jia, CVPR 2013). A
faithful restoration would not serve, because it explains y best under the delta kernel.
"""

import math

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.spectra import (
    apply_gradient_adjoint,
    compute_gradients,
    compute_laplacian_gain,
    compute_power_gain,
    compute_spectrum,
    correlate_spectra,
    invert_spectrum,
)

INK_SPARSITY_RATIO = 4
"""The weight of ‖x‖₀ for print, over λ."""

_PENALTY_GROWTH = 3


def estimate_latent_image(
    y: Array, otf: Array, sparsity_weight: float, max_penalty_weight: float, is_print: bool = False
) -> Array:
    """Return x for the periodic image `y`.

    Args:
        y: The 2-D blurred image.
        otf: The kernel's packed spectrum.
        sparsity_weight: λ.
        max_penalty_weight: The limit on the weight that couples ∇x to its sparse auxiliary
            variable. A higher limit gives flatter areas between the edges.
        is_print: Whether x is also sparse itself, and at most 0, as after `subtract_paper`. The
            term follows Pan, Hu, Su and Yang (CVPR 2014).
    """
    data_spectrum = correlate_spectra(compute_spectrum(y), otf)
    otf_power, laplacian = compute_power_gain(otf), compute_laplacian_gain(y.shape)
    penalty_gain = laplacian + 1 if is_print else laplacian
    x, penalty_weight = y, 2 * sparsity_weight
    while penalty_weight < max_penalty_weight:
        horizontal, vertical = compute_gradients(x)
        is_edge = horizontal**2 + vertical**2 > sparsity_weight / penalty_weight
        adjoint = apply_gradient_adjoint(horizontal * is_edge, vertical * is_edge)
        if is_print:
            adjoint += x * (x < -math.sqrt(INK_SPARSITY_RATIO * sparsity_weight / penalty_weight))
        spectrum = data_spectrum + penalty_weight * compute_spectrum(adjoint)
        x = invert_spectrum(spectrum / (otf_power + penalty_weight * penalty_gain))
        penalty_weight *= _PENALTY_GROWTH
    return x


def compute_gradient_energy(x: Array) -> Array:
    """Return ‖∇x‖² at each pixel."""
    horizontal, vertical = compute_gradients(x)
    return np.asarray(horizontal**2 + vertical**2)
