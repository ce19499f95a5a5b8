"""The normalization of value ranges."""

import numpy as np
import pytest
import torch

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.kernels import create_gaussian_kernel
from dpe_cli.imaging.tensors import to_tensor
from support.star_fields import simulate_star_field
from tests.helpers import convert_to_readonly, to_uint8


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, ">f4"])
def test_an_ordinary_photo_gets_the_identity(image, dtype):
    assert Exposure.estimate(convert_to_readonly(to_uint8(image), dtype)[0]) == Exposure()


@pytest.mark.parametrize("seed", range(20))
def test_any_affine_range_is_mapped_into_the_bounds_and_back(image, seed):
    rng = np.random.default_rng(seed)
    pixels = (image - rng.choice([0, 0.1, 0.5, 1])) * 10 ** rng.uniform(-20, 20)
    exposure, values = Exposure.estimate(pixels), to_tensor(pixels)
    normalized = exposure.normalize(values)
    assert exposure.bounds[0] - 1e-6 <= normalized.min()
    assert 0.49 < normalized.max() <= min(exposure.bounds[1], 1.3) + 1e-6
    tolerance = 1e-6 * np.abs(pixels).max()
    torch.testing.assert_close(exposure.denormalize(normalized), values, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("peak", "expected"), [(975, 1023), (4095, 4095), (16384, 65535)])
def test_white_of_uint16_is_that_of_the_smallest_sensor_that_fits(image, peak, expected):
    exposure = Exposure.estimate(np.rint(image / image.max() * peak).astype(np.uint16))
    assert exposure.white_level * 65535 == pytest.approx(expected)


def test_the_scale_of_a_star_field_resolves_its_noise_in_every_dtype():
    counts = simulate_star_field(create_gaussian_kernel(1.3), 60, (2e3, 4e5)).counts[..., None]
    for pixels, unit in [(counts, 1), (counts.astype(np.uint16), 65535)]:
        exposure = Exposure.estimate(pixels, noise=8 / unit)
        assert exposure.source_level
        assert exposure.scale * unit == pytest.approx(255 * 8)


def test_a_few_overshooting_values_do_not_change_the_map(image):
    pixels = image.copy()
    pixels[0, :2] = [[-0.2], [1.2]]
    exposure = Exposure.estimate(pixels)
    assert (exposure.black_level, exposure.scale) == (0, 1)
    assert exposure.bounds[0] <= -0.2
    assert exposure.bounds[1] >= 1.2
