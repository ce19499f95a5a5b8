"""The search for the radius of a disk, which is the kernel of a lens that is out of focus.

A wide disk has too many coefficients for the free-form search, but only one parameter.
"""

from typing import NamedTuple

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import create_disk_kernel
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.kernel_cost import compute_sparsity_cost, compute_spectral_cost

MIN_RADIUS, MAX_RADIUS = 2.2, 7.5
"""The radii that are tried at one scale, in its pixels."""

RADIUS_RATIO = 1.07
"""The ratio of successive radii."""

SPECTRAL_WEIGHT = 0.5

_PADDING_SMOOTHNESS_WEIGHTS = (0.3, 0.1, 0.03)


class Disk(NamedTuple):
    """A disk's `radius` in pixels, and the `cost` of `compute_defocus_cost`."""

    radius: float
    cost: float


def find_disk(gray: Array) -> Disk | None:
    """Return the best disk for the N×H×W regions `gray`, or None if the cost has no minimum.

    Only minima between `MIN_RADIUS` and `MAX_RADIUS` count, as another scale has the others.
    """

    def evaluate_radius(radius: float) -> Disk:
        return Disk(float(radius), compute_defocus_cost(gray, create_disk_kernel(radius)))

    radii = np.exp(np.arange(*np.log([MIN_RADIUS, MAX_RADIUS, RADIUS_RATIO])))
    index = int(np.argmin([evaluate_radius(radius).cost for radius in radii]))
    if index in (0, len(radii) - 1):
        return None
    finer_radii = radii[index] * RADIUS_RATIO ** np.linspace(-0.5, 0.5, 5)
    return min(map(evaluate_radius, finer_radii), key=lambda disk: disk.cost)


def compute_defocus_cost(gray: Array, kernel: Array) -> float:
    """Return the weighted sum of both costs of `kernel` for the N×H×W regions `gray`."""
    canvas = Canvas(gray, max(max(kernel.shape), round(2 * MAX_RADIUS)) + 8)
    canvas.extrapolate_padding(kernel, _PADDING_SMOOTHNESS_WEIGHTS)
    spectral_cost = compute_spectral_cost(canvas, kernel)
    return compute_sparsity_cost(canvas, kernel) + SPECTRAL_WEIGHT * spectral_cost
