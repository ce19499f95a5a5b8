import numpy as np
import pytest
from scipy import ndimage

from dpe_cli.training.camera.capture import (
    add_noise_bias,
    simulate_blurred_capture,
    simulate_noisy_capture,
)
from dpe_cli.training.camera.optics import BlurRange

BLUR_RANGE = BlurRange(40, mild_probability=0.5, sharp_probability=0.15, layer_probability=0.25)


@pytest.fixture(scope="module")
def image():
    texture = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(128, 160, 3)), (2, 2, 1)
    )
    return (0.4 + 3 * texture).clip(0, 1).astype(np.float32)


def simulate_capture(rng, image, has_blur):
    if has_blur:
        return simulate_blurred_capture(rng, image, BLUR_RANGE)
    return simulate_noisy_capture(rng, image)


def simulate_captures(image, has_blur):
    return [simulate_capture(np.random.default_rng(seed), image, has_blur) for seed in range(80)]


@pytest.mark.parametrize("has_blur", [False, True])
def test_captures_range_from_clean_to_heavily_degraded(image, has_blur):
    errors = []
    for pixels, ground_truth in simulate_captures(image, has_blur):
        assert (pixels.dtype, ground_truth.dtype) == (np.uint8, np.float32)
        assert pixels.shape == ground_truth.shape == image.shape
        assert -1e-5 <= ground_truth.min() <= ground_truth.max() <= 1 + 1e-5
        errors.append((pixels - 255 * ground_truth).std())
    assert 0.02 < np.mean(np.array(errors) < 0.3) < 0.2
    assert max(errors) > 20


def test_noise_does_not_shift_the_brightness(image):
    captures = simulate_captures(image, has_blur=False)
    errors = [pixels - 255 * truth for pixels, truth in captures]
    assert np.percentile([abs(error.mean()) / (error.std() + 1) for error in errors], 90) < 0.05


def test_capture_depends_only_on_the_seed(image):
    first, second = (simulate_capture(np.random.default_rng(3), image, True) for _ in range(2))
    np.testing.assert_array_equal(first.pixels, second.pixels)


def test_noise_bias_is_the_mean_of_clipped_noise():
    clean = np.zeros((200, 200, 3), np.float32)
    clean[100:] = 0.5
    noise = 0.1 * np.random.default_rng(0).standard_normal(clean.shape, dtype=np.float32)
    biased = add_noise_bias(clean, (clean + noise).clip(0, 1))
    assert biased[:100] == pytest.approx(0.1 / np.sqrt(2 * np.pi), abs=0.002)
    assert biased[100:] == pytest.approx(0.5, abs=0.002)
