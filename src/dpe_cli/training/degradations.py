"""The random degradations that tasks share: sensor noise, JPEG compression and printed text."""

import string

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.imaging.image import Array

_CHARACTERS = list(string.ascii_letters + string.digits + " " * 10)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_smooth_field(rng: Generator, shape: tuple[int, ...], cell_count: int) -> Array:
    """Return `cell_count`² standard normal values, interpolated to H×W = `shape[:2]`."""
    values = rng.standard_normal((cell_count, cell_count), dtype=np.float32)
    return np.asarray(cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC))


def sample_white_noise(rng: Generator, shape: tuple[int, ...]) -> Tensor:
    """Return float32 Gaussian noise with a standard deviation of 1."""
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def simulate_sensor_noise(rng: Generator, white_noise: Tensor, signal: Tensor) -> Tensor:
    """Correlate C×H×W `white_noise` across channels and pixels, as demosaicing does.

    The result's variance increases with `signal`, and its overall standard deviation is 1.
    """
    noise = white_noise.lerp(white_noise.mean(dim=0), rng.uniform(0, 0.8))
    neighbor_weight = rng.uniform(0, 0.45)
    for axis in (1, 2):
        noise = noise + neighbor_weight * (noise.roll(1, axis) + noise.roll(-1, axis))
    noise = noise * (signal.clamp(0, 1) + sample_log_uniform(rng, 0.05, 2)).sqrt()
    return noise / noise.std()


def quantize_to_uint8(image: Tensor) -> Tensor:
    """Clip `image` to 0..1 and round it to 8 bits."""
    return (image.clamp(0, 1) * 255).round().byte()


def apply_jpeg_compression(pixels: Tensor, quality: int, has_full_chroma: bool = False) -> Tensor:
    """Encode and decode C×H×W uint8 `pixels` as JPEG, with 4:2:0 or 4:4:4 chroma."""
    chroma = (
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
        if has_full_chroma
        else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    )
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, chroma]
    _, encoded = cv2.imencode(".jpg", pixels.flip(0).permute(1, 2, 0).numpy(), options)
    decoded = np.atleast_3d(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)))
    return torch.from_numpy(decoded).permute(2, 0, 1).flip(0)


def render_random_text(rng: Generator, size: int, max_font_scale: float = 1.2) -> Array:
    """Return the `size` × `size` uint8 coverage of lines of random characters."""
    font_scale = rng.uniform(0.35, max_font_scale)
    thickness = 1 + int(font_scale * rng.uniform(0, 2.5))
    coverage = np.zeros((size, size), np.uint8)
    for baseline in range(12, size, int(rng.uniform(28, 50) * font_scale)):
        text, font = "".join(rng.choice(_CHARACTERS, 60)), int(rng.integers(4))
        cv2.putText(coverage, text, (-5, baseline), font, font_scale, 255, thickness, cv2.LINE_AA)
    return coverage
