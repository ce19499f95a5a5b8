"""The detection of NaN, no-data values and isolated outliers."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from dpe_cli.imaging.invalid_pixels import detect_invalid_pixels
from dpe_cli.imaging.kernels import create_gaussian_kernel
from support.star_fields import simulate_star_field


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_corrupted_pixels_are_detected_in_any_unit(image, seed):
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-10, 10)
    pixels, expected = (image * unit).astype(np.float32), np.zeros(image.shape[:2], bool)
    if seed % 2:
        columns = slice(rng.integers(1, 120))
        pixels[:, columns], expected[:, columns] = rng.choice([-1, -9999, 1e6]) * unit, True
    rows, columns = rng.integers(150, size=8), rng.integers(125, 170, size=8)
    values = rng.choice([-1, 1], 8) * 10 ** rng.uniform(0.7, 8, 8) * unit
    pixels[rows, columns, rng.integers(3, size=8)], expected[rows, columns] = values, True
    np.testing.assert_array_equal(detect_invalid_pixels(pixels), expected)


def test_two_no_data_values_and_a_hot_column_are_detected(image):
    pixels = np.rint(image * 4095).astype(np.float32)
    pixels[:5], pixels[-5:], pixels[:, 70] = -32768, -9999, 65535
    expected = (pixels < 0) | (pixels > 4095)
    np.testing.assert_array_equal(detect_invalid_pixels(pixels), expected.any(axis=2))


@pytest.mark.parametrize("name", ["astronaut", "hubble_deep_field", "text", "moon", "checkerboard"])
@pytest.mark.parametrize(("gain", "offset"), [(1 / 255, 0), (1, 0), (2 / 255, -1), (257, 0)])
def test_photos_and_graphics_have_no_invalid_pixels(name, gain, offset):
    pixels = np.atleast_3d(getattr(data, name)()).astype(np.float32) * gain + offset
    assert detect_invalid_pixels(pixels.astype(np.uint16) if gain == 257 else pixels) is None


@pytest.mark.parametrize("sigma", [0.6, 1, 3])
def test_stars_are_valid(sigma):
    counts, _ = simulate_star_field(create_gaussian_kernel(sigma), 50, (1e2, 1e7))
    assert detect_invalid_pixels(counts[..., None]) is None


def test_a_light_source_in_a_photo_is_valid(image):
    scene = image.copy()
    scene[50:54, 60:64] = 1e4
    assert detect_invalid_pixels(ndimage.gaussian_filter(scene, (0.8, 0.8, 0))) is None


def test_pixels_outside_the_mask_are_not_examined(image):
    pixels, mask = image.copy(), np.ones(image.shape[:2], bool)
    pixels[:20], mask[:20] = np.nan, False
    assert detect_invalid_pixels(pixels, mask) is None
