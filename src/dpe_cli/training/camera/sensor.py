"""A Bayer sensor and its image signal processor, as a source of realistic noise."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from dpe_cli.imaging.image import Array
from dpe_cli.training.degradations import sample_log_uniform

_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32
)
_BILINEAR_TAPS = np.array([0.5, 1, 0.5], np.float32)
_GREEN_TAPS = np.array([[-0.25, 0.5, 0.5, 0.5, -0.25]], np.float32)
_SLOPE_TAPS = np.array([[1, 0, -1]], np.float32)
_CURVATURE_TAPS = np.array([[-1, 0, 2, 0, -1]], np.float32)


@dataclass(frozen=True)
class ToneCurve:
    """The map from radiance to display values.

    Attributes:
        gamma: The reciprocal of the power law's exponent.
        toe: An offset that limits the slope at black.
        shoulder: The strength of the highlight compression that precedes the power law.
    """

    gamma: float
    toe: float
    shoulder: float = 0.0

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Return a random curve. Half of them have a shoulder."""
        shoulder = max(rng.uniform(-2.5, 2.5), 0)
        return cls(rng.uniform(1.8, 2.5), sample_log_uniform(rng, 0.001, 0.03), shoulder)

    def encode(self, radiance: Array) -> Array:
        """Map `radiance`, clipped to [0, 1], to display values in [0, 1]."""
        (black, white), linear = self._get_limits(), radiance.clip(0, 1)
        if self.shoulder:
            linear *= (1 + self.shoulder) / (1 + self.shoulder * linear)
        power = np.asarray(cv2.pow(linear + self.toe, 1 / self.gamma))
        return np.asarray((power - black) / (white - black))

    def decode(self, image: Array) -> Array:
        """Invert `encode`."""
        black, white = self._get_limits()
        linear = np.asarray(cv2.pow(image * (white - black) + black, self.gamma)) - self.toe
        return np.asarray(linear / (1 + self.shoulder * (1 - linear)))

    def _get_limits(self) -> tuple[float, float]:
        return self.toe ** (1 / self.gamma), (1 + self.toe) ** (1 / self.gamma)


def demosaic(mosaic: Array, is_adaptive: bool) -> Array:
    """Interpolate an H×W RGGB `mosaic` to H×W×3.

    With `is_adaptive`, green follows the smoother axis (Hamilton and Adams, 1997), which turns
    noise into short horizontal and vertical lines. Otherwise it is the mean of both axes.
    """

    def apply_taps(taps: Array) -> tuple[Array, Array]:
        horizontal, vertical = (cv2.filter2D(mosaic, -1, each) for each in (taps, taps.T))
        return np.asarray(horizontal), np.asarray(vertical)

    horizontal, vertical = apply_taps(_GREEN_TAPS)
    if is_adaptive:
        variation = np.abs(apply_taps(_SLOPE_TAPS)) + np.abs(apply_taps(_CURVATURE_TAPS))
        green = np.where(variation[0] < variation[1], horizontal, vertical)
    else:
        green = (horizontal + vertical) / 2
    green[::2, 1::2], green[1::2, ::2] = mosaic[::2, 1::2], mosaic[1::2, ::2]

    def interpolate_color(offset: int) -> Array:
        sites = np.s_[offset::2, offset::2]
        difference = np.zeros_like(mosaic)
        difference[sites] = mosaic[sites] - green[sites]
        return np.asarray(green + cv2.sepFilter2D(difference, -1, _BILINEAR_TAPS, _BILINEAR_TAPS))

    return np.asarray(cv2.merge([interpolate_color(0), green, interpolate_color(1)]))


def sharpen_image(image: Array, amount: float, sigma: float) -> Array:
    """Apply an unsharp mask with a Gaussian of `sigma` pixels."""
    return np.asarray(image + amount * (image - cv2.GaussianBlur(image, (0, 0), sigma)))


@dataclass(frozen=True)
class Sensor:
    """The noise and the processing of one camera at one ISO setting."""

    tone_curve: ToneCurve
    noise_level: float
    """The approximate standard deviation of the unprocessed noise at middle gray, once encoded."""
    read_noise_radiance: float
    """The radiance at which the shot noise equals the read noise."""
    white_balance: tuple[float, float]
    """The gains of red and blue."""
    color_matrix: Array
    """From white-balanced sensor RGB to linear display RGB. Each row sums to 1."""
    is_adaptive: bool
    chroma_sigma: float
    """The width of the chroma denoiser in pixels, or 0."""
    chroma_strength: float
    luma_strength: float
    """The weight of the edge-preserving luma denoiser, in [0, 1]."""
    sharpening: float

    @classmethod
    def sample(cls, rng: Generator, tone_curve: ToneCurve, noise_level: float) -> Self:
        """Return a random camera. 40% have no denoiser, like a plain raw converter."""
        crosstalk = np.array([[0, 0.6, 0.1], [0.2, 0, 0.35], [0.05, 0.55, 0]])
        crosstalk *= rng.uniform(0.5, 1.5, (3, 3)) * rng.uniform(0.1, 1.3)
        has_denoiser = rng.random() < 0.6
        return cls(
            tone_curve,
            noise_level,
            read_noise_radiance=sample_log_uniform(rng, 0.002, 0.15),
            white_balance=(rng.uniform(1.2, 2.5), rng.uniform(1.2, 2.8)),
            color_matrix=(np.diag(1 + crosstalk.sum(axis=1)) - crosstalk).astype(np.float32),
            is_adaptive=rng.random() < 0.7,
            chroma_sigma=sample_log_uniform(rng, 0.8, 5) * has_denoiser,
            chroma_strength=min(rng.uniform(0.6, 1.3), 1),
            luma_strength=rng.uniform(0.2, 1) * (has_denoiser and rng.random() < 0.7),
            sharpening=rng.uniform(0.2, 1.5) * (rng.random() < 0.5),
        )

    def sample_noise(self, rng: Generator, radiance: Array) -> Array:
        """Return the difference between a noisy and a noiseless encoded image of `radiance`.

        Both pass through the whole processor, so the noise depends on edges, saturation and
        clipping, but the difference is free of the aliasing that demosaicing adds to both.
        """
        sensor_rgb = np.asarray(cv2.transform(radiance, np.linalg.inv(self.color_matrix)))
        mosaic, gains = sensor_rgb[..., 1].copy(), np.ones(radiance.shape[:2], np.float32)
        for offset, gain in enumerate(self.white_balance):
            mosaic[offset::2, offset::2] = sensor_rgb[offset::2, offset::2, 2 * offset]
            gains[offset::2, offset::2] = gain
        variance = gains * (mosaic.clip(0, 1) + gains * self.read_noise_radiance)
        variance *= (0.7 * self.noise_level) ** 2 / (0.2 + self.read_noise_radiance)
        noise = rng.standard_normal(mosaic.shape, dtype=np.float32)
        if rng.random() < 0.15:  # Row noise.
            noise += rng.uniform(0, 0.2) * rng.standard_normal((len(noise), 1), dtype=np.float32)
        if rng.random() < 0.15:  # Hot pixels.
            noise.flat[rng.integers(noise.size, size=noise.size // 2000)] += rng.uniform(3, 10)
        noisy_mosaic = mosaic + np.sqrt(variance) * noise
        if rng.random() < 0.5:  # Some converters clip at the black level before demosaicing.
            mosaic, noisy_mosaic = mosaic.clip(0), noisy_mosaic.clip(0)
        return np.asarray(self._process_mosaic(noisy_mosaic) - self._process_mosaic(mosaic))

    def _process_mosaic(self, mosaic: Array) -> Array:
        linear = np.asarray(cv2.transform(demosaic(mosaic, self.is_adaptive), self.color_matrix))
        image = self.tone_curve.encode(linear)
        if not (self.chroma_sigma or self.sharpening):
            return image
        luma, *chroma = map(np.asarray, cv2.split(cv2.transform(image, _RGB_TO_YCBCR)))
        if self.chroma_sigma:
            chroma = [
                sharpen_image(plane, -self.chroma_strength, self.chroma_sigma) for plane in chroma
            ]
        if self.luma_strength:
            luma += self.luma_strength * (
                cv2.bilateralFilter(luma, 5, 2 * self.noise_level, 1.5) - luma
            )
        if self.sharpening:
            luma = sharpen_image(luma, self.sharpening, 1.1)
        return np.asarray(cv2.transform(cv2.merge([luma, *chroma]), np.linalg.inv(_RGB_TO_YCBCR)))
