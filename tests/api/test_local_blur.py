"""Blind deblurring by the shipped blind model, with the kernel search disabled."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli import deblur
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.kernels import create_disk_kernel, create_motion_kernel
from dpe_cli.models.registry import BLIND_MODEL
from dpe_cli.models.weights import load_weights
from dpe_cli.tasks.deblur.blind.estimation import create_unchanged_estimate
from dpe_cli.tasks.deblur.previews import get_coarsest_reduction
from dpe_cli.tasks.deblur.selection import select_local_pass
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, to_uint8

SHARP_IMAGE = (data.astronaut()[:224, 100:324] / 255).astype(np.float32)


@pytest.fixture(autouse=True)
def _disable_kernel_search(monkeypatch):
    estimate = create_unchanged_estimate("no kernel")
    monkeypatch.setattr("dpe_cli.tasks.deblur.passes.estimate_uniform_blur", lambda *_: estimate)


def blur_in_linear_light(image, kernel):
    return cv2.filter2D(image**2.2, -1, kernel / kernel.sum()).clip(0, 1) ** (1 / 2.2)


def select_pass(pixels, exposure=None):
    model = load_weights(BLIND_MODEL.get_path(), torch.device("cpu"))
    return select_local_pass(pixels, exposure or Exposure(), model)


@pytest.mark.parametrize("kernel", [create_disk_kernel(3), create_motion_kernel(11, 30)])
def test_blurred_half_is_restored_and_sharp_half_is_kept(kernel):
    pixels = to_uint8(blur_in_linear_light(SHARP_IMAGE, kernel))
    expected = to_uint8(SHARP_IMAGE)
    pixels[:, :100] = expected[:, :100]
    result, records = run_with_records(deblur, pixels)
    assert_converges(records)
    before, after = (compute_psnr(each[:, 110:], expected[:, 110:]) for each in (pixels, result))
    assert after > before + 1
    assert compute_psnr(result[:, :85], expected[:, :85]) > 35


@pytest.mark.parametrize("noise", [0, 0.02])
def test_sharp_image_gets_no_pass(rng, noise):
    noisy = SHARP_IMAGE + rng.normal(0, noise, SHARP_IMAGE.shape)
    assert select_pass(to_uint8(noisy.clip(0, 1))) is None


def test_wide_blur_is_restored_on_a_reduced_image():
    blurred = blur_in_linear_light(SHARP_IMAGE, create_motion_kernel(15, 0))
    assert select_pass(to_uint8(blurred)).reduction == 1
    enlarged = cv2.resize(blurred, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    assert select_pass(to_uint8(enlarged.clip(0, 1))).reduction >= 4


def test_mild_blur_is_found_although_coarse_previews_are_sharp():
    blurred = blur_in_linear_light(SHARP_IMAGE, create_motion_kernel(7, 60))
    assert select_pass(to_uint8(np.pad(blurred, ((0, 800), (0, 800), (0, 0)), "edge"))) is not None


def test_dark_scene_of_high_bit_depth_gets_no_pass():
    blurred = blur_in_linear_light(SHARP_IMAGE, create_disk_kernel(3))
    assert select_pass(blurred) is not None
    assert select_pass(blurred, Exposure(is_dark_scene=True)) is None


@pytest.mark.parametrize(("side", "expected"), [(64, 1), (127, 1), (128, 2), (4000, 32)])
def test_coarsest_reduction_leaves_64_to_127_pixels(side, expected):
    assert get_coarsest_reduction((side, 9000, 3)) == expected
