"""The color transform, and the color corrections of air and water."""

import pytest
import torch

from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.color_transform import ColorTransform, apply_soft_clip
from dpe_cli.tasks.scattering.haze.postprocessing import limit_purple_cast, match_airlight_to_sky
from dpe_cli.tasks.scattering.water.color_correction import (
    estimate_color_correction,
    limit_warm_cast,
)
from tests.tasks.scattering.cases import create_color


@pytest.mark.parametrize("max_value", [1, 6])
def test_soft_clip_is_monotonic_and_bounded(max_value):
    values = torch.linspace(-0.3, 1.3, 300) * max_value
    clipped = apply_soft_clip(values, torch.full_like(values, max_value / 2), max_value)
    assert 0 < clipped.min() < clipped.max() < max_value
    assert (clipped[30:-30].diff() > 0).all()


@pytest.mark.parametrize("max_value", [1, 6])
def test_soft_clip_keeps_values_that_equal_the_input(max_value):
    values = torch.linspace(0, max_value, 99)
    clipped = apply_soft_clip(values, values, max_value)
    torch.testing.assert_close(clipped, values, atol=1e-6 * max_value, rtol=0)


def test_transform_with_weight_zero_is_the_identity():
    radiance = torch.rand(2, 3, 8, 8)
    transform = ColorTransform(torch.randn(2, 3, 3), *torch.randn(2, 2, 3, 1, 1))
    torch.testing.assert_close(transform.scale_effect(0).apply(radiance, radiance), radiance)


@pytest.mark.parametrize(
    ("warm_row_count", "input_red", "expected_cast"),
    [(50, 0.1, 0.02), (1, 0.1, 0.2), (50, 0.6, 0.2)],
)
def test_warm_cast_is_kept_only_in_small_regions_or_for_a_warm_input(
    warm_row_count, input_red, expected_cast
):
    radiance = create_color(0.2, 0.5, 0.6).repeat(1, 1, 100, 100)
    radiance[..., :warm_row_count, :] = create_color(0.7, 0.5, 0.45)
    thumbnail = create_color(input_red, 0.5, 0.5).expand_as(radiance)
    transform = limit_warm_cast(ColorTransform.create_identity(radiance), radiance, thumbnail)
    result = transform.apply_affine(radiance)
    torch.testing.assert_close(result[..., -1, :], radiance[..., -1, :])
    red, green, _ = result[0, :, 0, 0].tolist()
    assert red - green == pytest.approx(expected_cast, abs=1e-3)


def test_purple_cast_of_the_sky_is_not_amplified():
    sky = create_color(0.72, 0.71, 0.76).repeat(1, 1, 32, 32)
    transmission, original = torch.full((1, 1, 32, 32), 0.3), Medium(torch.full_like(sky, 0.8))
    corrected = limit_purple_cast(original, sky, transmission)
    for medium, expected_cast in [(original, 0.01 / 0.3), (corrected, 0.01)]:
        red, green, _ = Scattering(medium, transmission).recover_radiance(sky)[0, :, 9, 9].tolist()
        assert red - green == pytest.approx(expected_cast, abs=1e-4)


@pytest.mark.parametrize(("color", "fraction"), [((0.7, 0.75, 0.85), 0.73), ((0.8, 0.8, 0.8), 0)])
def test_only_a_tinted_airlight_moves_toward_the_sky_color(color, fraction):
    airlight, transmission = (
        create_color(*color).repeat(1, 1, 32, 32),
        torch.full((1, 1, 32, 32), 0.2),
    )
    medium = match_airlight_to_sky(Medium(airlight), airlight - 0.05, transmission)
    torch.testing.assert_close(medium.airlight, airlight - 0.05 * fraction, atol=1e-3, rtol=0)


def test_histogram_stretch_does_not_amplify_a_channel_of_noise():
    radiance = torch.rand(1, 3, 64, 64) * create_color(0.5, 0.6, 0.01) + create_color(0, 0.3, 0.2)
    corrected = estimate_color_correction(radiance, None).apply_affine(radiance)
    minimum, maximum = corrected[0].flatten(1).aminmax(dim=1)
    assert (maximum - minimum)[:2].min() > 0.9
    assert (maximum - minimum)[2] < 0.06
