"""An image in which no pixel changes keeps its compressed data."""

import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from dpe_cli.io.images import read_image
from dpe_cli.io.output_marker import add_output_marker, has_output_marker
from dpe_cli.plugin.results import Unchanged
from dpe_cli.tasks.deblur.task import DeblurTask
from tests.helpers import read_directory_tree, to_uint8

SUFFIXES = ["jpg", "png", "tif", "webp", "bmp", "avif"]
MULTI_PICTURE_ENTRY_TAG = 0xB002


@pytest.fixture(autouse=True)
def _make_deblur_the_identity(monkeypatch):
    """This does not affect subprocesses."""

    def iterate_passes(*_):
        yield Unchanged()

    monkeypatch.setattr(DeblurTask, "iterate_passes", iterate_passes)


@pytest.fixture
def photo(run_dpe, image):
    return Image.fromarray(to_uint8(image[:40, :56]))


@pytest.fixture
def run_deblur(run_dpe):
    """Run `dpe deblur` on one file, and return its summary."""

    def run_command(*arguments):
        exit_code, stdout, messages = run_dpe("deblur", *arguments, "--json")
        assert exit_code == 0, messages
        return json.loads(stdout)

    return run_command


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_output_is_the_input_with_the_marker(run_deblur, photo, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(input_path := Path(f"a.{suffix}"), exif=exif)
    summary = run_deblur(input_path)
    output_path = Path(summary["output"])
    assert (summary["status"], summary["changed"], summary["warnings"]) == ("restored", False, [])
    content, output_content = input_path.read_bytes(), output_path.read_bytes()
    assert content[100:] in output_content
    assert 0 < len(output_content) - len(content) <= 32
    assert has_output_marker(output_path)
    pixels = read_image(input_path).pixels
    np.testing.assert_array_equal(read_image(output_path).pixels, pixels)
    np.testing.assert_array_equal(Image.open(output_path), Image.open(input_path))
    assert (summary["height"], summary["width"]) == pixels.shape[:2]
    assert run_deblur(input_path, "--resume")["status"] == "skipped"
    assert Path(run_deblur(output_path)["output"]).read_bytes() == output_content


def test_gain_map_and_its_index_are_kept(run_deblur, photo):
    gain_map = photo.convert("L").resize((14, 10))
    photo.save(buffer := io.BytesIO(), "MPO", save_all=True, append_images=[gain_map])
    Path("a.jpg").write_bytes(buffer.getvalue() + b"video trailer")
    summary = run_deblur("a.jpg")
    assert summary["warnings"] == []
    assert Path("a_deblur.jpg").read_bytes().endswith(b"video trailer")
    with Image.open("a.jpg") as original, Image.open("a_deblur.jpg") as output:
        old_size, new_size = (
            each.mpinfo[MULTI_PICTURE_ENTRY_TAG][0]["Size"] for each in (original, output)
        )
        original.seek(1)
        output.seek(1)
        np.testing.assert_array_equal(output, original)
    assert new_size - old_size == Path("a_deblur.jpg").stat().st_size - Path("a.jpg").stat().st_size
    assert run_deblur("a.jpg", "--resume")["status"] == "skipped"


@pytest.mark.parametrize("segment_header", [b"\xff\xe0", b"\xff\xe1", b"\xff\xff\xe2"])
def test_marker_is_found_after_large_jpeg_segments(photo, segment_header):
    photo.save(buffer := io.BytesIO(), "JPEG")
    segment = segment_header + struct.pack(">H", 60002) + b"Exif".ljust(60000, b"\0")
    content = buffer.getvalue()
    Path("a.jpg").write_bytes(add_output_marker(content[:2] + 4 * segment + content[2:]))
    assert has_output_marker(Path("a.jpg"))
    np.testing.assert_array_equal(Image.open("a.jpg"), Image.open(buffer))


def test_nan_pixels_count_as_unchanged(run_deblur):
    tifffile.imwrite("a.tif", np.where(np.eye(24), np.nan, 0.5).astype(np.float32))
    assert run_deblur("a.tif")["changed"] is False
    assert Path("a_deblur.tif").read_bytes().startswith(Path("a.tif").read_bytes())


@pytest.mark.parametrize(
    ("input_name", "options", "is_copied", "changed"),
    [
        ("a.jpg", ["--quality", 40], False, True),
        ("a.webp", ["--quality", 40], False, True),
        ("a.png", ["--quality", 40], True, False),
        ("a.jpg", ["-o", "b.jpeg"], True, False),
        ("a.jpg", ["--format", "png"], False, False),
        ("a.png", ["--format", "jpg"], False, True),
    ],
)
def test_quality_and_format_are_honored(run_deblur, photo, input_name, options, is_copied, changed):
    photo.save(input_name)
    summary = run_deblur(input_name, *options)
    assert summary["changed"] is changed
    assert (
        Path(input_name).read_bytes()[100:] in Path(summary["output"]).read_bytes()
    ) is is_copied


def test_pipe_carries_the_input_of_an_empty_mask(photo, spawn_process):
    photo.save(buffer := io.BytesIO(), "JPEG")
    Image.new("L", photo.size).save("m.png")
    process = spawn_process("inpaint", "-", "-m", "m.png", "--format", "jpg")
    stdout, stderr = process.communicate(buffer.getvalue())
    assert (process.returncode, stdout) == (0, add_output_marker(buffer.getvalue()))
    assert b"changes the pixels" not in stderr


@pytest.mark.parametrize("first_options", [(), ("-o", "in/out")])
def test_closing_line_counts_copies_and_a_search_ignores_them(run_dpe, photo, first_options):
    Path("in").mkdir()
    for index, suffix in enumerate(SUFFIXES):
        photo.save(f"in/{index}.{suffix}")
    _, _, messages = run_dpe("deblur", "in", *first_options)
    assert messages[-1].startswith("6 restored (6 unchanged), 0 skipped, 0 failed, in ")
    assert all(": unchanged, " in line and "needed" not in line for line in messages[:-1])
    _, _, messages = run_dpe("deblur", "in", "-r", "-o", "other")
    assert messages[-1] == "ignored as earlier outputs: 6"
    assert len(read_directory_tree("other")) == 6


def test_restored_image_is_changed(run_dpe, photo):
    photo.save("a.png")
    assert json.loads(run_dpe("sr", "a.png", "--json")[1])["changed"] is True
