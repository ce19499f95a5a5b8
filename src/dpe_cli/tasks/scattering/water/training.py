"""The training configuration of underwater restoration: real pairs, and synthetic water."""

import math
from typing import override

import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.training import (
    ScatteringSample,
    ScatteringTraining,
    approximate_transmission,
    create_clear_sample,
    create_sample,
)
from dpe_cli.tasks.scattering.training_data import SceneCrop, sample_smooth_noise
from dpe_cli.tasks.scattering.water.color_correction import estimate_color_correction
from dpe_cli.tasks.scattering.water.medium import Water, create_jerlov_attenuations
from dpe_cli.training.degradations import sample_log_uniform

CLEAR_PROBABILITY = 0.2


class UnderwaterTraining(ScatteringTraining):
    """Trains the model of `underwater`."""

    medium_type = Water()

    @override
    def degrade_crop(self, rng: Generator, crop: SceneCrop) -> ScatteringSample:
        if crop.observed is not None:
            observed, ground_truth = _augment_pair(rng, crop.observed, crop.image)
            return create_sample(rng, observed, ground_truth, approximate_transmission(crop))
        if rng.random() < CLEAR_PROBABILITY:
            return create_clear_sample(rng, crop.image)

        # Land is browner than the sea floor. Without a white balance, the model would learn sepia.
        mean = crop.image.mean(dim=(1, 2), keepdim=True) + 0.02
        radiance = crop.image * (mean.mean() / mean) ** 0.8
        radiance = radiance.mean(dim=0).lerp(radiance, rng.uniform(0.4, 1)).clamp(0, 1)
        max_optical_depth = -math.log(rng.uniform(0.08, 0.7))
        distance = torch.lerp(torch.tensor(rng.uniform(0.1, 0.8)), torch.ones(1), crop.depth)
        transmission = (-max_optical_depth * distance - 4 * crop.sky).exp()
        greenness = rng.random()
        observed, airlight = _simulate_water(rng, radiance, transmission, greenness)

        # The ground truth keeps water in the distance, but with a clear blue color.
        blue = _create_color(0.12, 0.44 + 0.1 * greenness, 0.62 - 0.06 * greenness)
        clear_water = Medium(blue * airlight.amax(dim=0) / 0.7)
        target_transmission = (transmission**0.8).clamp_min(0.25).lerp(torch.tensor(0.4), crop.sky)
        remaining_transmission = transmission / target_transmission.maximum(transmission)
        target = Scattering(clear_water, remaining_transmission).apply(radiance)[None]
        corrected = estimate_color_correction(target, None).apply(target, target)
        ground_truth = target.lerp(corrected, 0.7)[0]
        return create_sample(rng, observed, ground_truth, target_transmission, airlight)


def _simulate_water(
    rng: Generator, radiance: Tensor, transmission: Tensor, greenness: float
) -> tuple[Tensor, Tensor]:
    """Return `radiance` seen through random water, and that water's airlight.

    `greenness` ranges from 0 for the open ocean to 1 for turbid coastal water.
    """
    size = radiance.shape[-1]
    green = min(0.4 + 1.3 * greenness, 1)
    blue = min(1.75 - 1.5 * greenness, 1) * rng.uniform(0.3 if greenness > 0.85 else 0.9, 1)
    red_ratio = rng.choice([rng.uniform(0, 0.15), rng.uniform(0.1, 0.5 + 0.45 * greenness)])
    hue = _create_color(red_ratio * green, green, blue)
    airlight = hue * rng.uniform(0.35, 0.95)
    airlight = airlight * torch.linspace(1, rng.uniform(0.55, 1.1), size)[:, None]
    airlight = airlight * (1 + sample_smooth_noise(rng, size, 3) * rng.uniform(0, 0.12))
    airlight = airlight.clamp(0, 1)
    # The illumination has passed through the same water.
    radiance = radiance * (hue + 0.01) ** rng.uniform(0.2, 1) * rng.uniform(0.65, 1.15)
    attenuations = create_jerlov_attenuations()
    type_index = round(greenness * (len(attenuations) - 1))
    medium = Medium(airlight, attenuations[type_index] ** rng.uniform(0.1, 0.6))
    observed = Scattering(medium, transmission).apply(radiance)
    # The water's color is often outside the sRGB gamut, so that red is clipped at 0.
    observed[0] -= rng.uniform(0, 0.15) * (rng.random() < 0.3) * (1 - red_ratio) * observed[1]
    return observed.clamp(0, 1), airlight


def _augment_pair(rng: Generator, observed: Tensor, ground_truth: Tensor) -> tuple[Tensor, Tensor]:
    """Vary the tone, the turbidity, the tint and the exposure of one of the few real pairs."""
    gamma = sample_log_uniform(rng, 0.85, 1.15)
    observed, ground_truth = observed**gamma, _remove_magenta(ground_truth) ** gamma
    observed = observed.lerp(ground_truth, rng.uniform(-0.15, 0.4) * (rng.random() < 0.25))
    airlight = observed.mean(dim=(1, 2), keepdim=True) * _create_color(*rng.lognormal(0, 0.15, 3))
    observed = airlight.lerp(observed, min(rng.uniform(0.6, 1.6), 1))
    observed = observed * _create_color(*rng.lognormal(0, 0.05, 3)) * rng.uniform(0.85, 1.1)
    return observed, ground_truth


def _remove_magenta(ground_truth: Tensor) -> Tensor:
    """Raise green to min(red, blue). Other tools made the targets, and some overcorrect green."""
    red, green, blue = ground_truth
    return torch.stack([red, green.maximum(red.minimum(blue)), blue])


def _create_color(*channels: float) -> Tensor:
    return torch.tensor(channels, dtype=torch.float32)[:, None, None]
