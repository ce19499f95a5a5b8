"""The training configuration of dehazing: synthetic haze over clear images."""

import math
from typing import override

import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.haze.medium import Air
from dpe_cli.tasks.scattering.training import (
    ScatteringSample,
    ScatteringTraining,
    approximate_transmission,
    create_clear_sample,
    create_sample,
)
from dpe_cli.tasks.scattering.training_data import SceneCrop, sample_smooth_noise
from dpe_cli.training.degradations import render_random_text, sample_log_uniform

CLEAR_PROBABILITY = 0.16

# The lowest transmission that the ground truth inverts. It is higher in the sky, where an inversion
# would mostly amplify noise, dust and the variation of the airlight.
MIN_GROUND_TRANSMISSION = 0.12
MIN_UNIFORM_SKY_TRANSMISSION = 0.35
MIN_NONUNIFORM_SKY_TRANSMISSION = 0.58


class DehazeTraining(ScatteringTraining):
    """Trains the model of `dehaze`."""

    medium_type = Air()

    @override
    def degrade_crop(self, rng: Generator, crop: SceneCrop) -> ScatteringSample:
        if crop.observed is not None:
            return create_sample(rng, crop.observed, crop.image, approximate_transmission(crop))
        size = crop.image.shape[-1]
        radiance, airlight = _augment_tone(rng, crop.image), _sample_airlight(rng, size)
        is_uniform = bool(airlight.std() < 1e-5)
        # Under a dim airlight, nothing in the scene is much brighter than the airlight.
        if rng.random() < (0.35 if is_uniform else 0.8):
            radiance = radiance * min(float(airlight.mean()) * rng.uniform(0.95, 1.4), 1)
        if crop.sky.mean() > 0.02 and rng.random() < 0.6:
            radiance = _desaturate_sky(rng, radiance, crop, includes_ground=is_uniform)
        foreground, alpha = _sample_foreground(rng, crop.image)
        radiance = radiance.lerp(foreground, alpha)
        if rng.random() < CLEAR_PROBABILITY:
            return create_clear_sample(rng, radiance)

        is_sky_opaque = rng.random() < (0.2 if is_uniform else 0.55)
        transmission = _sample_transmission(rng, crop, is_sky_opaque).lerp(torch.ones(1), alpha)
        # Light adds linearly, but a camera's S-curve makes it nearly additive in encoded values.
        gamma = rng.choice([1, rng.uniform(1, 2.2), 2.2], p=[0.62, 0.2, 0.18])
        if gamma > 1:
            transmission = transmission ** (gamma**-0.5)
        sky_limit = MIN_UNIFORM_SKY_TRANSMISSION if is_uniform else MIN_NONUNIFORM_SKY_TRANSMISSION
        limit = MIN_GROUND_TRANSMISSION + (sky_limit - MIN_GROUND_TRANSMISSION) * crop.sky
        target_transmission = transmission.maximum(limit)
        medium = Medium(airlight**gamma)
        vignette = 1.0 if is_uniform else _sample_vignette(rng, size)
        observed, ground_truth = (
            Scattering(medium, each).apply(radiance**gamma) ** (1 / gamma) * vignette
            for each in (transmission, transmission / target_transmission)
        )
        return create_sample(
            rng, observed, ground_truth, target_transmission ** (gamma**0.5), airlight * vignette
        )


def _augment_tone(rng: Generator, image: Tensor) -> Tensor:
    """Vary saturation and levels. Published photos have more contrast than a camera's output."""
    image = image.mean(dim=0).lerp(image, rng.uniform(0.65, 1.25)).clamp(0, 1)
    black = rng.uniform(0, 0.06) * (rng.random() < 0.5)
    white = min(rng.uniform(0.85, 1.1), 1)
    return black + (white - black) * image ** sample_log_uniform(rng, 0.75, 1.2)


def _desaturate_sky(
    rng: Generator, radiance: Tensor, crop: SceneCrop, includes_ground: bool
) -> Tensor:
    """Blend the sky, and optionally distant ground, with a bright and nearly neutral color.

    Published photos have deep blue skies, which do not occur in hazy weather.
    """
    color = (radiance * crop.sky).sum(dim=(1, 2), keepdim=True) / crop.sky.sum()
    color = color.lerp((1.1 * color.max()).clamp(0.6, 0.95), 0.8)
    ground_weight = rng.uniform(0, 0.25) * includes_ground * crop.depth
    return radiance.lerp(color, ground_weight.lerp(torch.tensor(rng.uniform(0.2, 0.8)), crop.sky))


def _sample_foreground(rng: Generator, image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the color and the alpha of a haze-free layer, which is usually fully transparent."""
    size, selector = image.shape[-1], rng.random()
    alpha, color = torch.zeros(1, size, size), image.flip(1).mT
    if selector < 0.16:  # Foliage.
        squares = torch.linspace(-1, 1, size).square()
        noise = sum(sample_smooth_noise(rng, size, count) * count**-0.6 for count in (3, 8, 24, 48))
        field = noise + rng.uniform(0, 1.5) * squares + rng.uniform(0, 1.5) * squares[:, None]
        alpha = ((field - field.flatten()[::37].quantile(rng.uniform(0.5, 0.9))) * 25).sigmoid()
        if rng.random() < 0.6:
            leaf_color = rng.uniform([0.35, 0.7, 0], [1, 1, 0.4]) * rng.uniform(0.4, 1.3)
            color = color.mean(dim=0) * torch.from_numpy(leaf_color).float()[:, None, None]
    elif selector < 0.19:  # A black or white border on one or both axes.
        top, left = rng.integers(size // 8, size=2) * rng.permutation([1, int(rng.integers(2))])
        alpha.fill_(1)[:, top : size - top, left : size - left] = 0
        color = torch.full_like(image, float(rng.integers(2)))
    elif selector < 0.21:  # A caption.
        top = rng.integers(size - 16)
        alpha[0, top : top + 16] = torch.from_numpy(render_random_text(rng, size, 0.5)[:16] / 255)
        color = torch.from_numpy(rng.integers(2, size=(3, 1, 1))).float().expand_as(image)
    return color.clamp(0, 1), alpha


def _sample_vignette(rng: Generator, size: int) -> Tensor:
    squares = torch.linspace(-1, 1, size).square()
    squared_radius = (squares + squares[:, None]) / 2
    return 1 - max(rng.uniform(-0.2, 0.25), 0) * squared_radius ** rng.uniform(1, 2)


def _sample_transmission(rng: Generator, crop: SceneCrop, is_sky_opaque: bool) -> Tensor:
    """Return exp(−τ), for an optical depth τ that increases with `crop.depth`."""
    size, depth = crop.depth.shape[-1], crop.depth
    if rng.random() < 0.3:  # A near foreground, with everything else far behind it.
        threshold = float(depth.flatten()[::37].quantile(rng.uniform(0.1, 0.6)))
        step = ((depth - threshold) * rng.uniform(10, 40)).sigmoid()
        depth = depth.lerp(step, rng.uniform(0.4, 0.9))
    depth = depth ** sample_log_uniform(rng, 0.7, 2)
    far = -math.log(0.015 + 0.8 * rng.random() ** 1.25)
    near = far * rng.choice([max(rng.uniform(-0.15, 0.15), 0), rng.uniform(0.1, 0.9)], p=[0.4, 0.6])
    optical_depth: Tensor = near + (far - near) * depth
    if rng.random() < 0.25:
        log_density = sample_smooth_noise(rng, size, 5) * rng.uniform(0, 0.25)
        optical_depth = optical_depth * log_density.exp()
    sky_factor = sample_log_uniform(rng, 1.2, 8) if is_sky_opaque else rng.uniform(0.8, 1.2)
    return (-optical_depth.lerp(torch.tensor(float(far * sky_factor)), crop.sky)).exp()


def _sample_airlight(rng: Generator, size: int) -> Tensor:
    """Return a 3×`size`×`size` airlight: uniform gray, or tinted and usually nonuniform."""
    if rng.random() < 0.48:
        return torch.full((3, size, size), min(rng.triangular(0.65, 0.95, 1.12), 1.0))
    level = min(rng.triangular(0.42, 0.8, 1.05), 1.0)
    airlight = torch.full((3, size, size), level)
    # The tint ranges from yellow smog to blue aerial perspective, and is rarely green or magenta.
    blue = rng.choice([rng.normal(0.02, 0.04), rng.uniform(-0.2, 0.35)], p=[0.65, 0.35])
    green = rng.normal(0, 0.012 + 0.1 * abs(blue))
    airlight *= torch.tensor([-blue, green, blue]).float().exp()[:, None, None]
    airlight *= (level / airlight.max()) ** 0.7
    if rng.random() < 0.7:
        airlight *= torch.linspace(1, rng.uniform(0.7, 1.05), size)[:, None]
        airlight *= 1 + sample_smooth_noise(rng, size, 3) * rng.uniform(0, 0.05)
        # The hue of a sky usually changes with the height above the horizon.
        red_shift = torch.linspace(-1, 1, size)[:, None] * rng.normal(0.01, 0.04)
        red_shift = red_shift + sample_smooth_noise(rng, size, 3) * rng.uniform(0, 0.02)
        airlight *= 1 + red_shift * torch.tensor([1.0, 0, -1])[:, None, None]
        airlight[1:2] *= 1 + sample_smooth_noise(rng, size, 3) * rng.uniform(0, 0.015)
    return airlight.clamp(0, 1)
