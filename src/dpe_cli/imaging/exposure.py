"""The normalization that gives every image the value range of the models' training data."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from dpe_cli.imaging.image import Array, get_dtype_max
from dpe_cli.imaging.invalid_pixels import MAGNITUDE_RANGE
from dpe_cli.imaging.statistics import (
    compute_extremes,
    get_quantile,
    get_robust_range,
    sample_sorted_values,
)

SENSOR_BIT_DEPTHS = range(8, 15)
"""A 16-bit image whose values fit one of these depths is taken to have it."""

MAX_OVERSHOOT = 1.25
"""Float values up to this multiple of white, as resampling leaves, do not change the scale."""

MAX_NOISE = 0.03
"""Brightening does not raise the normalized noise level above this, the models' range."""

RESOLVED_LEVEL_COUNT = 255
"""The models treat variations below the reciprocal of this as noise."""

MAX_PEAK = 4.0
"""The largest normalized value that the models accept. See `Exposure.source_level`."""

MIN_SOLID_RATIO = 0.5
"""A solid shape's area above 1/3 of the peak, over that above 1/16. For a Gaussian it is 0.4."""

MAX_DYNAMIC_RANGE = 4096.0
"""The limit on the normalized peak of a dark scene, for one without noise."""


@dataclass(frozen=True)
class Exposure:
    """The map (value − `black_level`) / `scale`, for values in which the dtype's white is 1.

    Attributes:
        black_level: The value that becomes 0. It is negative for signed data, and otherwise 0.
        scale: The range of values that becomes 0..1.
        white_level: The largest value of an output. It is infinite if the input exceeds white.
        bounds: The finite range of a normalized estimate, with room to sharpen the extremes.
        source_level: The normalized value above which pixels belong to bright sources, such as
            stars. It is None unless the peak exceeds `MAX_PEAK`.
        is_dark_scene: Whether nearly all of the image is far darker than its peak.
        photon_noise_ratio: The noise of a dark scene's brighter parts, over that of its sky.
    """

    black_level: float = 0.0
    scale: float = 1.0
    white_level: float = 1.0
    bounds: tuple[float, float] = (0.0, 1.0)
    source_level: float | None = None
    is_dark_scene: bool = False
    photon_noise_ratio: float = 1.0

    @classmethod
    def estimate(cls, color: Array, mask: Array | None = None, noise: float = 0.0) -> Self:
        """Return the map for an image. It is the identity for an ordinary photo.

        Args:
            color: The H×W×C values, in their native dtype.
            mask: The H×W pixels that count, which must be finite. The default is all.
            noise: The noise's standard deviation where white is 1, if it is known.
        """
        dtype_max = get_dtype_max(color.dtype)
        minimum, peak = (each / dtype_max for each in compute_extremes(color, mask))
        sample = sample_sorted_values(color, mask) / dtype_max
        low, high = get_robust_range(sample)
        white, black = _infer_white_level(color.dtype, peak), min(low, 0)

        span = peak - black
        sky, bulk = (get_quantile(sample, fraction) - black for fraction in (0.25, 0.95))
        if MAGNITUDE_RANGE[0] <= span < white / 2:
            scale = min(max(2 * span, noise / MAX_NOISE), white)
        else:
            scale = white if high - black < MAX_OVERSHOOT * white else high - black
        # An 8-bit image with clipped lights is a night photo, and not a measurement of flux.
        is_dark_scene = bulk < span / 8 and not (color.dtype == np.uint8 and peak == 1)
        resolution = max(noise, 1 / dtype_max if color.dtype.kind == "u" else 0)
        if is_dark_scene and _needs_background_scale(sample - black, span, resolution):
            dark_scale = max(2 * bulk, RESOLVED_LEVEL_COUNT * resolution, span / MAX_DYNAMIC_RANGE)
            scale = min(dark_scale, scale) if span > MAX_PEAK * dark_scale else scale

        if peak < MAX_OVERSHOOT * white:
            upper = min(max(2 * span, scale), max(peak, white) - black)
        else:
            upper = 2 * span
        return cls(
            black,
            scale,
            white if peak <= white * (1 + 1e-6) else math.inf,
            ((2 * min(minimum, 0) - black) / scale, upper / scale),
            (min(2 * bulk / scale, 1) or 1) if span > MAX_PEAK * scale else None,
            is_dark_scene,
            math.sqrt(min(bulk / sky, 4)) if is_dark_scene and sky > 0 else 1.0,
        )

    @property
    def normalized_white_level(self) -> float:
        """`white_level` after the map."""
        return (self.white_level - self.black_level) / self.scale

    def normalize(self, image: Tensor) -> Tensor:
        """Apply the map. The identity map returns `image` itself."""
        return image if self._is_identity else (image - self.black_level).div_(self.scale)

    def denormalize(self, image: Tensor) -> Tensor:
        """Invert `normalize`."""
        return image if self._is_identity else (image * self.scale).add_(self.black_level)

    @property
    def _is_identity(self) -> bool:
        return (self.black_level, self.scale) == (0, 1)


def _needs_background_scale(sorted_values: Array, peak: float, resolution: float) -> bool:
    """Return whether a dark scene would lose faint detail, or gain rings, at the scale of its peak.

    Neither happens on black, nor to solid shapes such as text on a flat background.
    """
    sky, median = (get_quantile(sorted_values, fraction) for fraction in (0.25, 0.5))
    if sky <= 1e-6 * peak:
        return False
    core_count, halo_count = (
        np.count_nonzero(sorted_values > median + fraction * peak) for fraction in (1 / 3, 1 / 16)
    )
    return bool(median - sky > 2 * resolution or core_count <= MIN_SOLID_RATIO * halo_count)


def _infer_white_level(dtype: np.dtype[np.generic], peak: float) -> float:
    """Return the white of a sensor whose data fills only the low bits of uint16, or else 1."""
    dtype_max = get_dtype_max(dtype)
    if dtype_max != 2**16 - 1:
        return 1.0
    levels = ((2**bit_depth - 1) / dtype_max for bit_depth in SENSOR_BIT_DEPTHS)
    return next((level for level in levels if peak <= level), 1.0)
