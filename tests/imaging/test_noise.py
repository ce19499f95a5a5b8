import cv2
import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli import deblur
from dpe_cli.imaging.kernels import create_disk_kernel, create_gaussian_kernel
from dpe_cli.imaging.noise import estimate_noise
from support.metrics import compute_psnr
from tests.helpers import simulate_blur


def estimate_sigma(pixels, kernel):
    return estimate_noise(pixels, torch.from_numpy(kernel).float())


@pytest.mark.parametrize("sigma", [0.004, 0.01, 0.03, 0.05])
def test_white_noise_is_measured(psf, sigma):
    for kernel in (psf, create_gaussian_kernel(1), create_disk_kernel(4)):
        blurred, _ = simulate_blur(data.camera() / 255, kernel, sigma)
        assert estimate_sigma(blurred, kernel) == pytest.approx(sigma, rel=0.1)


def test_noiseless_image_has_only_quantization_noise(psf):
    assert 0 < estimate_sigma(simulate_blur(data.camera() / 255, psf, 0)[0], psf) < 0.5 / 255


@pytest.mark.parametrize("level", [0, 128, 255])
def test_constant_or_clipped_regions_do_not_lower_the_estimate(psf, level):
    blurred, _ = simulate_blur(data.camera() / 255, psf, 0.02)
    blurred[:300] = level
    assert estimate_sigma(blurred, psf) == pytest.approx(0.02, rel=0.15)


def test_demosaiced_noise_is_not_amplified(image, psf, rng):
    blurred, ground_truth = simulate_blur(image, psf, 0)
    bayer_noise = rng.normal(2**15, 0.02 * 2**16, blurred.shape[:2]).astype(np.uint16)
    noise = cv2.cvtColor(bayer_noise, cv2.COLOR_BayerBG2RGB_EA) / 2**16 - 0.5
    noisy = (blurred / 255 + noise).clip(0, 1)
    assert noise.std() < estimate_sigma(noisy, psf) < 1.5 * noise.std()
    assert compute_psnr(deblur(noisy, psf), ground_truth) > compute_psnr(noisy, ground_truth) + 5
