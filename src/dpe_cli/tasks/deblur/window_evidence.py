"""The test of whether a window of an image contradicts a kernel: no nonnegative scene fits it."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_color_channels, get_visible_mask
from dpe_cli.imaging.statistics import compute_extremes
from dpe_cli.tasks.deblur.band_energy import CELL_SIZE, MIN_CONTRAST, convert_to_gray
from dpe_cli.tasks.deblur.highlights import NEAR_SATURATION_THRESHOLD
from dpe_cli.tasks.deblur.scene_fit import (
    compute_window_side,
    iterate_fit_residuals,
    select_window,
)

MIN_MISFIT, MIN_SATURATED_MISFIT = 0.12, 0.2
"""The fraction of the initial residual that remains in a sharp window. Lights converge slowly."""

MIN_DARK_SCENE_MISFIT = 0.35
"""The same among stars, where the slightest error in a measured kernel leaves a residual."""

MIN_RESIDUAL_AREA = 20
"""A residual in fewer pixels is that of a point: a star, a glint, a hot pixel."""

NOISE_DENSITY = 0.26
"""A denser residual may be a camera's correlated noise, which exceeds its estimate."""

MIN_WEAK_MISFIT = 0.2
"""The fraction that remains halfway through the fit, if the scene must oscillate strongly."""

CAMERA_GAMMA = 2.2

PAGE_WHITE_FRACTION, MAX_PAGE_EXPOSURE = 0.6, 3.0
"""An image with more white is a page, whose scene is at most this multiple of white."""

_FIT_ITERATION_COUNT = 80


class Evidence(IntEnum):
    """The strength of a window's evidence against the kernel."""

    NONE = 0
    WEAK = 1
    CONCLUSIVE = 2


class NoiseModel(NamedTuple):
    """Two bounds on the noise of a gray image.

    Attributes:
        variance: The variance in the image's smoothest regions.
        local_variance: The variance of each cell, if all of its finest detail is white noise.
    """

    variance: float
    local_variance: Array


class _Misfit(NamedTuple):
    """The RMS residual at the start of a fit, halfway through it, and in the limit.

    `area` is the effective number of pixels of the initial residual, and `density` their fraction
    in the final one: 1/3 for Gaussian noise, and less for edges.
    """

    initial: float
    halfway: float
    limit: float
    area: float
    density: float


class WindowTester:
    """Fits scenes to the windows of the normalized gray version of `pixels`.

    Attributes:
        cell_count: The side of a window, in cells.
    """

    def __init__(
        self, pixels: Array, exposure: Exposure, kernel: Tensor, noise: NoiseModel
    ) -> None:
        self._pixels, self._kernel, self._noise = pixels, kernel, noise
        self._scale = scale = exposure.scale
        self._is_dark_scene = exposure.is_dark_scene
        self._side = compute_window_side(kernel)
        self.cell_count = self._side // CELL_SIZE + 1
        # A sensor's white level, if it was reached, is the image's maximum.
        _, peak = compute_extremes(get_color_channels(pixels), get_visible_mask(pixels))
        self._saturation_level = np.float64(NEAR_SATURATION_THRESHOLD * peak)
        stride = math.isqrt(pixels.size // 10**5) + 1
        sample = pixels[::stride, ::stride]
        white_fraction = (get_color_channels(sample) >= self._saturation_level).mean()
        self._is_page = white_fraction > PAGE_WHITE_FRACTION
        self._shadow_level = max(float(np.quantile(convert_to_gray(sample, scale), 0.1)), 1e-6)

    def measure_evidence(self, cell: tuple[int, int]) -> Evidence:
        """Fit the window around the (row, column) `cell`."""
        center = [index * CELL_SIZE + CELL_SIZE // 2 for index in cell]
        pixels = self._pixels[select_window(center, self._side, self._pixels.shape[:2])]
        y = torch.from_numpy(convert_to_gray(pixels, self._scale))
        visible_mask = get_visible_mask(pixels)
        measured_mask = torch.as_tensor(True if visible_mask is None else visible_mask)
        peaks = get_color_channels(pixels).max(axis=2)
        saturated_mask = torch.from_numpy(peaks >= self._saturation_level)
        is_saturated = bool(saturated_mask.any())
        min_misfit = MIN_SATURATED_MISFIT if is_saturated else MIN_MISFIT
        min_misfit = MIN_DARK_SCENE_MISFIT if self._is_dark_scene else min_misfit
        noise = self._estimate_noise(cell, float(y.mean()))

        misfit = self._fit_scene(y, measured_mask, saturated_mask)
        if misfit.area < MIN_RESIDUAL_AREA:
            return Evidence.NONE
        if misfit.density > NOISE_DENSITY:
            noise *= 2
        if misfit.limit > max(min_misfit * misfit.initial, noise):
            # A camera blurs linear light, which can mimic sharpness in gamma-encoded shadows.
            linear = self._fit_scene(y.clamp_min(0) ** CAMERA_GAMMA, measured_mask, saturated_mask)
            if linear.limit > 0.75 * min_misfit * linear.initial:
                return Evidence.CONCLUSIVE
        if is_saturated or self._is_dark_scene:
            return Evidence.NONE
        is_large = misfit.halfway > max(MIN_WEAK_MISFIT * misfit.initial, noise)
        # The residual of stripes and of point sources is large too, but keeps falling.
        is_stalled = misfit.limit > misfit.halfway / 2
        return Evidence.WEAK if is_large and is_stalled else Evidence.NONE

    def _estimate_noise(self, cell: tuple[int, int], intensity: float) -> float:
        """Return the largest RMS residual that noise explains in a window of mean `intensity`."""
        variance, local_variance = self._noise
        cells = select_window(cell, self.cell_count, local_variance.shape)
        # Sharp detail raises the local variance too, but photon noise is proportional to intensity.
        photon_variance = 2 * variance * max(intensity / self._shadow_level, 1)
        window_variance = min(1.5 * float(local_variance[cells].mean()), photon_variance)
        return max(math.sqrt(max(window_variance, variance)), MIN_CONTRAST / 2)

    def _fit_scene(self, y: Tensor, measured_mask: Tensor, saturated_mask: Tensor) -> _Misfit:
        minimum, maximum = map(float, y.aminmax())
        bounds = min(minimum, 0), MAX_PAGE_EXPOSURE * abs(maximum) if self._is_page else math.inf
        iteration_counts = 0, _FIT_ITERATION_COUNT // 2, _FIT_ITERATION_COUNT
        residuals = iterate_fit_residuals(
            y, measured_mask, self._kernel, bounds, iteration_counts, saturated_mask
        )
        squares = [residual.double().square() for residual in residuals]
        initial, halfway, final = (float(each.mean().sqrt()) for each in squares)
        area, _, final_area = (
            float(each.sum() ** 2 / each.square().sum().clamp_min(1e-30)) for each in squares
        )
        # The residual approaches its limit as the reciprocal of the iteration count.
        return _Misfit(initial, halfway, 2 * final - halfway, area, final_area / y.numel())
