"""The initial estimates of the medium and the transmission."""

import numpy as np
import pytest
import torch

from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.haze.medium import Air
from dpe_cli.tasks.scattering.haze_lines import estimate_transmission
from dpe_cli.tasks.scattering.water.medium import Water, create_jerlov_attenuations
from tests.tasks.scattering.cases import HAZE, SEAWATER, create_color


@pytest.mark.parametrize("medium", [HAZE, SEAWATER])
def test_scattering_matches_the_image_formation_model(medium):
    radiance, transmission = torch.rand(1, 3, 9, 7), 0.3 + 0.7 * torch.rand(1, 1, 9, 7)
    per_channel = transmission ** (1 if medium.attenuation is None else medium.attenuation)
    expected = per_channel * radiance + (1 - per_channel) * medium.airlight
    scattering = Scattering(medium, transmission)
    torch.testing.assert_close(scattering.apply(radiance), expected)
    torch.testing.assert_close(scattering.recover_radiance(expected), radiance)


@pytest.mark.parametrize("medium", [HAZE, SEAWATER])
def test_haze_lines_are_exact_if_every_color_occurs_without_haze(medium):
    palette = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.7, 0.2], [0.1, 0.2, 0.5], [0.3, 0.1, 0.05]])
    radiance = palette[torch.randint(4, (1, 40, 60))].movedim(3, 1)
    transmission = torch.linspace(0.25, 1, 40)[:, None].expand(1, 1, 40, 60)
    estimate = estimate_transmission(Scattering(medium, transmission).apply(radiance), medium)
    torch.testing.assert_close(estimate.transmission, transmission, atol=1e-3, rtol=0)
    assert estimate.confidence.min() > 0.5


def test_haze_line_at_a_single_distance_has_low_confidence():
    radiance = create_color(0.9, 0.1, 0.1).repeat(1, 1, 40, 60)
    transmission = torch.linspace(0.25, 1, 40)[:, None].repeat(1, 1, 1, 60)
    radiance[..., :20], transmission[..., :20] = create_color(0.1, 0.7, 0.2), 0.5
    _, confidence = estimate_transmission(Scattering(HAZE, transmission).apply(radiance), HAZE)
    assert confidence[..., :20].max() < 0.05
    assert confidence[..., 20:].min() > 0.9


def test_confidence_is_independent_of_the_summation_order(image):
    observed = Scattering(HAZE, torch.full((1, 1, 128, 128), 0.6)).apply(
        to_tensor(image[:128, :128])
    )
    _, confidence = estimate_transmission(observed, HAZE)
    _, flipped_confidence = estimate_transmission(observed.flip(2), HAZE)
    assert torch.equal(flipped_confidence.flip(2), confidence)


@pytest.mark.parametrize("medium_type", [Air(), Water()])
def test_images_of_a_batch_are_estimated_independently(medium_type):
    images = torch.rand(3, 3, 32, 48) * torch.rand(3, 3, 1, 1)
    batched = estimate_transmission(images, medium_type.estimate_medium(images))
    single = estimate_transmission(images[1:2], medium_type.estimate_medium(images[1:2]))
    for actual, expected in zip(batched, single, strict=True):
        assert (actual[1:2] - expected).abs().mean() < 1e-4


@pytest.mark.parametrize(("medium_type", "medium"), [(Air(), HAZE), (Water(), SEAWATER)])
def test_airlight_is_estimated_from_the_most_distant_region(image, medium_type, medium):
    transmission = torch.linspace(-0.3, 0.9, 128).clamp(0.01, 1)[:, None]
    observed = Scattering(medium, transmission).apply(to_tensor(image[:128, :128]))
    airlight = medium_type.estimate_medium(observed).airlight
    torch.testing.assert_close(airlight, medium.airlight, atol=0.03, rtol=0)


def test_ocean_water_attenuates_red_more_than_coastal_water(rng):
    radiance = to_tensor(np.kron(rng.random((64, 64, 1)), np.ones((2, 2, 3))))
    transmission = torch.linspace(-0.2, 1, 128).clamp(0.01, 1)[:, None]
    media = [
        Medium(create_color(0.05, 0.4, 0.7), create_jerlov_attenuations()[1:2]),
        Medium(create_color(0.4, 0.6, 0.4), create_jerlov_attenuations()[7:8]),
    ]
    ocean, coast = (
        Water().estimate_medium(Scattering(medium, transmission).apply(radiance)).attenuation
        for medium in media
    )
    assert ocean[0, 0] > 1.5 * coast[0, 0]
    assert (ocean.min(), coast.min()) == (1, 1)
