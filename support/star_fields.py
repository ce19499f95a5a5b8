"""Simulated star fields, in photon counts, and aperture photometry on them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dpe_cli.imaging.image import Array

STAR_SPACING = 32


class StarField(NamedTuple):
    """H×W float32 `counts`, and the N×2 (row, column) `positions` of the stars."""

    counts: Array
    positions: Array


def simulate_star_field(
    psf: Array, sky: float, flux_range: tuple[float, float], size: int = 128, seed: int = 0
) -> StarField:
    """Blur well-separated stars on a uniform `sky` with `psf`, and add photon noise."""
    rng = np.random.default_rng(seed)
    grid = np.indices((size // STAR_SPACING,) * 2).reshape(2, -1).T
    positions = grid * STAR_SPACING + STAR_SPACING // 2 + rng.integers(-3, 4, grid.shape)
    scene = np.full((size, size), sky, np.float64)
    scene[*positions.T] += rng.permutation(np.geomspace(*flux_range, len(positions)))
    return StarField(rng.poisson(ndimage.convolve(scene, psf)).astype(np.float32), positions)


def select_annuli(image: Array, positions: Array, radii: tuple[float, float]) -> list[Array]:
    """Return the values of H×W `image` whose distance from each position is within `radii`."""
    rows, columns = np.indices(image.shape)
    distances = (np.hypot(rows - row, columns - column) for row, column in positions)
    return [image[(radii[0] <= each) & (each < radii[1])].astype(np.float64) for each in distances]


def measure_fluxes(image: Array, positions: Array, radius: float = 8) -> Array:
    """Return the sum of H×W `image` within `radius` pixels of each position."""
    return np.array([values.sum() for values in select_annuli(image, positions, (0, radius))])
