"""The map of any image to the range 0..1, for a model that accepts no other values."""

from dataclasses import replace

from torch import Tensor

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_color_channels, get_dtype_max, get_visible_mask
from dpe_cli.imaging.statistics import compute_extremes

MAX_EXTENSION = 0.5
"""The range of an exposure grows by at most this fraction at each end, to include the extremes."""


def extend_exposure(exposure: Exposure, pixels: Array) -> Exposure:
    """Return `exposure`, changed to map moderate overshoot of `pixels`, such as noise, to 0..1."""
    black, scale = exposure.black_level, exposure.scale
    if pixels.dtype.kind == "u" and scale == 1:
        return exposure
    extremes = compute_extremes(get_color_channels(pixels), get_visible_mask(pixels))
    minimum, peak = (each / get_dtype_max(pixels.dtype) for each in extremes)
    low = min(max(minimum, black - MAX_EXTENSION * scale), black)
    high = max(min(peak, black + (1 + MAX_EXTENSION) * scale), black + scale)
    lower, upper = ((black + bound * scale - low) / (high - low) for bound in exposure.bounds)
    return replace(exposure, black_level=low, scale=high - low, bounds=(lower, upper))


class UnitRangeImage:
    """An image that is split into a normalized part in 0..1, and the excess outside that range.

    Attributes:
        values: The 1×C×H×W part in 0..1. It is the input itself if that needs no change.
    """

    def __init__(self, image: Tensor, exposure: Exposure) -> None:
        self._exposure, self._excess = exposure, None
        self.values = exposure.normalize(image)
        minimum, maximum = self.values.aminmax()
        if minimum < 0 or maximum > 1:
            normalized, self.values = self.values, self.values.clamp(0, 1)
            self._excess = normalized - self.values

    def restore_range(self, x: Tensor) -> Tensor:
        """Return a restoration `x` of `values` with the excess, in the units of the input."""
        if self._excess is not None:
            x = x + self._excess
        return self._exposure.denormalize(x)
