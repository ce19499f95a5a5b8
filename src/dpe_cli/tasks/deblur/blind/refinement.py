"""The refinement of a kernel at one scale, alternating the image step and the kernel step."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.kernel_fit import FitSettings, fit_kernel
from dpe_cli.tasks.deblur.blind.kernel_geometry import prune_kernel
from dpe_cli.tasks.deblur.blind.latent_image import compute_gradient_energy, estimate_latent_image
from dpe_cli.tasks.deblur.blind.regions import Regions
from dpe_cli.tasks.deblur.blind.spectra import (
    compute_gradients,
    compute_laplacian_gain,
    compute_packed_otf,
    compute_spectrum,
    convolve_spectra,
)

MIN_EDGE_ENERGY = 0.3
"""The kernel step uses the latent gradients whose energy exceeds this multiple of λ."""

MIN_UNSATURATED_FRACTION = 0.15

MIN_MARGIN = 3
"""The zero border into which a kernel may always grow in one step, in pixels."""


class RefinementSettings(NamedTuple):
    """The settings of `refine_kernel`.

    Attributes:
        fit: The settings of the kernel step.
        max_penalty_weight: The argument of `estimate_latent_image`.
        growth: The border into which the kernel may grow in one step, over its radius.
        momentum: The fraction of each update that is added again.
        relative_threshold: An argument of `prune_kernel`.
        keeps_ridges: An argument of `prune_kernel`.
        edge_sigma: The Gaussian blur of the latent edges in the kernel step, in pixels.
    """

    fit: FitSettings
    max_penalty_weight: float
    growth: float
    momentum: float
    relative_threshold: float
    keeps_ridges: bool = False
    edge_sigma: float = 0.0


COARSE_SETTINGS = RefinementSettings(FitSettings(0.15, 0.01, 0.02, 15), 5, 0.6, 0.6, 0.04)
"""For finding a kernel's path."""

EXTENSION_SETTINGS = RefinementSettings(FitSettings(0.1, 0.01, 0, 15), 5, 0.4, 0.6, 0.08, True)
"""For following a known path into its faint parts."""

FINE_SETTINGS = RefinementSettings(FitSettings(0.04, 0.01, 0, 20), 20, 0.1, 0.5, 0.04)
"""For the weights along a known path."""

FINAL_SETTINGS = RefinementSettings(FitSettings(0.02, 0, 0, 60), 20, 0, 0, 0.02, edge_sigma=0.8)
"""For the last step. Latent edges are ideal steps, which no sharp photo has. Without `edge_sigma`,
the kernel would include the blur of a focused lens, and the result would be oversharpened."""


def refine_kernel(
    regions: Regions,
    kernel: Array,
    sparsity_weights: Iterable[float],
    max_radius: int,
    settings: RefinementSettings,
    is_print: bool = False,
) -> Array:
    """Run both steps for each λ of `sparsity_weights`, and return the pruned kernel.

    The kernel does not grow beyond `max_radius` pixels from its center. `is_print` is the
    argument of `estimate_latent_image`.
    """
    canvas = Canvas(regions.gray, max(kernel.shape) + 16)
    shape = canvas.values.shape
    valid_mask = np.zeros(shape, bool)
    canvas.crop_regions(valid_mask, 1)[...] = _compute_valid_mask(regions, kernel)[:, 1:-1, 1:-1]
    edge_gain = np.exp(-0.5 * settings.edge_sigma**2 * compute_laplacian_gain(shape))
    for weight in sparsity_weights:
        kernel = _add_margin(kernel, settings.growth, max_radius)
        otf = compute_packed_otf(kernel, shape)
        x = estimate_latent_image(canvas.values, otf, weight, settings.max_penalty_weight, is_print)
        canvas.replace_padding(convolve_spectra(compute_spectrum(x), otf))
        edge_mask = valid_mask & (compute_gradient_energy(x) > MIN_EDGE_ENERGY * weight)
        latent_spectra, observed_spectra = [], []
        for latent, observed in zip(*map(compute_gradients, (x, canvas.values)), strict=True):
            latent_spectra.append(compute_spectrum(latent * edge_mask) * edge_gain)
            # The excluded edges are subtracted from the observation, blurred by the current kernel.
            excluded = convolve_spectra(compute_spectrum(latent * ~valid_mask), otf)
            observed_spectra.append(compute_spectrum(observed) - excluded)
        fitted = fit_kernel(latent_spectra, observed_spectra, kernel, settings.fit)
        if fitted.any():
            fitted = fitted / fitted.sum()
            kernel = np.maximum(fitted + settings.momentum * (fitted - kernel), 0)
        kernel = prune_kernel(kernel, settings.relative_threshold, settings.keeps_ridges)
    return kernel


def _add_margin(kernel: Array, growth: float, max_radius: int) -> Array:
    radii = [size // 2 for size in kernel.shape]
    margins = [min(int(growth * radius) + MIN_MARGIN, max_radius - radius) for radius in radii]
    return np.pad(kernel, [(max(margin, 0),) * 2 for margin in margins])


def _compute_valid_mask(regions: Regions, kernel: Array) -> Array:
    """Return the N×H×W mask of the pixels whose blur reaches no transparent or saturated pixel.

    Saturated pixels are ignored if less than `MIN_UNSATURATED_FRACTION` would remain otherwise.
    """
    footprint = np.ones([side + 2 for side in kernel.shape], np.uint8)
    valid_mask = ~_dilate_masks(regions.transparent_mask | regions.saturated_mask, footprint)
    if valid_mask.mean() <= MIN_UNSATURATED_FRACTION:
        return ~_dilate_masks(regions.transparent_mask, footprint)
    return valid_mask


def _dilate_masks(masks: Array, footprint: Array) -> Array:
    return np.stack([cv2.dilate(mask.view(np.uint8), footprint) > 0 for mask in masks])
