"""Training pairs for the blind model: a sharp photo, and a simulated capture of it."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator

from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.training.camera.optics import BlurRange, blur_scene
from dpe_cli.training.camera.sensor import Sensor, ToneCurve, sharpen_image
from dpe_cli.training.degradations import apply_jpeg_compression, sample_log_uniform

CLEAN_PROBABILITY = 0.08
"""The probability that a capture has no noise and no compression."""

GRAY_PROBABILITY = 0.08

_BIAS_BIN_COUNT = 32


class Capture(NamedTuple):
    """One simulated photo.

    Attributes:
        pixels: The H×W×3 uint8 result of the camera.
        ground_truth: The float32 image in 0..1 that restoration should recover.
    """

    pixels: Array
    ground_truth: Array


def simulate_noisy_capture(rng: Generator, image: Array) -> Capture:
    """Degrade the H×W×3 float32 `image` in 0..1 with noise and compression.

    The ground truth is often soft or sharpened, as a camera's full-size output is, so that a
    denoiser learns to keep both.
    """
    if rng.random() < 0.65:
        image = _apply_gaussian_blur(image, sample_log_uniform(rng, 0.55, 2.8))
    if rng.random() < 0.2:
        image = sharpen_image(image, rng.uniform(0.3, 1.2), rng.uniform(0.8, 1.8)).clip(0, 1)
    tone_curve = ToneCurve.sample(rng)
    radiance = tone_curve.decode(image)
    if rng.random() < 0.4:
        radiance = radiance * sample_log_uniform(rng, 0.1, 1)
    ground_truth = captured = tone_curve.encode(radiance)

    if (selector := rng.random()) < CLEAN_PROBABILITY:
        quality = None
    elif selector < CLEAN_PROBABILITY + 0.08:
        quality = round(sample_log_uniform(rng, 12, 90))
    else:
        level = sample_log_uniform(rng, *((2, 24) if rng.random() < 0.85 else (20, 60))) / 255
        captured = (captured + _sample_noise(rng, radiance, tone_curve, level)).clip(0, 1)
        ground_truth = add_noise_bias(ground_truth, captured)
        quality = _sample_quality(rng) if rng.random() < 0.55 else None
    return _finish_capture(rng, captured, ground_truth, quality)


def simulate_blurred_capture(rng: Generator, image: Array, blur_range: BlurRange) -> Capture:
    """Degrade the H×W×3 float32 `image` in 0..1 with blur, weak noise and compression.

    The ground truth is often slightly soft, as the image of a focused lens is.
    """
    if rng.random() < 0.45:
        image = _apply_gaussian_blur(image, rng.uniform(0.4, 0.85))
    tone_curve = ToneCurve.sample(rng) if rng.random() < 0.88 else ToneCurve(gamma=1, toe=0)
    scene = blur_scene(rng, _vary_exposure(rng, tone_curve.decode(image)), blur_range)
    ground_truth, captured = tone_curve.encode(scene.sharp), tone_curve.encode(scene.blurred)

    if (selector := rng.random()) < 0.45:
        sharpening = rng.uniform(0.2, 0.9), rng.uniform(0.6, 1.5)
        captured = sharpen_image(captured, *sharpening).clip(0, 1)
        if selector < 0.25:
            ground_truth = sharpen_image(ground_truth, *sharpening).clip(0, 1)
    quality = None
    if rng.random() > (0.5 if scene.blurred is scene.sharp else CLEAN_PROBABILITY):
        level = sample_log_uniform(rng, *((0.3, 4) if rng.random() < 0.85 else (4, 14))) / 255
        captured = captured + _sample_noise(rng, scene.blurred, tone_curve, level)
        quality = _sample_quality(rng) if rng.random() < 0.7 else None
    return _finish_capture(rng, captured, ground_truth, quality)


def add_noise_bias(clean: Array, noisy: Array) -> Array:
    """Return the expected value of `noisy`, estimated per channel as a function of `clean`.

    Clipping and the tone curve give noise a nonzero mean. A model that learns to remove that mean
    shifts the brightness of real photos, whose black level it cannot know.
    """
    channels = []
    for plane, noisy_plane in zip(cv2.split(clean), cv2.split(noisy), strict=True):
        positions = np.sqrt(plane.clip(0, 1)).ravel() * (_BIAS_BIN_COUNT - 1)
        bins = (positions + 0.5).astype(np.intp)
        sums, counts = (
            np.convolve(np.bincount(bins, weights, _BIAS_BIN_COUNT), [1, 2, 1], "same")
            for weights in ((noisy_plane - plane).ravel(), None)
        )
        # The constant shrinks the estimates of sparse bins towards 0.
        bias = (sums / (counts + 400)).astype(np.float32)
        channels.append(plane + bias[bins].reshape(plane.shape))
    return np.asarray(cv2.merge(channels)).clip(0, 1)


def _apply_gaussian_blur(image: Array, sigma: float) -> Array:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma))


def _vary_exposure(rng: Generator, radiance: Array) -> Array:
    """Darken `radiance` or extend its highlights above 1, and sometimes add small lights."""
    if (selector := rng.random()) < 0.25:
        radiance = radiance * sample_log_uniform(rng, 0.04, 1)
    if selector < 0.05 or selector > 0.8:
        peak = radiance.max() if selector < 0.05 else 1 / rng.uniform(1, 1.4)
        highlights = (radiance / (peak + 1e-4) - 0.9).clip(0, 0.3)
        radiance = radiance / max(peak, 0.7) + sample_log_uniform(rng, 1.5, 25) * highlights
    if rng.random() < 0.07:
        lights, count = np.zeros_like(radiance), int(rng.integers(1, 12))
        rows, columns = (rng.integers(side, size=count) for side in radiance.shape[:2])
        lights[rows, columns] = rng.lognormal(3, 1, (count, 1)) * rng.uniform(0.3, 1, (count, 3))
        radiance = radiance + _apply_gaussian_blur(lights, rng.uniform(0.6, 1.6))
    return radiance


def _sample_noise(rng: Generator, radiance: Array, tone_curve: ToneCurve, level: float) -> Array:
    """Return sensor noise, film grain or white noise. 25% is resampled, as in a resized photo."""
    height, width = radiance.shape[:2]
    zoom = sample_log_uniform(rng, 0.45, 1.3) if rng.random() < 0.25 else 1
    size = round(width * zoom), round(height * zoom)
    if rng.random() < (0.75 if 1.5 < 255 * level < 30 else 0.35):
        resized = np.asarray(cv2.resize(radiance, size, interpolation=cv2.INTER_AREA))
        noise = Sensor.sample(rng, tone_curve, level).sample_noise(rng, resized)
    else:
        noise = rng.standard_normal((size[1], size[0], 3), dtype=np.float32)
        if rng.random() < 0.5:
            noise += min(rng.uniform(0.5, 1.4), 1) * (_convert_to_gray(noise) - noise)
            noise = _apply_gaussian_blur(noise, rng.uniform(0.3, 1.1))
            level *= 0.7
        noise *= level / noise.std()
    return np.asarray(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC))


def _sample_quality(rng: Generator) -> int:
    return int(rng.integers(82, 100) if rng.random() < 0.8 else rng.integers(40, 82))


def _finish_capture(
    rng: Generator, captured: Array, ground_truth: Array, quality: int | None
) -> Capture:
    """Round `captured` to 8 bits and compress it with any `quality`. Some captures become gray."""
    if rng.random() < GRAY_PROBABILITY:
        ground_truth, captured = _convert_to_gray(ground_truth), _convert_to_gray(captured)
    pixels = convert_dtype(captured.clip(0, 1), np.uint8)
    return Capture(_compress(rng, pixels, quality) if quality else pixels, ground_truth)


def _convert_to_gray(image: Array) -> Array:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def _compress(rng: Generator, pixels: Array, quality: int) -> Array:
    """Apply JPEG on a shifted block grid, or WebP, which smooths as HEIC and video codecs do."""
    if rng.random() < 0.15:
        _, encoded = cv2.imencode(".webp", pixels[..., ::-1], [cv2.IMWRITE_WEBP_QUALITY, quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    top, left = rng.integers(16, size=2).tolist()
    padded = torch.from_numpy(cv2.copyMakeBorder(pixels, top, 0, left, 0, cv2.BORDER_REFLECT))
    compressed = apply_jpeg_compression(padded.movedim(2, 0), quality, rng.random() < 0.3)
    return compressed.movedim(0, 2).numpy()[top:, left:]
