"""`dpe sr`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from dpe_cli import super_resolve
from tests.helpers import to_uint8

TAGS = ExifTags.Base


@pytest.fixture(autouse=True)
def pixels(run_dpe, image):
    pixels = to_uint8(image[:21, :30])
    Image.fromarray(pixels).save("in.png")
    return pixels


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {"scale": 2}),
        (["--scale", 4], {"scale": 4}),
        (["-s", 3, "-k", "disk:2", "--noise", 3], {"scale": 3, "kernel": "disk:2", "noise": 3}),
    ],
)
def test_command_matches_the_function(run_dpe, pixels, arguments, options):
    exit_code, stdout, _ = run_dpe("sr", "in.png", *arguments, "--json", "--plot", "p.png")
    assert exit_code == 0
    np.testing.assert_array_equal(Image.open("in_sr.png"), super_resolve(pixels, **options))
    summary = json.loads(stdout)
    assert (summary["width"], summary["all_met"]) == (30 * options["scale"], True)


def test_unsupported_scale_is_a_usage_error(run_dpe):
    exit_code, _, (message,) = run_dpe("sr", "in.png", "--scale", 8)
    assert exit_code == 2
    assert "'2', '3', '4'" in message


def test_size_tags_and_dpi_are_scaled(run_dpe, pixels):
    exif = Image.Exif()
    exif.update({TAGS.Artist: "Ann", TAGS.XResolution: 100, TAGS.Orientation: 6})
    exif.get_ifd(ExifTags.IFD.Exif).update({TAGS.ExifImageWidth: 30, TAGS.ExifImageHeight: 21})
    xmp = b'<a exif:PixelXDimension="30" tiff:XResolution="100/1" xmp:Rating="4"/>'
    Image.fromarray(pixels).save("in.jpg", exif=exif, xmp=xmp, dpi=(100, 100))
    assert run_dpe("sr", "in.jpg", "-s", 3)[0] == 0
    with Image.open("in_sr.jpg") as output:
        tags = {**output.getexif(), **output.getexif().get_ifd(ExifTags.IFD.Exif)}
        assert output.size == (tags[TAGS.ExifImageWidth], tags[TAGS.ExifImageHeight]) == (63, 90)
        assert (output.info["dpi"], tags[TAGS.XResolution]) == ((300, 300), 300)
        assert tags[TAGS.Artist] == "Ann"
        expected = b'<a exif:PixelXDimension="63" tiff:YResolution="300/1" xmp:Rating="4"/>'
        assert output.info["xmp"] == expected  # The rotation swaps the resolutions.


def test_output_too_wide_for_its_format_is_rejected_before_any_stage(run_dpe):
    Image.fromarray(np.eye(2, 5000, dtype=bool)).save("in.png")
    exit_code, _, (message,) = run_dpe("sr", "in.png", "-s", 4, "--format", "webp")
    assert (exit_code, Path("in_sr.webp").exists()) == (1, False)
    assert "16383" in message
