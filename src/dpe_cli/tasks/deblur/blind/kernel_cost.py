"""The costs by which candidate kernels for the same regions are compared. Lower is better.

The search's own objective is unsuitable for that, because it favors kernels that are too small.
"""

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.latent_image import compute_gradient_energy
from dpe_cli.tasks.deblur.blind.spectra import (
    compute_laplacian_gain,
    compute_packed_otf,
    compute_power_gain,
    compute_spectrum,
    invert_spectrum,
)

WIENER_SMOOTHNESS_WEIGHT = 1e-3

ENERGY_FLOOR = 0.02
"""A gradient energy below this fraction of the mean counts as flat."""

BANDWIDTH_WEIGHT = 0.1
"""The weight of the kernel's mean log power, which offsets the noise that deblurring amplifies."""

SCENE_SPECTRUM_EXPONENT = 1.2
"""A sharp scene's power falls as the Laplacian's gain to this power."""

NOISE_TO_SCENE_RATIOS = (1e-4, 1e-3, 1e-2)

MAX_LAPLACIAN_GAIN = 3
"""Higher frequencies are ignored, because aliasing and compression distort them."""

SIZE_WEIGHT = 6
"""The cost of one coefficient per pixel."""

_BORDER_FRACTION = 0.04


def compute_sparsity_cost(canvas: Canvas, kernel: Array) -> float:
    """Return the mean log gradient energy after a Wiener filter, relative to the mean energy.

    The true kernel concentrates the gradients at the edges. Others leave blur or add ringing.
    The padding of `canvas` must be extrapolated for `kernel`.
    """
    deconvolved = canvas.deconvolve_wiener(kernel, WIENER_SMOOTHNESS_WEIGHT)
    energies = _crop_interior(canvas, compute_gradient_energy(deconvolved))
    sparsity = np.log(energies / (energies.mean() + 1e-12) + ENERGY_FLOOR).mean()
    power = compute_power_gain(compute_packed_otf(kernel, deconvolved.shape))
    bandwidth = np.log(power + 0.01 * compute_laplacian_gain(power.shape)).mean()
    return float(sparsity + BANDWIDTH_WEIGHT * bandwidth)


def compute_spectral_cost(canvas: Canvas, kernel: Array) -> float:
    """Return the negative log-likelihood of a Gaussian scene blurred by `kernel`, plus noise.

    It has a narrow minimum where the zeros of the kernel's spectrum match those of the image.
    The padding of `canvas` must be extrapolated for `kernel`.
    """
    laplacian = compute_laplacian_gain(canvas.values.shape)
    falloff, is_used = laplacian**SCENE_SPECTRUM_EXPONENT, laplacian < MAX_LAPLACIAN_GAIN
    power = compute_power_gain(compute_packed_otf(kernel, laplacian.shape))
    spectrum = compute_spectrum(canvas.values) * is_used
    costs = []
    for ratio in NOISE_TO_SCENE_RATIOS:
        model = power + ratio * falloff
        whitened = _crop_interior(canvas, invert_spectrum(spectrum * np.sqrt(falloff / model)))
        costs.append(np.log(np.square(whitened).mean() + 1e-12) + np.log(model[is_used]).mean())
    return float(min(costs))


def compute_size_cost(gray: Array, kernel: Array) -> float:
    """Return the cost of the coefficients of a free-form `kernel` that was fitted to `gray`.

    With enough of them, a kernel lowers the other costs by fitting the scene.
    """
    return SIZE_WEIGHT * int(np.count_nonzero(kernel > 0.04 * kernel.max())) / gray.size


def _crop_interior(canvas: Canvas, values: Array) -> Array:
    shorter_side = min(canvas.crop_regions(values).shape[1:])
    return canvas.crop_regions(values, max(round(_BORDER_FRACTION * shorter_side), 2))
