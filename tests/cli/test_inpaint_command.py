"""`dpe inpaint`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli import inpaint
from tests.helpers import to_uint8

MASK = np.eye(40, 50, dtype=bool)


@pytest.fixture(autouse=True)
def pixels(run_dpe, image):
    pixels = to_uint8(image[:40, :50])
    Image.fromarray(pixels).save("in.png")
    Image.fromarray(MASK).save("m.png")
    return pixels


def test_command_matches_the_function(run_dpe, pixels):
    options = ("-m", "m.png", "--json", "--plot", "p.png")
    exit_code, stdout, messages = run_dpe("inpaint", "in.png", *options)
    assert exit_code == 0
    np.testing.assert_array_equal(Image.open("in_inpaint.png"), inpaint(pixels, MASK))
    summary = json.loads(stdout)
    assert (summary["masked_percent"], summary["all_met"], summary["warnings"]) == (2, True, [])
    assert "stage 1 learned" in messages[0]


def test_invert_mask(run_dpe, pixels):
    Image.fromarray(~MASK).save("m.png")
    assert run_dpe("inpaint", "in.png", "--mask", "m.png", "--invert-mask")[0] == 0
    np.testing.assert_array_equal(Image.open("in_inpaint.png"), inpaint(pixels, MASK))


@pytest.mark.parametrize(
    ("path", "lossless", "expected_suffix"),
    [("a.JPG", False, ".png"), ("a.webp", False, ".png"), ("a.webp", True, ".webp")],
)
def test_default_format_preserves_known_pixels(run_dpe, pixels, path, lossless, expected_suffix):
    Image.fromarray(pixels).save(path, lossless=lossless)
    assert run_dpe("inpaint", path, "--mask", "m.png")[0] == 0
    before, after = (np.asarray(Image.open(each)) for each in (path, f"a_inpaint{expected_suffix}"))
    np.testing.assert_array_equal(after[~MASK], before[~MASK])


def test_filled_transparency_can_be_written_as_jpeg_with_a_warning(run_dpe, pixels):
    Image.fromarray(np.dstack([pixels, ~MASK * np.uint8(255)])).save("in.png")
    exit_code, _, (message,) = run_dpe("inpaint", "in.png", "-o", "out.jpg", "-q")
    assert (exit_code, Image.open("out.jpg").mode) == (0, "RGB")
    assert "JPEG changes the pixels" in message


def test_empty_mask_is_reported_when_quiet(run_dpe, pixels):
    Image.new("L", (50, 40)).save("m.png")
    exit_code, stdout, (message,) = run_dpe("inpaint", "in.png", "--mask", "m.png", "-q", "--json")
    assert exit_code == 0
    assert "mask is empty" in message
    assert "mask is empty" in json.loads(stdout)["warnings"][0]
    np.testing.assert_array_equal(Image.open("in_inpaint.png"), pixels)


@pytest.mark.parametrize(
    ("mask", "expected_cause"),
    [(Image.new("L", (50, 40), 255), "covers every"), (Image.new("L", (9, 9)), "9×9 px")],
)
def test_invalid_mask_is_a_one_line_error_without_output(run_dpe, mask, expected_cause):
    mask.save("m.png")
    exit_code, _, (message,) = run_dpe("inpaint", "in.png", "--mask", "m.png")
    assert (exit_code, Path("in_inpaint.png").exists()) == (1, False)
    assert expected_cause in message


def test_mask_directory_is_matched_by_stem(run_dpe, pixels):
    Path("masks").mkdir()
    masks = {"a [1].v2.bmp": MASK, "b_mask.png": MASK[::-1], "d.png": MASK, "d.tif": MASK}
    for name, mask in masks.items():
        Image.fromarray(mask).save(Path("masks", name))
    inputs = ["a [1].v2.png", "c.png", "d.png", "b.png"]
    for name in inputs:
        Image.fromarray(pixels).save(name)
    exit_code, _, messages = run_dpe("inpaint", *inputs, "--mask", "masks", "-o", "out", "-q")
    assert exit_code == 1
    assert "c.png: masks has no mask" in messages[0]
    assert "d.png: both masks/d.png and masks/d.tif" in messages[1]
    np.testing.assert_array_equal(Image.open("out/a [1].v2.png"), inpaint(pixels, MASK))
    np.testing.assert_array_equal(Image.open("out/b.png"), inpaint(pixels, MASK[::-1]))


def test_input_is_not_matched_as_its_own_mask(run_dpe, pixels):
    Path("m.png").rename("in_mask.png")
    assert run_dpe("inpaint", "in.png", "--mask", ".")[0] == 0
    np.testing.assert_array_equal(Image.open("in_inpaint.png"), inpaint(pixels, MASK))


@pytest.mark.parametrize("mask", ["masks", "masks/in.png"])
def test_mask_is_never_replaced(run_dpe, mask):
    Path("masks").mkdir()
    content_before = Path("m.png").rename("masks/in.png").read_bytes()
    exit_code, _, (message,) = run_dpe(
        "inpaint", "in.png", "-m", mask, "-o", "masks", "--overwrite"
    )
    assert (exit_code, Path("masks/in.png").read_bytes()) == (1, content_before)
    assert "would replace" in message
