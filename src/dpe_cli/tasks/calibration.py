"""The noise level and the exposure of an image, which depend on each other."""

from typing import NamedTuple

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_color_channels, get_visible_mask


class Calibration(NamedTuple):
    """The `noise`'s standard deviation where white is 1, and the image's `exposure`."""

    noise: float
    exposure: Exposure


def calibrate_image(pixels: Array, noise: float, is_noise_given: bool) -> Calibration:
    """Return the exposure of a pixel array, and the noise level that the solver is to assume.

    An estimate comes from the smoothest regions. Among bright sources those are the sky, where
    photon noise is lowest, so it is raised to the level of the brighter parts.

    Raises:
        DpeError: A given `noise` exceeds the image's whole range.
    """
    color, visible_mask = get_color_channels(pixels), get_visible_mask(pixels)
    exposure = Exposure.estimate(color, visible_mask, noise)
    if is_noise_given:
        if noise > (max_noise := max(exposure.bounds[1] * exposure.scale, 1)):
            raise DpeError(
                Parameter("noise"),
                f" must be a number from 0 to {255 * max_noise:g} for this image, "
                f"got {255 * noise:g}",
            )
    elif exposure.source_level:
        noise *= exposure.photon_noise_ratio
        exposure = Exposure.estimate(color, visible_mask, noise)
    return Calibration(noise, exposure)
