"""An estimated kernel is accepted only on evidence that the image is blurred."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from dpe_cli import deblur
from dpe_cli.io.kernels import load_kernel
from dpe_cli.tasks.deblur.blind import estimation
from dpe_cli.tasks.deblur.blind.image_evidence import compute_edge_steepness, compute_periodicity
from dpe_cli.tasks.deblur.blind.kernel_evidence import measure_kernel_evidence
from dpe_cli.tasks.deblur.blind.regions import RegionSelector
from support.degradations import add_noise, blur_image, sample_shake_kernel
from support.metrics import compute_aligned_psnr, compute_psnr
from support.patterns import PATTERNS, draw_pattern, sample_pattern
from tests.helpers import to_uint8

PHOTO = data.camera()[60:340, 130:410] / 255


def select_regions(pixels):
    return RegionSelector(pixels).select_regions(1)


def assert_unharmed(pixels):
    """Assert that no kernel is applied, and that any local pass changes little."""
    blur_models = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result = deblur(pixels, on_blur_model=blur_models.append)
    assert blur_models in (["none"], ["local"])
    assert np.array_equal(result, pixels) or compute_psnr(result, pixels) > 38


def assert_unchanged(pixels, cause="unchanged"):
    with pytest.warns(UserWarning, match=cause):
        np.testing.assert_array_equal(deblur(pixels), pixels)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", PATTERNS)
def test_sharp_pattern_is_unchanged(name, seed):
    assert_unchanged(sample_pattern(name, seed, max_size=160))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["astronaut", "brick", "camera", "coffee", "grass", "text"])
def test_crop_of_a_sharp_photo_is_unharmed(name, seed):
    pixels, rng = getattr(data, name)(), np.random.default_rng(seed)
    height, width = rng.integers(128, 172, 2)
    top, left = rng.integers(np.subtract(pixels.shape[:2], (height, width)))
    assert_unharmed(pixels[top : top + height, left : left + width])


def test_fabric_with_a_varying_period_is_unchanged():
    rows, columns = np.indices((200, 200)) / 200
    weave = np.sin(150 * (rows + columns) ** 1.2) * np.sin(120 * (rows - columns + 1) ** 1.3)
    pixels = add_noise(0.5 + 0.3 * weave, 0.01, seed=0)
    assert compute_periodicity(select_regions(pixels)) < estimation.MAX_PERIODICITY
    assert_unchanged(pixels)


def test_barcode_through_a_soft_lens_gets_no_kernel_and_is_not_harmed():
    barcode = 0.15 + 0.7 * draw_pattern("barcode", 427, 280, 25)
    pixels = add_noise(ndimage.gaussian_filter(barcode, 0.9), 0.006, seed=0)
    blur_models, expected = [], to_uint8(barcode)
    result = deblur(pixels, on_blur_model=blur_models.append)
    assert blur_models == ["local"]
    assert compute_psnr(result, expected) > compute_psnr(pixels, expected)


def test_shallow_depth_of_field_keeps_the_subject_and_restores_the_rest():
    composite = ndimage.convolve(PHOTO, load_kernel("disk:4"))
    composite[100:170, 80:160] = PHOTO[100:170, 80:160]
    pixels, subject, blur_models = add_noise(composite, 0.004, seed=0), np.s_[104:166, 84:156], []
    result, expected = deblur(pixels, on_blur_model=blur_models.append), to_uint8(PHOTO)
    assert blur_models == ["local"]
    assert compute_psnr(result[subject], pixels[subject]) > 35
    assert compute_psnr(result, expected) > compute_psnr(pixels, expected) + 1


@pytest.mark.parametrize(
    ("image", "cause"),
    [(PHOTO, "no blur was found"), (draw_pattern("sinusoid", 0, 128, 30), "periodic pattern")],
)
def test_sharp_or_periodic_image_skips_the_search(image, cause, monkeypatch):
    monkeypatch.setattr(estimation, "estimate_kernel", estimate_kernel := Mock())
    assert cause in estimation.estimate_blur(image, intensity_scale=1).warning
    estimate_kernel.assert_not_called()


@pytest.mark.parametrize(("name", "seed"), [("barcode", 5), ("qr-code", 2), ("text", 4)])
@pytest.mark.filterwarnings("ignore:the estimated blur does not fit")
def test_blurred_pattern_is_restored(name, seed):
    kernel = sample_shake_kernel(np.random.default_rng(seed + 7))
    pixels, ground_truth = blur_image(0.1 + 0.8 * draw_pattern(name, seed, 230), kernel, 0.004)
    input_psnr = compute_aligned_psnr(pixels, ground_truth)
    assert compute_aligned_psnr(deblur(pixels), ground_truth) > input_psnr + 3


@pytest.mark.parametrize("sigma", [1, 2, 4])
def test_steepness_of_gaussian_edges_matches_the_closed_form(sigma):
    disk = np.hypot(*np.indices((200, 200)) - 99.5) < 70
    steepness = compute_edge_steepness(select_regions(ndimage.gaussian_filter(disk / 1, sigma)))
    assert steepness == pytest.approx(np.hypot(sigma, 2) / np.hypot(sigma, 0.7), rel=0.1)


@pytest.mark.parametrize("angle", range(0, 180, 25))
def test_motion_in_any_direction_lowers_the_steepness(angle):
    pixels, _ = blur_image(PHOTO, load_kernel(f"motion:11,{angle}"))
    assert compute_edge_steepness(select_regions(pixels)) < estimation.BLURRED_STEEPNESS


def test_outline_of_transparency_is_not_an_edge():
    image = np.dstack([ndimage.gaussian_filter(PHOTO, 2), np.ones_like(PHOTO)])
    expected = compute_edge_steepness(select_regions(image))
    image[np.hypot(*np.indices(PHOTO.shape) - 140) > 120] = 0
    assert compute_edge_steepness(select_regions(image)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("angle", [0, 17, 45, 90])
def test_stripes_are_periodic_but_a_barcode_is_not(angle):
    stripes, barcode = (
        compute_periodicity(select_regions(draw_pattern(name, 1, 200, angle)))
        for name in ("stripes", "barcode")
    )
    assert barcode < estimation.MAX_PERIODICITY < stripes


def test_kernel_is_supported_only_by_an_image_that_it_blurred(psf):
    sharp, kernel = draw_pattern("qr-code", 2, 200), psf
    blurred_evidence, sharp_evidence = (
        measure_kernel_evidence(select_regions(image).gray, kernel)
        for image in (blur_image(sharp, psf).pixels, sharp)
    )
    assert blurred_evidence.overshoot < estimation.MAX_OVERSHOOT < sharp_evidence.overshoot
    assert blurred_evidence.cost_ratio < 1 < sharp_evidence.cost_ratio


def test_single_soft_shape_does_not_determine_a_kernel():
    blob = np.exp(-(np.hypot(*np.indices((140, 140)) - 70) ** 2) / 300)
    assert estimation.estimate_blur(add_noise(0.1 + 0.8 * blob, 0.002, seed=0), 1).mismatch is None
