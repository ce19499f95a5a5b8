import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage

from dpe_cli import DpeError, super_resolve
from dpe_cli.imaging.kernels import create_gaussian_kernel
from dpe_cli.models.registry import ModelDescriptor
from support.baselines import upsample_lanczos
from support.degradations import (
    DOWNSAMPLING_DEGRADATIONS,
    GAUSSIAN_SIGMA_PER_SCALE,
    downsample_area,
    downsample_gaussian,
    downsample_image,
)
from support.metrics import compute_psnr
from tests.helpers import assert_converges, convert_to_readonly, run_with_records, to_uint8

SCALES = [2, 3, 4]


def compute_baseline(pixels, scale):
    return upsample_lanczos(pixels, scale).clip(0, 1)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("is_gray", [False, True])
def test_ensemble_exceeds_classic_which_exceeds_lanczos(image, scale, is_gray):
    pixels, ground_truth = downsample_image(image[..., 1] if is_gray else image, scale)
    psnr = {}
    for method in ("ensemble", "classic"):
        result, records = run_with_records(super_resolve, pixels, scale, method=method)
        assert_converges(records)
        assert not any(record.refused for record in records)
        psnr[method] = compute_psnr(result, ground_truth)
    assert psnr["ensemble"] > psnr["classic"] + 0.5
    assert psnr["classic"] > compute_psnr(compute_baseline(pixels, scale), ground_truth)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", sorted(DOWNSAMPLING_DEGRADATIONS.keys() - {"bicubic", "gaussian"}))
def test_result_exceeds_lanczos_under_other_degradations(image, scale, name):
    pixels, ground_truth = DOWNSAMPLING_DEGRADATIONS[name](image, scale, 0)
    result, records = run_with_records(super_resolve, pixels, scale)
    assert_converges(records)
    baseline_psnr = compute_psnr(compute_baseline(pixels, scale), ground_truth)
    assert compute_psnr(result, ground_truth) > baseline_psnr + 0.3


@pytest.mark.parametrize(("noise_level", "jpeg_quality"), [(4, None), (0, 75), (4, 75)])
def test_noise_and_jpeg_blocks_are_not_amplified(noise_level, jpeg_quality):
    rows, columns = np.indices((192, 192)) / 192
    ramp = np.dstack([0.3 + 0.3 * rows, 0.5 + 0.2 * rows * columns, 0.9 - 0.2 * columns])
    pixels, _ = downsample_image(
        ramp, 2, downsampler=downsample_area, noise_level=noise_level, jpeg_quality=jpeg_quality
    )
    error, baseline_error = (
        np.diff(result - ramp, axis=1).std()
        for result in (super_resolve(pixels / 255), compute_baseline(pixels, 2))
    )
    assert error < baseline_error


def test_higher_noise_level_gives_a_smoother_result(image):
    results = [super_resolve(image[:60, :60], noise=level) for level in (0, 8, 20)]
    variations = [np.abs(np.diff(result, axis=0)).mean() for result in results]
    assert variations[0] > variations[1] > variations[2]


@pytest.mark.parametrize("scale", SCALES)
def test_known_blur_is_deconvolved(image, scale):
    pixels, ground_truth = downsample_image(image, scale, downsampler=downsample_gaussian)
    kernel = f"gaussian:{GAUSSIAN_SIGMA_PER_SCALE * scale}"
    result, records = run_with_records(super_resolve, pixels, scale, kernel=kernel)
    assert_converges(records)
    blind_psnr = compute_psnr(super_resolve(pixels, scale), ground_truth)
    assert compute_psnr(result, ground_truth) > blind_psnr + 2


def test_asymmetric_blur_is_deconvolved_up_to_the_border(image, psf):
    pixels = to_uint8(ndimage.convolve(image, psf[..., None])[13:-11:3, 13:-13:3])
    result, blind = super_resolve(pixels, 3, kernel=psf), super_resolve(pixels, 3)
    ground_truth = image[12:, 12:][: result.shape[0], : result.shape[1]]
    assert compute_psnr(result, ground_truth) > compute_psnr(blind, ground_truth) + 3
    border = ground_truth[:, :6]
    assert compute_psnr(result[:, :6], border) > compute_psnr(blind[:, :6], border)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "kernel",
    [None, "gaussian:1", np.ones((2, 2)), np.ones((3, 4))],
    ids=["bicubic", "gaussian", "box-2x2", "box-3x4"],
)
def test_result_is_not_shifted(scale, kernel):
    impulse = np.zeros((31, 37))
    impulse[12, 20] = 1
    result = super_resolve(0.2 + 8 * ndimage.gaussian_filter(impulse, 2), scale, kernel=kernel)
    center = ndimage.center_of_mass((result - 0.25).clip(0))
    np.testing.assert_allclose(center, (np.array([12, 20]) + 0.5) * scale - 0.5, atol=0.1)


@pytest.mark.parametrize("scale", SCALES)
def test_padded_kernel_matches_top_left_sampling(image, scale):
    kernel, ground_truth = create_gaussian_kernel(0.5 * scale), image[:96, :96, 1]
    pixels = ndimage.convolve(ground_truth, kernel)[::scale, ::scale]
    padded_psnr, centered_psnr = (
        compute_psnr(super_resolve(pixels, scale, kernel=each), ground_truth)
        for each in (np.pad(kernel, (scale - 1, 0)), kernel)
    )
    assert padded_psnr > centered_psnr + 3


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2, 3), (5, 7), (33, 9, 3)])
@pytest.mark.parametrize(("scale", "kernel"), [(2, None), (3, None), (4, None), (2, "disk:2")])
def test_very_small_images_are_enlarged(rng, shape, scale, kernel):
    pixels = rng.uniform(0.49, 0.51, shape)
    result, records = run_with_records(super_resolve, pixels, scale, kernel=kernel)
    if pixels.size == 1:
        assert records == []
    else:
        assert_converges(records)
    assert result.shape == (shape[0] * scale, shape[1] * scale, *shape[2:])
    np.testing.assert_allclose(result, 0.5, atol=0.06)


@pytest.mark.parametrize("color", [0, 255, 77, (250, 3, 128)])
@pytest.mark.parametrize("scale", SCALES)
def test_constant_image_needs_no_stage(color, scale):
    pixels = np.full((20, 23, *np.shape(color)), color, np.uint8)
    result, records = run_with_records(super_resolve, pixels, scale)
    assert records == []
    assert (result == color).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [0, slice(1), slice(2), slice(3), slice(4)])
def test_result_has_the_channels_and_dtype_of_the_input(image, dtype, channels):
    pixels = to_uint8(np.dstack([image, image[..., 0]]))[:20, :25, channels]
    converted, _ = convert_to_readonly(pixels, dtype)
    result = super_resolve(converted)
    assert (result.shape, result.dtype) == ((40, 50, *converted.shape[2:]), converted.dtype)
    assert compute_psnr(result, super_resolve(pixels)) > 48


@pytest.mark.parametrize(("gain", "offset"), [(0.02, 0), (6, 0), (2, -1)])
def test_dark_bright_and_signed_images_keep_their_quality(image, gain, offset):
    pixels, ground_truth = downsample_image(image, 2)
    result = (super_resolve(pixels / 255 * gain + offset) - offset) / gain
    expected_psnr = compute_psnr(super_resolve(pixels), ground_truth)
    assert compute_psnr(result, ground_truth) > expected_psnr - 0.5


def test_alpha_is_enlarged_and_transparent_colors_cause_no_fringe():
    sprite = np.full((30, 30, 4), (255, 0, 0, 0), np.uint8)
    sprite[8:20, 10:24] = (30, 160, 90, 255)
    result = super_resolve(sprite, 4)
    np.testing.assert_allclose(ndimage.center_of_mass(result[..., 3]), (55.5, 67.5), atol=0.01)
    assert (result[40:72, 48:88, 3] == 255).all()
    assert np.abs(result[result[..., 3] > 0][:, :3].astype(int) - (30, 160, 90)).max() <= 1


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((9, 9)), {"scale": 5}, "scale .* got 5"),
        (np.zeros((9, 9)), {"scale": 2.5}, "scale .* got 2.5"),
        (np.zeros((9, 9)), {"noise": -1}, "noise"),
        (np.zeros((9, 9)), {"kernel": "blurry"}, "no such file"),
        (np.full((9, 9), np.inf), {}, "NaN or infinite"),
        (np.broadcast_to(np.uint8(0), (6000, 6000)), {"scale": 4}, "24000×24000 px, over the"),
    ],
)
def test_invalid_argument_is_named(pixels, options, cause):
    with pytest.raises(DpeError, match=cause) as caught:
        super_resolve(pixels, **options)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize("stem", ["deblur", "dehaze", "paper"])
def test_weights_of_another_task_are_rejected(tmp_path, stem):
    shutil.copy(ModelDescriptor(stem).get_path(), ModelDescriptor("sr").get_path(tmp_path))
    with pytest.raises(DpeError, match="another task"):
        super_resolve(np.eye(9), 3, weights=tmp_path)


@pytest.mark.parametrize(("prefix", "stage"), [("nets.", 1), ("nets.2.", 3)])
@pytest.mark.parametrize("sigma", [0.2, 1, 100, float("nan")])
def test_guard_falls_back_to_classic(image, create_corrupt_weights, sigma, prefix, stage):
    weights = create_corrupt_weights(lambda weight: sigma * torch.randn_like(weight), prefix, "sr")
    result, records = run_with_records(super_resolve, image[:40, :40], weights=weights)
    assert [record.stage for record in records if record.refused] == [stage]
    assert_converges(records)
    np.testing.assert_array_equal(result, super_resolve(image[:40, :40], method="classic"))


@pytest.mark.parametrize("kernel", [None, "disk:2"])
def test_default_device_of_the_caller_has_no_effect(image, kernel):
    expected = super_resolve(image[:40, :40], kernel=kernel, device="cpu")
    with torch.device("meta"):
        result = super_resolve(image[:40, :40], kernel=kernel, device="cpu")
    np.testing.assert_array_equal(result, expected)
