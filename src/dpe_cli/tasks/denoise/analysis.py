"""The properties of a noisy image that all its tiles share: noise level and exposure."""

from dataclasses import dataclass

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.plugin.results import Analysis, Statistics, Unchanged
from dpe_cli.tasks.blending import OutputBlend
from dpe_cli.tasks.calibration import calibrate_image
from dpe_cli.tasks.unit_range import extend_exposure

TILE_HALO = 96
"""The context around a tile, in pixels. It covers the network and the brightness correction."""


@dataclass(frozen=True, kw_only=True)
class DenoiseAnalysis(Analysis):
    """The noise model of one image.

    Attributes:
        noise: The noise's standard deviation, where white is 1.
        is_noise_given: Whether `noise` is the user's. The blind model ignores an estimate.
        exposure: The normalization of the image.
        blend: The strength.
    """

    halo: int = TILE_HALO
    noise: float
    is_noise_given: bool
    exposure: Exposure
    blend: OutputBlend

    @property
    def statistics(self) -> Statistics:
        """The noise level in units of 1/255."""
        return {"noise": 255 * self.noise}


def analyze_noise(
    pixels: Array, noise: float | None, strength: float
) -> DenoiseAnalysis | Unchanged:
    """Estimate the exposure of a pixel array and, unless it is given, its noise level.

    Args:
        pixels: The noisy pixel array.
        noise: The noise level in units of 1/255, or None. 0 leaves the image unchanged.
        strength: The weight of the restoration. 0 leaves the image unchanged.
    """
    sigma = estimate_noise(pixels) if noise is None else noise / 255
    sigma, exposure = calibrate_image(pixels, sigma, noise is not None)
    analysis = DenoiseAnalysis(
        pixels=pixels,
        noise=sigma,
        is_noise_given=noise is not None,
        exposure=extend_exposure(exposure, pixels),
        blend=OutputBlend(pixels, strength),
    )
    return Unchanged(analysis.statistics) if 0 in (noise, strength) else analysis
