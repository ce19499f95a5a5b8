import itertools

import cv2
import numpy as np
import pytest
import torch

from dpe_cli import DpeError, inpaint
from support.baselines import inpaint_navier_stokes
from support.degradations import MASK_DEGRADATIONS
from support.metrics import compute_psnr
from tests.helpers import assert_converges, convert_to_readonly, run_with_records, to_uint8


@pytest.fixture
def line_mask():
    return cv2.line(np.zeros((60, 70), np.uint8), (0, 5), (69, 50), 1, 3) > 0


@pytest.mark.parametrize("name", ["mask-20", "mask-60", "mask-90", "text", "scratch", "holes-16"])
@pytest.mark.parametrize("is_gray", [False, True])
def test_ensemble_converges_and_exceeds_the_baselines(image, name, is_gray):
    pixels, ground_truth, mask = MASK_DEGRADATIONS[name](image[..., 1] if is_gray else image, 0)
    psnr = {}
    for method in ("ensemble", "classic"):
        result, records = run_with_records(inpaint, pixels, mask, method=method)
        assert_converges(records)
        assert not any(record.refused for record in records)
        psnr[method] = compute_psnr(result, ground_truth)
    baseline_psnr = compute_psnr(inpaint_navier_stokes(pixels, mask), ground_truth)
    assert psnr["ensemble"] > max(baseline_psnr, psnr["classic"]) + 0.5
    assert psnr["classic"] > baseline_psnr - 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [0, slice(1), slice(2), slice(3), slice(4)])
def test_known_pixels_are_exact_and_masked_ones_have_no_effect(
    image, line_mask, rng, dtype, channels
):
    pixels = to_uint8(np.dstack([image, 0.5 + image[..., 0] / 2]))[:60, :70, channels]
    dithered = pixels + rng.uniform(-0.4, 0, pixels.shape) * (pixels > 0)
    converted, white = convert_to_readonly(dithered, dtype)
    result = inpaint(converted, line_mask)
    assert (result.shape, result.dtype) == (converted.shape, converted.dtype)
    assert result[~line_mask].tobytes() == converted[~line_mask].tobytes()
    assert compute_psnr(result[line_mask], pixels[line_mask]) > 22

    corrupt = converted.copy()
    shape = corrupt[line_mask].shape
    corrupt[line_mask] = np.nan if white == 1 else rng.integers(white, size=shape)
    np.testing.assert_array_equal(inpaint(corrupt, line_mask), result)


@pytest.mark.parametrize(("gain", "offset"), [(0.02, 0), (4000, 0), (2, -1)])
def test_dark_bright_and_signed_images_keep_their_quality(image, line_mask, gain, offset):
    ground_truth = image[:60, :70]
    result = (inpaint(ground_truth * gain + offset, line_mask) - offset) / gain
    expected_psnr = compute_psnr(inpaint(ground_truth, line_mask), ground_truth)
    assert compute_psnr(result, ground_truth) > expected_psnr - 1


def test_transparent_pixels_are_filled_and_become_opaque(image, line_mask):
    color = to_uint8(image[:60, :70])
    alpha = 255 - cv2.GaussianBlur(line_mask * np.uint8(255), (3, 3), 0)
    result = inpaint(np.dstack([color * (alpha[..., None] > 0), alpha]))
    assert (result[..., 3] == 255).all()
    np.testing.assert_array_equal(result[..., :3], inpaint(color, alpha < 255))


def test_transparent_colors_do_not_affect_the_fill(line_mask):
    pixels = np.full((60, 70, 4), (90, 120, 150, 255), np.uint8)
    pixels[:, 35:] = (255, 0, 0, 0)
    result = inpaint(pixels, line_mask)
    assert np.abs(result[line_mask][:, :3].astype(int) - (90, 120, 150)).max() <= 1
    assert (result[:, :25, 3] == 255).all()
    assert (result[:, 45:, 3] == 0).all()


@pytest.mark.parametrize("level", [0, 128, 255])
def test_hole_in_a_constant_region_gets_its_value(level):
    page = np.full((160, 160, 3), level, np.uint8)
    page[:8] = 255 - level // 2 * 2
    mask = np.zeros((160, 160), bool)
    mask[90:120, 60:100] = mask[:3, ::7] = True
    np.testing.assert_allclose(inpaint(page, mask)[40:], page[40:].astype(int), atol=1)


def test_single_pixel_on_a_saturated_background_meets_the_condition():
    """The initial estimate is within rounding of a bound, so the step is very small or 0."""
    stage_count = 0
    for background, seed in itertools.product((0, 255), range(6)):
        page = np.full((30, 60, 3), background, np.uint8)
        cv2.putText(page, "Hello", (2, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255 - background,) * 3)
        mask = np.zeros((30, 60), bool)
        mask[np.random.default_rng(seed).integers(22, 30), -1 - seed] = True
        result, records = run_with_records(inpaint, page, mask)
        if records:
            assert_converges(records)
        # No stage takes a step if every proposal lies beyond the bound.
        np.testing.assert_allclose(result, page.astype(int), atol=1 if records else 0)
        stage_count += len(records)
    assert stage_count > 0


def test_empty_mask_gives_a_copy_and_a_warning(image):
    with pytest.warns(UserWarning, match="mask is empty"):
        result, records = run_with_records(inpaint, image, np.zeros(image.shape[:2]))
    assert records == []
    assert not np.shares_memory(result, image)
    np.testing.assert_array_equal(result, image)


def test_inverted_mask_gives_a_warning_at_the_call_that_names_the_keyword(image, line_mask):
    with pytest.warns(UserWarning, match="invert_mask=True") as caught:
        inpaint(image[:60, :70], ~line_mask)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("ignore:most of the image")
@pytest.mark.parametrize("shape", [(1, 2), (2, 1, 3), (3, 3), (1, 300), (33, 9, 3)])
def test_very_small_images_are_filled_from_one_known_pixel(shape):
    mask = np.ones(shape[:2], bool)
    mask[0, 0] = False
    assert (inpaint(np.full(shape, 77, np.uint8), mask) == 77).all()


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((9, 8)), {"mask": np.ones((9, 8))}, "covers every"),
        (np.zeros((9, 8)), {"mask": np.zeros((9, 8)), "invert_mask": True}, "covers every"),
        (np.zeros((9, 8)), {"mask": np.eye(9)}, "9×9 px.* 8×9"),
        (np.zeros((9, 8)), {"mask": np.eye(8, 9)}, "rotate the mask"),
        (np.zeros((9, 8, 3)), {}, "no transparency"),
        (np.zeros((9, 8, 4)), {}, "whole image is transparent"),
        (np.ones((9, 8, 4)), {"invert_mask": True}, "no mask to invert"),
        (np.full((9, 9), np.nan), {"mask": np.eye(9)}, "NaN"),
    ],
)
def test_invalid_argument_is_named(pixels, options, cause):
    with pytest.raises(DpeError, match=cause) as caught:
        inpaint(pixels, **options)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(("prefix", "stage"), [("nets.", 1), ("nets.2.", 3)])
@pytest.mark.parametrize("sigma", [0.2, 1, 100, float("nan")])
def test_guard_falls_back_to_classic(
    image, line_mask, create_corrupt_weights, sigma, prefix, stage
):
    weights = create_corrupt_weights(lambda each: sigma * torch.randn_like(each), prefix, "inpaint")
    result, records = run_with_records(inpaint, image[:60, :70], line_mask, weights=weights)
    assert [record.stage for record in records if record.refused] == [stage]
    assert_converges(records)
    np.testing.assert_array_equal(result, inpaint(image[:60, :70], line_mask, method="classic"))


def test_default_device_of_the_caller_has_no_effect(image, line_mask):
    expected = inpaint(image[:60, :70], line_mask, device="cpu")
    with torch.device("meta"):
        np.testing.assert_array_equal(inpaint(image[:60, :70], line_mask, device="cpu"), expected)
