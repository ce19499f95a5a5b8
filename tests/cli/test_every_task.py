"""The guarantees about pixels and metadata that all six commands give."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import read_image
from support.degradations import SCATTERING_MEDIA, apply_scattering
from support.files import write_image
from support.metrics import compute_psnr
from tests.helpers import to_uint8

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
OPTIONS_BY_TASK = {
    "deblur": ["-k", "k.npy"],
    "denoise": [],
    "inpaint": ["-m", "m.png"],
    "sr": [],
    "dehaze": [],
    "underwater": [],
}
MASK = np.eye(64, 80, dtype=bool)


@pytest.fixture(params=OPTIONS_BY_TASK)
def task_name(request):
    return request.param


@pytest.fixture
def degraded(task_name, image):
    """A 64×80 RGB input in 0..1 that suits the task."""
    scene = image[:128:2, :160:2]
    if task_name in SCATTERING_MEDIA:
        return apply_scattering(scene, task_name).pixels / 255
    return cv2.GaussianBlur(scene, None, 1)


@pytest.fixture
def restore_file(run_dpe, task_name):
    """Write any given pixels or `ImageFile` to a path, run the task on it, and read the output."""
    np.save("k.npy", np.array([[0, 1, 0], [0, 4, 2], [1, 1, 0]]))
    Image.fromarray(MASK).save("m.png")

    def run_task(path, content=None):
        if content is not None:
            write_image(path, content)
        options = (*OPTIONS_BY_TASK[task_name], "--overwrite", "--json")
        exit_code, stdout, messages = run_dpe(task_name, path, *options)
        assert exit_code == 0, messages
        summary = json.loads(stdout)
        assert summary["all_met"]
        return read_image(Path(summary["output"]))

    return run_task


@pytest.mark.parametrize(("path", "dtype"), [("a.png", np.uint16), ("a.tif", np.float32)])
@pytest.mark.parametrize("channel_count", [2, 3])
def test_bit_depth_channels_and_metadata_are_preserved(
    restore_file, degraded, path, dtype, channel_count
):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.LensModel] = "Fifty"
    pixels = (degraded[..., :channel_count] * (65535 if dtype == np.uint16 else 1)).astype(dtype)
    output = restore_file(path, ImageFile(pixels, ICC_PROFILE, exif.tobytes()[6:], b"<x/>"))
    assert (output.pixels.dtype, output.pixels.shape[2]) == (dtype, channel_count)
    assert (output.icc, output.xmp, b"Fifty" in output.exif) == (ICC_PROFILE, b"<x/>", True)
    assert len(np.unique(output.pixels[..., 0])) >= len(np.unique(to_uint8(degraded[..., 0])))


@pytest.mark.parametrize("peak", [1.2, 6])
def test_values_above_one_are_not_clipped(restore_file, degraded, peak):
    pixels = degraded.astype(np.float32)
    pixels[8:28, 48:68] = peak
    output = restore_file("a.tif", cv2.GaussianBlur(pixels, None, 1.5)).pixels
    scale = len(output) // len(pixels)
    assert output[18 * scale, 58 * scale].mean() > 1 + (peak - 1) * 0.7


def test_transparent_pixels_do_not_affect_visible_ones(restore_file, degraded, task_name, rng):
    pixels = to_uint8(degraded)
    alpha = cv2.circle(np.zeros((64, 80), np.uint8), (40, 32), 28, 255, -1)
    alpha[MASK] = 255
    hidden_colors = (np.uint8([255, 0, 255]), rng.integers(256, size=pixels.shape, dtype=np.uint8))
    first, second = (
        restore_file("a.png", np.dstack([np.where(alpha[..., None], pixels, color), alpha])).pixels
        for color in hidden_colors
    )
    is_visible = first[..., 3] > 0
    np.testing.assert_array_equal(first[is_visible], second[is_visible])
    if task_name in ("deblur", "denoise", "dehaze", "underwater"):
        np.testing.assert_array_equal(first[..., 3], alpha)
    if task_name in ("deblur", "denoise", "sr"):
        expected = restore_file("b.png", pixels).pixels
        is_opaque = first[..., 3] == 255
        assert compute_psnr(first[..., :3][is_opaque], expected[is_opaque] / 255) > 34


@pytest.mark.parametrize(("orientation", "rotation_count"), [(3, 2), (6, 1)])
def test_kernel_and_mask_apply_after_exif_orientation(
    restore_file, degraded, orientation, rotation_count
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(to_uint8(degraded), rotation_count)).save("rotated.png", exif=exif)
    expected = restore_file("a.png", to_uint8(degraded)).pixels
    np.testing.assert_array_equal(restore_file("rotated.png").pixels, expected)


def test_cmyk_output_matches_the_rgb_output(restore_file, degraded, task_name):
    black = 0.6 * (1 - degraded.max(axis=2, keepdims=True))
    cmyk = to_uint8(np.dstack([1 - degraded / (1 - black), black]))
    tifffile.imwrite("a.tif", cmyk, photometric="separated", iccprofile=ICC_PROFILE)
    output = restore_file("a.tif")
    assert (output.is_cmyk, output.icc) == (True, ICC_PROFILE)
    reflectance = 1 - output.pixels / 255
    expected = restore_file("b.png", to_uint8(degraded)).pixels / 255
    assert compute_psnr(reflectance[..., :3] * reflectance[..., 3:], expected) > 38
    if task_name == "inpaint":
        np.testing.assert_array_equal(output.pixels[~MASK], cmyk[~MASK])


def test_cmyk_jpeg_stays_8_bit_cmyk(restore_file, degraded):
    Image.fromarray(to_uint8(degraded)).convert("CMYK").save("a.jpg", quality=95)
    output = restore_file("a.jpg")
    assert (output.is_cmyk, output.pixels.dtype) == (True, np.uint8)


def test_black_only_cmyk_gains_no_color(restore_file, degraded):
    cmyk = np.dstack([np.zeros((64, 80, 3), np.uint8), to_uint8(1 - degraded[..., 1])])
    assert restore_file("a.tif", ImageFile(cmyk, is_cmyk=True)).pixels[..., :3].max() <= 1
