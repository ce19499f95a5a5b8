"""Denoising through the Python function and the command."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from dpe_cli import DpeError, denoise
from dpe_cli.tasks.denoise.brightness import match_local_brightness
from support.degradations import add_noise
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, to_uint8

METHODS = ["ensemble", "paper", "classic"]


@pytest.fixture(scope="module")
def noisy(image):
    return add_noise(image, 0.04, seed=0)


@pytest.mark.parametrize("noise", [None, 10])
@pytest.mark.parametrize("method", METHODS)
def test_noise_is_removed_without_a_shift_in_brightness(image, noisy, method, noise):
    result, records = run_with_records(denoise, noisy, method=method, noise=noise)
    if method != "paper":
        assert_converges(records)
    assert compute_psnr(result, image) > compute_psnr(noisy, image) + 3
    np.testing.assert_allclose(result.mean(axis=(0, 1)), noisy.mean(axis=(0, 1)), atol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_clean_image_stays_above_40_db(image, method):
    assert compute_psnr(denoise(to_uint8(image), method=method), image) > 40


def test_fast_runs_fewer_stages(image, noisy):
    runs = [run_with_records(denoise, noisy, fast=fast) for fast in (True, False)]
    fast_count, full_count = (sum(r.phase == "learned" for r in records) for _, records in runs)
    assert 0 < fast_count < full_count
    assert compute_psnr(runs[0][0], image) > compute_psnr(noisy, image) + 2


def test_strength_interpolates_from_the_input(noisy):
    pixels = noisy / 255
    expected = 0.75 * pixels + 0.25 * denoise(pixels)
    np.testing.assert_allclose(denoise(pixels, strength=0.25), expected, atol=1e-6)


@pytest.mark.parametrize("keywords", [{"strength": 0}, {"noise": 0}])
def test_zero_returns_the_input_without_a_stage(noisy, keywords):
    result, records = run_with_records(denoise, noisy, **keywords)
    np.testing.assert_array_equal(result, noisy)
    assert records == []


@pytest.mark.parametrize("keywords", [{"strength": 1.5}, {"strength": -1}, {"noise": 300}])
def test_value_out_of_range_is_rejected(noisy, keywords):
    with pytest.raises(DpeError, match=f"{next(iter(keywords))} must be a number from 0 to"):
        denoise(noisy, **keywords)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9, 3), (7, 2, 1), (33, 17, 4)])
def test_tiny_image_keeps_its_shape(rng, shape, method):
    pixels = rng.integers(100, 120, shape, np.uint8)
    result = denoise(pixels, method=method)
    assert result.shape == shape
    assert 95 <= result.min() <= result.max() <= 125


def test_noise_beyond_black_and_white_is_removed(rng):
    scene = np.repeat([[0.0, 1.0]], 96, axis=0).repeat(48, axis=1)
    result = denoise(scene + rng.normal(0, 0.03, scene.shape), method="classic")
    assert compute_psnr(result, scene) > 38
    assert result[:, :40].mean() == pytest.approx(0, abs=0.002)


def test_bright_point_keeps_its_flux(rng):
    stars = np.zeros((96, 96))
    stars[40, 50] = 3000
    pixels = ndimage.gaussian_filter(stars, 1.5) + rng.normal(0.02, 0.002, stars.shape)
    assert denoise(pixels)[30:50, 40:60].sum() == pytest.approx(3008, rel=0.002)


def test_rejected_proposal_falls_back_to_classic(noisy, create_corrupt_weights):
    weights = create_corrupt_weights(lambda tensor: tensor * torch.nan, task="blind")
    np.testing.assert_array_equal(denoise(noisy, weights=weights), denoise(noisy, method="classic"))


def test_brightness_correction_removes_an_offset_and_keeps_detail():
    y = 0.4 + 0.2 * torch.rand(1, 3, 101, 75)
    offset = torch.tensor([0.02, 0, -0.01]).view(1, 3, 1, 1)
    torch.testing.assert_close(match_local_brightness(y + offset, y), y)
    assert match_local_brightness(torch.full_like(y, 0.5), y).std() < 0.003


def test_command_matches_the_function_and_reports_the_noise(run_dpe, noisy):
    Image.fromarray(noisy).save("in.png")
    exit_code, stdout, _ = run_dpe("denoise", "in.png", "--json", "--plot", "p.png")
    summary = json.loads(stdout)
    assert (exit_code, summary["changed"], summary["all_met"]) == (0, True, True)
    assert summary["noise"] == pytest.approx(0.04 * 255, rel=0.15)
    np.testing.assert_array_equal(Image.open("in_denoise.png"), denoise(noisy))
