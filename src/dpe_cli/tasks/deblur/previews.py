"""Previews of the local pass on small windows, which find the reduction at which it does most.

The model minimizes the squared error, so the energy of its correction estimates the error that it
removes. Of two reductions, the one with the larger correction is therefore the better one.
"""

from typing import NamedTuple

import cv2
import numpy as np

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_visible_mask
from dpe_cli.imaging.interpolation import to_filled_tensor
from dpe_cli.imaging.tiles import Box, to_slices
from dpe_cli.models.base import StagedModel
from dpe_cli.plugin.unrolling import run_stages
from dpe_cli.tasks.blind_model.problem import LocalBlurProblem
from dpe_cli.tasks.deblur.local_blur import reduce_pixels
from dpe_cli.tasks.unit_range import UnitRangeImage

WINDOW_SIDE = 256
"""The largest side of a window after the first, in reduced pixels."""

MIN_REDUCED_SIDE = 64
"""The first preview shows the whole image, reduced to between this and twice this shorter side."""

COARSE_ENERGY_RATIO = 1.2
"""A reduction needs this multiple of the next finer one's energy. Its own energy chose the window
on which both are compared, which favors it."""

MIN_CORRECTION = 1 / 255
"""An RMS correction below this, where white is 1, is the model's response to a sharp image."""

CELL_SIDE = 64
"""The side of the squares over which sharpening is measured, in reduced pixels."""

GRADIENT_ENERGY_FLOOR = (3 / 255) ** 2
"""Added to a square's mean squared gradient, so that changes to a flat one count for little."""


class Preview(NamedTuple):
    """The effect of the local pass on one window.

    Attributes:
        box: The window, in the pixels of the full-size image.
        reduction: The factor by which it was reduced.
        energy: The mean squared correction of each reduced pixel, where white is 1.
        sharpening: The largest factor by which the mean squared gradient of a square rises.
    """

    box: Box
    reduction: int
    energy: Array
    sharpening: float


def get_coarsest_reduction(shape: tuple[int, ...]) -> int:
    """Return the largest power of 2 that leaves `MIN_REDUCED_SIDE` of an image's shorter side."""
    return 1 << (min(shape[:2]) // MIN_REDUCED_SIDE).bit_length() - 1


def compute_previews(
    pixels: Array, exposure: Exposure, model: StagedModel, max_reduction: int
) -> list[Preview]:
    """Halve the reduction around the largest correction, until the correction decreases.

    Args:
        pixels: A pixel array with both sides of at least `MIN_REDUCED_SIDE`.
        exposure: Its normalization.
        model: The blind model.
        max_reduction: Previews above this reduction only locate the next window.

    Returns:
        The previews from coarse to fine. The last one has the best reduction.
    """
    box = range(pixels.shape[0]), range(pixels.shape[1])
    previews = [
        _compute_preview(pixels, box, get_coarsest_reduction(pixels.shape), exposure, model)
    ]
    while (reduction := previews[-1].reduction) > 1:
        box, coarse_energy = _find_max_energy_window(previews[-1])
        finer = _compute_preview(pixels, box, reduction // 2, exposure, model)
        min_energy = max(COARSE_ENERGY_RATIO * float(finer.energy.mean()), MIN_CORRECTION**2)
        if reduction <= max_reduction and coarse_energy > min_energy:
            break
        previews.append(finer)
    return previews


def _find_max_energy_window(preview: Preview) -> tuple[Box, float]:
    """Return the window of the next finer preview, and the mean of `preview.energy` in it."""
    shape = np.minimum(preview.energy.shape, WINDOW_SIDE // 2).tolist()
    means = _compute_window_means(preview.energy, shape)
    offsets = np.unravel_index(means.argmax(), means.shape)
    rows, columns = (
        span[offset * preview.reduction :][: size * preview.reduction]
        for span, offset, size in zip(preview.box, offsets, shape, strict=True)
    )
    return (rows, columns), float(means.max())


def _compute_preview(
    pixels: Array, box: Box, reduction: int, exposure: Exposure, model: StagedModel
) -> Preview:
    window = reduce_pixels(pixels[to_slices(box)], reduction)
    y = UnitRangeImage(to_filled_tensor(window, next(model.parameters()).device), exposure).values
    *_, (x, _) = run_stages(LocalBlurProblem(y), model)
    visible_mask = get_visible_mask(window)
    weights = np.float32(1) if visible_mask is None else visible_mask
    before, after = (
        _compute_gradient_energy(each[0].mean(dim=0).cpu().numpy(), weights) for each in (y, x)
    )
    energy = (x - y)[0].square().mean(dim=0).cpu().numpy() * weights
    return Preview(box, reduction, energy, float((after / before).max()))


def _compute_gradient_energy(gray: Array, weights: Array | np.float32) -> Array:
    """Return each square's mean squared gradient, smoothed so that noise has little weight."""
    rows, columns = np.gradient(cv2.GaussianBlur(gray, (0, 0), 0.7))
    shape = np.minimum(gray.shape, CELL_SIDE).tolist()
    return _compute_window_means((rows**2 + columns**2) * weights, shape) + GRADIENT_ENERGY_FLOOR


def _compute_window_means(values: Array, shape: list[int]) -> Array:
    """Return the mean of each window of `shape` inside `values`, indexed by its top left corner."""
    means = cv2.blur(values, shape[::-1], anchor=(0, 0))
    return np.asarray(means[: len(values) - shape[0] + 1, : values.shape[1] - shape[1] + 1])
