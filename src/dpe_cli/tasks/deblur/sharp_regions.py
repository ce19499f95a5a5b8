"""Detection of the regions that contradict a given kernel.

Energy in the stopband only makes a region a candidate, because a correct kernel leaves such energy
at clipped lights, stars and stripes. A fit to a few of its windows then decides.
"""

import math

import cv2
import numpy as np
from torch import Tensor

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_visible_mask
from dpe_cli.tasks.deblur.band_energy import (
    CELL_SIZE,
    MIN_CONTRAST,
    BandEnergies,
    convert_to_gray,
    measure_band_energies,
)
from dpe_cli.tasks.deblur.kernel_mismatch import KeptRegions, feather_cells
from dpe_cli.tasks.deblur.scene_fit import select_window
from dpe_cli.tasks.deblur.window_evidence import Evidence, NoiseModel, WindowTester

CANDIDATE_SHARPNESS, SEED_SHARPNESS = 0.25, 0.45
"""A candidate is a connected region above the first sharpness, with a cell above the second."""

MAX_BLURRED_EXCESS = 0.03
"""A blurred cell's unexplained stopband energy is below this fraction of its passband energy."""

MAX_TRUSTED_NOISE = 0.02
"""A higher noise estimate needs confirmation, because it may come from sharp texture."""

MIN_WINDOW_BUDGET, MAX_FITTED_FRACTION = 12, 0.03
"""The fits of an image are limited to this number of windows, or to this fraction of its area."""

WINDOWS_PER_CANDIDATE = (3, 8)
"""The range of the number of windows that a candidate may use, which grows with its area."""

WIDESPREAD_FRACTION = 0.25
"""Weak evidence is conclusive if its candidates cover this fraction of the image."""

MIN_BLURRED_CELL_COUNT = 16
"""Smaller blurred regions occur by chance, at the soft edges of a sharp scene."""


def find_sharp_regions(
    pixels: Array, kernel: Tensor, noise: float, exposure: Exposure
) -> KeptRegions | None:
    """Return the regions that `kernel` cannot have blurred, or None if there are none.

    Args:
        pixels: A gray or RGB pixel array. Transparent pixels are ignored.
        kernel: The 2-D point spread function.
        noise: The result of `estimate_noise`.
        exposure: The normalization of the image.
    """
    if min(pixels.shape[:2]) < 2 * CELL_SIZE:
        return None
    scale = exposure.scale
    bands = measure_band_energies(pixels, scale, kernel, smoothing=1)
    variance = _limit_noise(pixels, noise / scale, scale) ** 2
    local_variance = bands.diagonal.energy / bands.diagonal.noise_gain
    opaque_mask = _find_opaque_cells(pixels, local_variance.shape)
    # Sharp texture raises the noise estimate, and a seed that is only noise fails its fit.
    seed_sharpness = bands.compute_sharpness(np.maximum(local_variance, variance / 2))
    if not (seed_mask := (seed_sharpness > SEED_SHARPNESS) & opaque_mask).any():
        return None
    priorities = seed_mask * seed_sharpness.clip(0, 1) ** 2 * bands.stopband.energy
    cell_variance = np.maximum(local_variance, variance)
    candidate_mask = seed_mask | (bands.compute_sharpness(cell_variance) > CANDIDATE_SHARPNESS)
    tester = WindowTester(pixels, exposure, kernel, NoiseModel(variance, local_variance))
    sharp_mask = _confirm_candidates(candidate_mask & opaque_mask, priorities, tester)
    if not sharp_mask.any():
        return None
    blurred_mask = _find_blurred_cells(bands, cell_variance)
    kept_mask = _assign_undecided_cells(sharp_mask, blurred_mask & opaque_mask & ~sharp_mask)
    weights = feather_cells(kept_mask.astype(np.float32), radius=1, sigma=0.7)
    return KeptRegions(weights, pixels.shape[:2])


def _limit_noise(pixels: Array, noise: float, scale: float) -> float:
    """Return `noise`, lowered if many pixels differ less from their neighbors than it implies."""
    if noise <= MAX_TRUSTED_NOISE:
        return noise
    rows = convert_to_gray(pixels[:: len(pixels) // 100 + 1], scale)
    # The lower quartile of |a − b| for independent Gaussian samples is 0.45 σ.
    limit = float(np.quantile(np.abs(rows[:, 3:] - rows[:, :-3]), 0.25)) / 0.45
    return min(noise, max(limit, MAX_TRUSTED_NOISE))


def _find_opaque_cells(pixels: Array, grid_shape: tuple[int, ...]) -> Array:
    """Return the mask of the cells whose energies no transparent pixel affects much."""
    if (visible_mask := get_visible_mask(pixels)) is None:
        return np.ones(grid_shape, bool)
    for axis, size in enumerate(pixels.shape[:2]):
        visible_mask = np.logical_and.reduceat(visible_mask, np.arange(0, size, CELL_SIZE), axis)
    return np.asarray(cv2.erode(visible_mask.astype(np.uint8), np.ones((5, 5))) > 0)


def _confirm_candidates(candidate_mask: Array, priorities: Array, tester: WindowTester) -> Array:
    """Return the cells of the candidates that contradict the kernel.

    The cells with positive `priorities` are tested in descending order, which modifies that array.
    Weak evidence suffices if another candidate's is conclusive.
    """
    labels = _label_components(cv2.dilate(candidate_mask.astype(np.uint8), np.ones((3, 3))))
    label_count = labels.max() + 1
    budget = max(MIN_WINDOW_BUDGET, MAX_FITTED_FRACTION * labels.size / tester.cell_count**2)
    areas = np.bincount(labels[candidate_mask], minlength=label_count)
    window_limits = (areas // tester.cell_count**2).clip(*WINDOWS_PER_CANDIDATE)
    window_counts, evidence = np.zeros((2, label_count), int)
    seeds = np.flatnonzero(priorities)
    for index in seeds[np.argsort(-priorities.flat[seeds])].tolist():
        cell = divmod(index, labels.shape[1])
        label = labels[cell]
        is_exhausted = window_counts[label] == window_limits[label]
        if is_exhausted or evidence[label] == Evidence.CONCLUSIVE or not priorities[cell]:
            continue
        evidence[label] = max(evidence[label], tester.measure_evidence(cell))
        window_counts[label] += 1
        window = select_window(cell, tester.cell_count, labels.shape)
        priorities[window] *= labels[window] != label
        if window_counts.sum() >= budget:
            break
    is_supported = evidence >= Evidence.WEAK
    is_widespread = areas[is_supported].sum() > WIDESPREAD_FRACTION * labels.size
    is_conclusive = is_widespread or evidence.max() == Evidence.CONCLUSIVE
    return np.asarray(is_supported[labels] & candidate_mask & is_conclusive)


def _find_blurred_cells(bands: BandEnergies, noise_variance: Array) -> Array:
    """Return the cells with edges that, if sharp, would clearly show in the stopband."""
    stopband, passband = bands.stopband, bands.passband
    noise_energy = noise_variance * stopband.noise_gain
    blurred_ratio = stopband.blur_gain / passband.blur_gain
    excess = stopband.energy - noise_energy - blurred_ratio * passband.energy
    has_edges = passband.energy > 6 * noise_energy + (MIN_CONTRAST / 2) ** 2
    is_blurred = has_edges & (excess < MAX_BLURRED_EXCESS * passband.energy)
    opened = cv2.morphologyEx(is_blurred.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    labels = _label_components(opened)
    is_large = np.bincount(labels.ravel())[labels] >= MIN_BLURRED_CELL_COUNT
    return np.asarray((opened > 0) & is_large)


def _label_components(mask: Array) -> Array:
    """Number the connected regions of a uint8 `mask` from 1. The background is 0."""
    return np.asarray(cv2.connectedComponents(mask)[1])


def _assign_undecided_cells(sharp_mask: Array, blurred_mask: Array) -> Array:
    """Extend `sharp_mask` by the cells that are nearer to it, with a bias to the larger mask.

    The limits keep one small sharp region from extending over a whole image without edges.
    """
    sharp_distance, blurred_distance = (
        cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5)
        for mask in (sharp_mask, blurred_mask)
    )
    bias = max(math.sqrt(max(blurred_mask.mean(), 0.02) / sharp_mask.mean()), 0.5)
    max_distance = math.sqrt(sharp_mask.size) / 2
    return np.asarray(bias * sharp_distance < np.minimum(blurred_distance, max_distance))
