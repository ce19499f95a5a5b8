"""Deblurring without a kernel, and with the artifacts of real cameras."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from dpe_cli import deblur
from dpe_cli.errors import format_with_flags
from dpe_cli.io.kernels import load_kernel
from dpe_cli.tasks.deblur.blind.estimation import estimate_blur
from dpe_cli.tasks.deblur.blind.pyramid import estimate_kernel
from dpe_cli.tasks.deblur.blind.regions import RegionSelector
from dpe_cli.tasks.deblur.kernel_mismatch import CELL_SIZE, compute_mismatch_map
from support.baselines import deblur_richardson_lucy
from support.degradations import CAMERA_FAULTS, sample_shake_kernel
from support.metrics import compute_aligned_psnr, compute_psnr
from tests.helpers import (
    assert_converges,
    compute_similarity,
    convert_to_readonly,
    run_with_records,
    simulate_blur,
    to_uint8,
)

SHARP_IMAGE = data.camera()[60:340, 130:410] / 255
NOISE_SIGMA = 0.004

ignore_mismatch_warning = pytest.mark.filterwarnings("ignore:the estimated blur")


def run_blind_deblur(pixels):
    """Return the result, the stage records and the estimated kernel."""
    kernels = []
    result, records = run_with_records(deblur, pixels, on_kernel=kernels.append)
    return result, records, kernels[0]


@pytest.mark.parametrize("seed_or_spec", [0, 1, 2, "disk:4", "motion:15,30"])
@ignore_mismatch_warning
def test_blur_is_estimated_and_removed(seed_or_spec):
    if isinstance(seed_or_spec, str):
        kernel = load_kernel(seed_or_spec)
    else:
        kernel = sample_shake_kernel(np.random.default_rng(seed_or_spec))
    pixels, ground_truth = simulate_blur(SHARP_IMAGE, kernel, NOISE_SIGMA)
    result, records, estimate = run_blind_deblur(pixels)
    assert_converges(records)
    assert compute_similarity(estimate, kernel) > 0.75
    input_psnr = compute_aligned_psnr(pixels / 255, ground_truth)
    assert compute_aligned_psnr(result / 255, ground_truth) > input_psnr + 3


def test_long_kernel_is_estimated_from_a_few_regions_of_a_large_image():
    sharp = np.pad(data.camera() / 255, ((0, 0), (300, 0)), constant_values=0.5)
    kernel = sample_shake_kernel(np.random.default_rng(2), 50)
    pixels, _ = simulate_blur(sharp, kernel, NOISE_SIGMA)
    selector = RegionSelector(pixels, region_size=256, region_count=2)
    assert selector.select_regions(1).gray.shape == (2, 256, 256)
    assert compute_similarity(estimate_kernel(selector).kernel, kernel) > 0.7


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (data.camera()[:256, 100:356], "no blur was found"),
        (data.astronaut()[:256, 100:356], "no blur was found"),
        (np.full((90, 90, 3), 77, np.uint8), "no blur was found"),
        (np.zeros((90, 90, 4), np.uint8), "no blur was found"),
        (np.random.default_rng(0).normal(0.5, 0.02, (99, 120)), "no blur was found"),
        (np.tile(np.linspace(0.2, 0.8, 200), (150, 1)), "too few edges"),
        (data.camera()[:40], "too small"),
        (data.camera()[:1, :1], "too small"),
    ],
)
def test_image_without_detectable_blur_is_unchanged(pixels, cause):
    with pytest.warns(UserWarning, match=cause):
        result, records, kernel = run_blind_deblur(pixels)
    np.testing.assert_array_equal(result, pixels)
    assert (records, kernel.tolist()) == ([], [[1]])


def test_warning_names_the_kernel_parameter_or_its_flag():
    warning = estimate_blur(SHARP_IMAGE[:40], intensity_scale=1).warning
    assert " kernel" in warning
    assert " --kernel" in format_with_flags(warning)


def test_small_sharp_subject_in_a_large_blurred_image_is_unchanged(psf, rng, force_local_pass):
    force_local_pass(None)
    composite = ndimage.convolve(data.camera() / 255, psf)
    subject = np.s_[130:190, 250:330]
    composite[subject] = data.text()[:60, :80] / 255 * 1.4 - 0.1
    pixels = to_uint8((composite + rng.normal(0, 0.003, composite.shape)).clip(0, 1))
    with pytest.warns(UserWarning, match="does not fit"):
        result = deblur(pixels)
    assert compute_psnr(result[subject], pixels[subject]) > 35
    assert compute_psnr(result[200:], pixels[200:]) < 35


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, ">f4"])
def test_estimate_does_not_depend_on_dtype_or_exposure(psf, dtype):
    pixels, _ = simulate_blur(SHARP_IMAGE, psf, NOISE_SIGMA)
    underexposed, _ = convert_to_readonly(pixels / 4, dtype)
    result, _, kernel = run_blind_deblur(underexposed)
    assert result.dtype == underexposed.dtype
    assert compute_similarity(kernel, estimate_blur(pixels, 1).kernel.numpy()) > 0.9


@ignore_mismatch_warning
def test_transparent_pixels_are_ignored(psf, rng):
    gray, _ = simulate_blur(SHARP_IMAGE, psf, NOISE_SIGMA)
    pixels = np.dstack([gray, np.full_like(gray, 255)])
    pixels[:60, :90, 1] = 0
    modified = pixels.copy()
    modified[:60, :90, 0] = rng.integers(256, size=(60, 90))
    result, _, kernel = run_blind_deblur(pixels)
    visible_mask = pixels[..., 1] > 0
    np.testing.assert_array_equal(result[visible_mask], deblur(modified)[visible_mask])
    assert compute_similarity(kernel, psf) > 0.75


def test_mismatch_map_marks_the_sharp_half_for_any_tile_size(psf):
    gray = ndimage.convolve(SHARP_IMAGE, psf).astype(np.float32)[:270, :275]
    gray[:, 140:] = SHARP_IMAGE[:270, 140:275]
    kernel = torch.from_numpy(psf).float()
    untiled = compute_mismatch_map(gray, kernel, 0.002).weights
    tiled = compute_mismatch_map(gray, kernel, 0.002, tile_size=100).weights
    np.testing.assert_allclose(tiled, untiled, atol=0.1)
    assert untiled[:, : 90 // CELL_SIZE].mean() < 0.1
    assert untiled[:, 160 // CELL_SIZE :].mean() > 0.6


@pytest.mark.parametrize("fault_name", CAMERA_FAULTS)
def test_deblur_outperforms_richardson_lucy_under_camera_faults(fault_name):
    true_kernel = sample_shake_kernel(np.random.default_rng(4), 20)
    sharp = data.astronaut()[20:280, 100:360] / 255
    pixels, ground_truth, kernel = CAMERA_FAULTS[fault_name](sharp, true_kernel, 1)
    result, records = run_with_records(deblur, pixels, kernel)
    assert not any(record.refused for record in records)
    baseline_psnr = compute_psnr(deblur_richardson_lucy(pixels, kernel), ground_truth)
    assert compute_psnr(result, ground_truth) > baseline_psnr + 1.5
