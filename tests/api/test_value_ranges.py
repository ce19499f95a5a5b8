"""Every task on invalid pixels, signed data, partly filled 16-bit words and extreme magnitudes."""

import json

import numpy as np
import pytest
from scipy import ndimage

from dpe_cli import DpeError, deblur, dehaze, denoise, inpaint, super_resolve, underwater
from dpe_cli.imaging.kernels import create_gaussian_kernel
from support.degradations import add_noise, apply_scattering
from support.files import write_image
from support.metrics import compute_psnr

PSF = create_gaussian_kernel(1.2)
MASK = np.zeros((72, 80), bool)
MASK[36:39, 10:70] = MASK[20:60, 9] = True

TASKS = {
    "deblur": lambda pixels: deblur(pixels, PSF),
    "denoise": denoise,
    "inpaint": lambda pixels: inpaint(pixels, MASK),
    "sr": super_resolve,
    "dehaze": dehaze,
    "underwater": underwater,
}

pytestmark = pytest.mark.filterwarnings("ignore:.*isolated outliers")


@pytest.fixture(scope="module", params=TASKS)
def case(request, image):
    """A task's function, a float32 input with a peak near 1, and the result for it."""
    pixels = image[::2, ::2][:72, :80]
    if request.param == "deblur":
        pixels = add_noise(ndimage.convolve(pixels, PSF[..., None]), 0.005, 0) / 255
    elif request.param == "denoise":
        pixels = add_noise(pixels, 0.025, 0) / 255
    elif request.param in ("dehaze", "underwater"):
        pixels = apply_scattering(pixels, request.param).pixels / 255
    pixels, restore_image = pixels.astype(np.float32), TASKS[request.param]
    expected = restore_image(pixels)
    assert expected.shape != pixels.shape or compute_psnr(expected, pixels) < 45
    return restore_image, pixels, expected


def enlarge(array, like):
    scale = len(like) // len(array)
    return array.repeat(scale, axis=0).repeat(scale, axis=1)


@pytest.mark.parametrize("value", [40, -0.3, -9999, 1e30, np.nan, -np.inf])
def test_one_invalid_pixel_is_copied_and_affects_no_other(case, value):
    restore_image, pixels, expected = case
    pixels = pixels.copy()
    pixels[25, 12] = value
    result = restore_image(pixels)
    is_invalid = np.zeros(MASK.shape, bool)
    is_invalid[25, 12] = True
    np.testing.assert_array_equal(result[enlarge(is_invalid, result)], np.float32(value))
    is_far = enlarge(~ndimage.binary_dilation(is_invalid, iterations=4), result)
    assert compute_psnr(result[is_far], expected[is_far]) > 45


def test_result_does_not_depend_on_the_no_data_value_of_a_region(case):
    restore_image, pixels, expected = case
    is_invalid = np.add.outer(np.arange(72), np.arange(80)) > 125
    results = [
        restore_image(np.where(is_invalid[..., None], np.float32(value), pixels))
        for value in (-1, -3.4e38, np.nan)
    ]
    is_valid = enlarge(~is_invalid, expected)
    assert (results[0][~is_valid] == -1).all()
    for result in results[1:]:
        np.testing.assert_array_equal(result[is_valid], results[0][is_valid])
    assert compute_psnr(results[0][is_valid], expected[is_valid]) > 30


def test_invalid_pixels_cause_a_warning_and_keep_their_alpha(image):
    pixels = np.dstack([image[:40, :40], np.full((40, 40), 0.5)])
    pixels[3, 4, 1] = np.nan
    with pytest.warns(UserWarning, match="outliers in 1 px were ignored"):
        result = super_resolve(pixels)
    assert np.isnan(result).sum() == 4
    assert (result[..., 3] == 0.5).all()


def test_inpaint_fills_invalid_pixels_under_the_mask(image):
    pixels = image[:72, :80]
    result = inpaint(np.where(MASK[..., None], -9999, pixels), MASK)
    np.testing.assert_array_equal(result, inpaint(pixels, MASK))


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_few_bits_in_uint16_give_the_full_range_result_scaled(case, bit_depth):
    restore_image, pixels, expected = case
    white = 2**bit_depth - 1
    values = np.rint(pixels * white).astype(np.uint16)
    values[60, 60] = 65535
    result = restore_image(values)
    is_hot = result == 65535
    assert is_hot.sum() == 3 * result.size // values.size
    assert result[~is_hot].max() <= white
    assert compute_psnr(result[~is_hot] / white, expected[~is_hot]) > 42


@pytest.mark.parametrize(("gain", "offset"), [(2, -1), (0.7, -0.2), (1, -5)])
def test_deblur_keeps_negative_values(image, gain, offset):
    sharp = image[:80, :80]
    blurred = ndimage.convolve(sharp, PSF[..., None])
    result = (deblur(blurred * gain + offset, PSF) - offset) / gain
    assert result.mean() == pytest.approx(blurred.mean(), rel=0.002)
    assert compute_psnr(result, sharp) > compute_psnr(deblur(blurred, PSF), sharp) - 1


def test_extreme_magnitudes_give_the_same_result(case):
    restore_image, pixels, _ = case
    for gains in [(1e3, 1e30), (1e-3, 1e-25)]:
        expected, result = (restore_image(pixels * np.float32(gain)) / gain for gain in gains)
        assert compute_psnr(result, expected) > 40


def test_float16_near_its_limit_stays_finite(case):
    restore_image, pixels, _ = case
    result = restore_image((pixels / pixels.max() * 65000).astype(np.float16))
    assert np.isfinite(result).all()


@pytest.mark.parametrize(
    ("gain", "message"), [(1e200, "magnitude"), (1e-200, "magnitude"), (np.nan, "every pixel")]
)
def test_values_outside_the_supported_range_are_rejected(case, gain, message):
    restore_image, pixels, _ = case
    with pytest.raises(DpeError, match=message):
        restore_image(pixels.astype(np.float64) * gain)


@pytest.mark.parametrize("command", [("deblur", "-k", "gaussian:1.2"), ("denoise",), ("sr",)])
def test_reported_noise_is_accepted_as_an_option(run_dpe, image, rng, command):
    counts = rng.poisson(2000 * ndimage.gaussian_filter(image[:64, :64, 1], 1.2))
    write_image("counts.tif", counts.astype(np.float32))
    arguments = (*command, "counts.tif", "--json", "--overwrite")
    noise = json.loads(run_dpe(*arguments)[1])["noise"]
    assert noise > 255
    assert json.loads(run_dpe(*arguments, "--noise", noise)[1])["noise"] == pytest.approx(noise)
