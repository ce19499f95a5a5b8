"""Synthetic defocus and motion blur that varies over the frame, on H×W×3 linear radiance.

Every kernel has unit sum and its center of mass in the middle, because a blind model cannot
observe a gain or a shift.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from dpe_cli.imaging.image import Array
from dpe_cli.training.degradations import sample_log_uniform, sample_smooth_field

type KernelFamily = Callable[[float], Array]
"""Maps a size factor in (0, 1] to a kernel. All kernels of one family have the same shape."""


class BlurRange(NamedTuple):
    """The distribution of a scene's blur.

    Attributes:
        max_length: The longest motion, in pixels. The widest defocus is about half as wide.
        mild_probability: The probability that a blur is under a third of that.
        sharp_probability: The probability of no blur at all.
        layer_probability: The probability of a foreground with another blur than the background.
    """

    max_length: float
    mild_probability: float = 0.25
    sharp_probability: float = 0.1
    layer_probability: float = 0.25


class Scene(NamedTuple):
    """The `sharp` and the `blurred` radiance. Without blur, they are the same array."""

    sharp: Array
    blurred: Array


def sample_defocus_family(rng: Generator, radius: float) -> KernelFamily:
    """Return the kernels of one lens, up to `radius` pixels.

    The aperture is a rounded polygon, flattened by vignetting. Spherical aberration brightens its
    rim or its center, coma one side, and diffraction softens its edge.
    """
    blade_count, angle = int(rng.integers(5, 10)), rng.uniform(0, 2 * np.pi)
    straightness = rng.random() if rng.random() < 0.4 else 0.0
    aspect_ratio = rng.uniform(0.65, 1) if rng.random() < 0.4 else 1.0
    softness = sample_log_uniform(rng, 0.01, 0.3)
    spherical, coma = rng.uniform(-0.7, 0.9), rng.normal(0, 0.12)

    def create_kernel(factor: float) -> Array:
        scaled_radius = max(radius * factor, 0.3)
        edge_width = 0.2 + softness * scaled_radius
        half_size = int(1.2 * scaled_radius + 5 * edge_width) + 1
        offsets = np.arange(-half_size, half_size + 1)
        rotated = (offsets + 1j * offsets[:, None]) * np.exp(1j * angle)
        points = rotated.real + 1j * rotated.imag / aspect_ratio
        sector = 2 * np.pi / blade_count
        polygon = np.cos(np.angle(points) % sector - sector / 2)
        distance = np.abs(points) * (1 + straightness * (polygon - 1))
        aperture = 1 - np.tanh((distance - scaled_radius) / (2 * edge_width))
        profile = 1 + spherical * np.minimum(distance / scaled_radius, 1) ** 2
        tilt = np.exp(coma * (points.real / scaled_radius).clip(-1, 1))
        return _normalize_kernel((aperture * profile * tilt).astype(np.float32))

    return create_kernel


def sample_motion_family(rng: Generator, length: float) -> KernelFamily:
    """Return the kernels of one smooth trajectory, up to `length` pixels, at varying speed."""
    times = np.linspace(0, 1, int(6 * length) + 16)[:, None]
    harmonics = np.arange(1, 6)
    amplitudes = (rng.normal(size=5) + 1j * rng.normal(size=5)) / harmonics**1.5
    tremor = np.sin(np.pi * harmonics * times + rng.uniform(0, 2 * np.pi, 5)) @ amplitudes
    speeds = np.exp(rng.normal(0, 3) * (rng.random() < 0.3) * times[:, 0])
    path = np.cumsum(speeds * (1 + sample_log_uniform(rng, 0.03, 3) * tremor))
    # A camera that pans, or a subject on the ground, moves nearly horizontally.
    turns = rng.random() if rng.random() < 0.8 else rng.integers(4) / 4 + rng.normal(0, 0.01)
    path *= np.exp(2j * np.pi * turns) * length / np.hypot(*np.ptp([path.real, path.imag], 1))
    path -= path.mean()
    lens_sigma, rotation = sample_log_uniform(rng, 0.15, 0.8), rng.normal(0, 0.3)

    def create_kernel(factor: float) -> Array:
        points = path * factor * np.exp(1j * rotation * (1 - factor))
        half_size = int(np.abs([points.real, points.imag]).max() + 3 * lens_sigma) + 1
        offsets = np.arange(-half_size, half_size + 1)
        rows, columns = (
            np.maximum(1 - np.abs(axis[:, None] - offsets), 0)
            for axis in (points.imag, points.real)
        )
        exposure = (rows.T @ columns).astype(np.float32)
        return _normalize_kernel(np.asarray(cv2.GaussianBlur(exposure, (0, 0), lens_sigma)))

    return create_kernel


def _sample_kernel_family(rng: Generator, blur_range: BlurRange) -> KernelFamily:
    """Return defocus (40%) or motion. 3% exceed the range, so that a model learns its limit."""
    selector, max_length = rng.random(), blur_range.max_length
    if selector < blur_range.mild_probability:
        length = sample_log_uniform(rng, 2.5, max_length / 3)
    else:
        length = max_length * (rng.uniform(0.15, 1) if selector < 0.97 else rng.uniform(1, 1.8))
    if rng.random() < 0.4:
        return sample_defocus_family(rng, radius=0.3 + length / 4)
    return sample_motion_family(rng, length)


def blur_scene(rng: Generator, radiance: Array, blur_range: BlurRange) -> Scene:
    """Blur `radiance`. Any foreground is a mirrored, tinted part of it, which occludes the rest."""
    selector = rng.random()
    if selector < blur_range.sharp_probability:
        return Scene(radiance, radiance)
    if selector < 1 - blur_range.layer_probability:
        return _blur_layer(rng, radiance, blur_range)
    field = sample_smooth_field(rng, radiance.shape, int(rng.integers(2, 5)))
    field += sample_log_uniform(rng, 0.01, 0.25) * sample_smooth_field(rng, radiance.shape, 20)
    alpha = (60 * (field - np.median(field[::8, ::8])) + 0.5).clip(0, 1)[..., None]
    tint = rng.uniform(0.4, 1.1, 3).astype(np.float32)
    layer, focus = np.dstack([radiance[::-1, ::-1] * tint * alpha, alpha]), rng.random()
    foreground, background = (
        Scene(each, each) if is_sharp else _blur_layer(rng, each, blur_range)
        for each, is_sharp in ((layer, focus < 0.35), (radiance, focus > 0.65))
    )
    return Scene(
        _composite(foreground.sharp, background.sharp),
        _composite(foreground.blurred, background.blurred),
    )


def _composite(premultiplied_foreground: Array, background: Array) -> Array:
    color, alpha = np.split(premultiplied_foreground, [3], axis=2)
    return np.asarray(color + background * (1 - alpha))


def _blur_layer(rng: Generator, layer: Array, blur_range: BlurRange) -> Scene:
    """Blur `layer` with one kernel, or with a smooth blend of two sizes of it."""
    family = _sample_kernel_family(rng, blur_range)

    def convolve(kernel: Array) -> Array:
        return np.asarray(cv2.filter2D(layer, -1, np.ascontiguousarray(kernel[::-1, ::-1])))

    blurred = convolve(family(1))
    if rng.random() < 0.3:
        weight = (0.5 + 0.7 * sample_smooth_field(rng, layer.shape, 2)).clip(0, 1)[..., None]
        blurred += weight * (convolve(family(rng.uniform(0.6, 1))) - blurred)
    return Scene(layer, blurred)


def _normalize_kernel(kernel: Array) -> Array:
    """Return the square `kernel`, one pixel wider on each side, centered and with unit sum."""
    padded = np.pad(kernel, 1)
    moments, center = cv2.moments(padded), len(padded) // 2
    shift_x, shift_y = (center - moments[name] / moments["m00"] for name in ("m10", "m01"))
    centered = cv2.warpAffine(padded, np.array([[1, 0, shift_x], [0, 1, shift_y]]), padded.shape)
    return np.asarray(centered / centered.sum())
