"""The `mask` and `strength` of deblurring."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

from dpe_cli import DpeError, deblur
from dpe_cli.io.masks import load_soft_mask
from dpe_cli.tasks.blending import MIN_CROP_SIDE, OutputBlend
from support.degradations import add_noise, compress_jpeg
from support.metrics import compute_aligned_psnr, compute_psnr
from tests.helpers import run_with_records, simulate_blur

SCENE = data.camera()[20:340, 100:420] / 255
DISK = cv2.circle(np.zeros(SCENE.shape, np.uint8), (150, 160), 135, 255, -1)


@pytest.fixture(scope="module")
def composite(psf):
    """`SCENE`, blurred only within `DISK`."""
    return add_noise(np.where(DISK, ndimage.convolve(SCENE, psf), SCENE), 0.004, seed=0)


@pytest.fixture(scope="module")
def blurred(image, psf):
    return simulate_blur(image[:74, :90], psf)[0] / 255


@pytest.mark.filterwarnings("ignore:within mask")
@pytest.mark.parametrize("blur_model", ["given", "uniform"])
def test_only_the_masked_region_is_deblurred(composite, psf, blur_model):
    models, kernel = [], psf if blur_model == "given" else None
    result = deblur(composite, kernel, mask=DISK, on_blur_model=models.append)
    np.testing.assert_array_equal(result[DISK == 0], composite[DISK == 0])
    inside = np.s_[70:250, 60:240]
    before, after = (
        compute_aligned_psnr(each[inside] / 255, SCENE[inside]) for each in (composite, result)
    )
    assert after > before + 3
    assert models == [blur_model]


@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_gray_mask_and_strength_multiply(blurred, psf, boundary):
    full = deblur(blurred, psf, boundary=boundary)
    mask = np.full(blurred.shape[:2], 102, np.uint8)
    result = deblur(blurred, psf, boundary=boundary, mask=mask, strength=0.5)
    np.testing.assert_allclose(result, 0.8 * blurred + 0.2 * full, atol=1e-6)


def test_alpha_nan_and_float64_are_kept_bit_for_bit(blurred, psf, rng):
    pixels = np.dstack([blurred + 1e-12, rng.uniform(0.5, 1, blurred.shape[:2])])
    pixels[10, 10, 0] = pixels[40, 70, 1] = np.nan
    mask = np.zeros(pixels.shape[:2], bool)
    mask[:, 45:] = True
    with pytest.warns(UserWarning, match="NaN"):
        result = deblur(pixels, psf, mask=mask)
    for part in (np.s_[:, :45], np.s_[..., 3], np.s_[40, 70]):
        np.testing.assert_array_equal(result[part], pixels[part])
    assert compute_psnr(result[:35, 50:, :3], pixels[:35, 50:, :3]) < 35


@pytest.mark.parametrize(("kernel", "expected_model"), [(None, "none"), ("disk:2", "given")])
def test_zero_strength_and_empty_mask_return_the_input(blurred, kernel, expected_model):
    models = []
    runs = [run_with_records(deblur, blurred, kernel, strength=0, on_blur_model=models.append)]
    with pytest.warns(UserWarning, match="mask selects no region"):
        runs.append(run_with_records(deblur, blurred, kernel, mask=np.zeros(blurred.shape[:2])))
    for result, records in runs:
        np.testing.assert_array_equal(result, blurred)
        assert records == []
    assert models == [expected_model]


def test_warning_counts_only_the_masked_region():
    with pytest.warns(UserWarning, match="100% of the masked region is unchanged"):
        result = deblur(SCENE, "disk:4", mask=DISK)
    np.testing.assert_array_equal(result, SCENE)


@pytest.mark.parametrize("keywords", [{"mask": np.ones((5, 5))}, {"strength": 2}])
def test_invalid_value_is_rejected(blurred, keywords):
    with pytest.raises(DpeError, match=next(iter(keywords))):
        deblur(blurred, **keywords)


def test_work_is_limited_to_a_crop_with_an_inward_feather():
    mask = np.zeros((600, 800), np.uint8)
    mask[560:, 100:400] = 255
    blend = OutputBlend.from_mask(np.zeros(mask.shape), 1, mask, allow_crop=True)
    assert blend.extract_region().shape[:2] == (MIN_CROP_SIDE, 300)
    weights = blend.compose_output(np.ones((MIN_CROP_SIDE, 300)))
    np.testing.assert_array_equal(weights > 0, mask > 0)
    assert (np.diff(weights[580, 99:107]) > 0).all()
    assert (weights[566:, 106:394] == 1).all()


def test_jpeg_ringing_in_a_mask_has_no_weight():
    mask = load_soft_mask(compress_jpeg(DISK, 75), DISK.shape)
    weights = OutputBlend.from_mask(SCENE, 1, mask, allow_crop=False).mask
    is_outside = ~ndimage.binary_dilation(DISK, iterations=2)
    assert mask[is_outside].max() > 8
    assert not weights[is_outside].any()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([[False, True]]), [0, 255]),
        ([[0, 1]], [0, 255]),
        ([[0, 128]], [0, 128]),
        ([[51.0, 255.0]], [51, 255]),
        (np.uint16([[0, 13107]]), [0, 51]),
        (np.uint8([[[9, 0], [9, 128]]]), [0, 128]),
    ],
)
def test_soft_mask_keeps_gray_levels_in_any_unit(values, expected):
    assert load_soft_mask(values, (1, 2)).tolist() == [expected]


def test_command_matches_masks_by_stem(run_dpe, composite, psf):
    Path("masks").mkdir()
    Image.fromarray(composite[:100, :100]).save("in.png")
    Image.fromarray(DISK[:100, :100]).save("masks/in.png")
    np.save("k.npy", psf)
    command = "deblur", "in.png", "-k", "k.npy", "--mask", "masks", "--json", "--overwrite"
    summary = json.loads(run_dpe(*command, "--strength", 0.5)[1])
    assert (summary["changed"], summary["blur_model"]) == (True, "given")
    expected = deblur(composite[:100, :100], psf, mask=DISK[:100, :100], strength=0.5)
    np.testing.assert_array_equal(Image.open("in_deblur.png"), expected)
    assert json.loads(run_dpe(*command, "--strength", 0)[1])["changed"] is False
