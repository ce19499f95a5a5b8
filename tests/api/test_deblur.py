import numpy as np
import pytest
import torch
from scipy import ndimage

from dpe_cli import DpeError, deblur
from dpe_cli.imaging.kernels import create_motion_kernel
from support.metrics import compute_psnr
from tests.helpers import assert_converges, convert_to_readonly, run_with_records, simulate_blur


@pytest.mark.parametrize("sigma", [0, 0.01, 0.05])
@pytest.mark.parametrize("is_gray", [False, True])
def test_ensemble_exceeds_classic_which_exceeds_the_input(image, psf, is_gray, sigma):
    blurred, ground_truth = simulate_blur(image[..., 1] if is_gray else image, psf, sigma)
    classic_psnr = compute_psnr(deblur(blurred, psf, method="classic"), ground_truth)
    assert compute_psnr(deblur(blurred, psf), ground_truth) > classic_psnr + (1 if sigma else 0.3)
    assert classic_psnr > compute_psnr(blurred, ground_truth) + 2


@pytest.mark.parametrize("shape", [(4, 4), (6, 9), (1, 12), (11, 2)])
def test_even_and_asymmetric_kernels_cause_no_shift(image, rng, shape):
    kernel = rng.dirichlet(np.full(np.prod(shape), 0.3)).reshape(shape)
    blurred, ground_truth = simulate_blur(image, kernel, 0.002)
    assert compute_psnr(deblur(blurred, kernel), ground_truth) > 33


def test_kernel_is_not_recentered(image):
    kernel = np.zeros((9, 9))
    kernel[1, 7] = 1
    blurred, ground_truth = simulate_blur(image, kernel, 0)
    assert compute_psnr(deblur(blurred, kernel)[4:-4, 4:-4], ground_truth[4:-4, 4:-4]) > 40


def test_largest_kernel_is_deconvolved(image):
    kernel = np.pad(create_motion_kernel(101, 0), ((50, 50), (0, 0)))
    assert kernel.shape == (101, 101)
    blurred, ground_truth = simulate_blur(np.tile(image[..., 1], (2, 3)), kernel, 0.002)
    result, records = run_with_records(deblur, blurred, kernel)
    assert_converges(records)
    assert compute_psnr(result, ground_truth) > compute_psnr(blurred, ground_truth) + 5


def test_border_is_restored(image, psf):
    blurred, ground_truth = simulate_blur(image, psf)
    border = ~np.pad(np.ones(np.subtract(blurred.shape[:2], 16), bool), 8)
    input_psnr = compute_psnr(blurred[border], ground_truth[border])
    assert compute_psnr(deblur(blurred, psf)[border], ground_truth[border]) > input_psnr + 3


def test_periodic_blur_is_deconvolved_at_a_prime_size(image, psf):
    ground_truth = image[:131, :149, 1]
    blurred = ndimage.convolve(ground_truth, psf, mode="wrap")
    periodic_psnr = compute_psnr(deblur(blurred, psf, boundary="periodic"), ground_truth)
    assert periodic_psnr > max(compute_psnr(deblur(blurred, psf), ground_truth), 35)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [0, slice(1), slice(2), slice(3), slice(4)])
def test_result_has_the_shape_dtype_and_alpha_of_the_input(image, psf, rng, dtype, channels):
    blurred = simulate_blur(image[:60, :70], psf)[0]
    alpha = rng.integers(256, size=blurred.shape[:2], dtype=np.uint8)
    pixels = np.dstack([blurred, alpha])[..., channels]
    converted, _ = convert_to_readonly(pixels, dtype)
    result = deblur(converted, psf)
    assert (result.shape, result.dtype) == (converted.shape, converted.dtype)
    assert compute_psnr(result, deblur(pixels, psf)) > 48
    if converted.ndim == 3 and converted.shape[2] % 2 == 0:
        np.testing.assert_array_equal(result[..., -1], converted[..., -1])


def test_12_bit_values_in_uint16_are_restored_as_well_as_full_range(image, psf):
    blurred, ground_truth = simulate_blur(image, psf)
    psnr = compute_psnr(deblur(blurred.astype(np.uint16) * 16, psf) / 16 / 255, ground_truth)
    assert psnr > compute_psnr(deblur(blurred, psf), ground_truth) - 0.5


def test_one_light_source_does_not_degrade_the_rest_of_a_float_image(image, psf):
    scene = image.copy()
    scene[10:14, 10:14] = 40
    blurred = ndimage.convolve(scene, psf[..., None])
    result = deblur(blurred, psf)
    assert result.max() > blurred.max()
    region = np.s_[70:-15, 70:-15]
    input_psnr = compute_psnr(blurred[region], image[region])
    assert compute_psnr(result[region], image[region]) > input_psnr + 10


def test_high_dynamic_range_is_not_clipped(image, psf):
    blurred, ground_truth = simulate_blur(image, psf)
    result = deblur(blurred / 255 * 6, psf) / 6
    assert compute_psnr(result, ground_truth) > compute_psnr(blurred, ground_truth) + 7


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2, 3), (5, 7), (33, 9, 3)])
@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_very_small_images_are_restored(rng, shape, boundary):
    pixels = rng.uniform(0.48, 0.52, shape)
    result, records = run_with_records(deblur, pixels, [[1]], boundary=boundary)
    if pixels.size == 1:
        assert records == []
    else:
        assert_converges(records)
    np.testing.assert_allclose(result, pixels, atol=0.04)


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((4, 40)), {}, "5×5 px, larger than the image"),
        (np.zeros(40), {}, "shape"),
        (np.zeros((3, 40, 40)), {}, "shape"),
        (np.zeros((40, 40), int), {}, "int64"),
        (np.full((40, 40), np.nan), {}, "NaN"),
        (np.broadcast_to(np.uint8(0), (23000, 23000)), {}, "limit"),
        (np.zeros((40, 40)), {"noise": np.nan}, "noise"),
        (np.zeros((40, 40)), {"method": "best"}, "method"),
        (np.zeros((40, 40)), {"boundary": "wrap"}, "boundary"),
        (np.zeros((40, 40)), {"device": "cuda:99"}, "not usable"),
        (np.zeros((40, 40)), {"weights": "missing"}, "does not exist"),
    ],
)
def test_invalid_argument_is_named(pixels, options, cause):
    with pytest.raises(DpeError, match=cause) as caught:
        deblur(pixels, np.ones((5, 5)), **options)
    assert "--" not in str(caught.value)


def test_default_device_of_the_caller_has_no_effect(image, psf):
    """Under the default device `meta`, a tensor that is created without a device is an error."""
    blurred = simulate_blur(image, psf)[0]
    expected = deblur(blurred, psf, device="cpu")
    with torch.device("meta"):
        np.testing.assert_array_equal(deblur(blurred, psf, device="cpu"), expected)
