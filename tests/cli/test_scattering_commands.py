"""`dpe dehaze`, `dpe underwater` and `--save-transmission`."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import dpe_cli
from dpe_cli.batch import worker
from support.degradations import SCATTERING_MEDIA, apply_scattering
from support.files import write_image
from tests.helpers import read_directory_tree


@pytest.fixture(autouse=True)
def hazy(run_dpe, image):
    pixels = apply_scattering(image, "dehaze").pixels
    Image.fromarray(pixels).save("in.png")
    return pixels


@pytest.mark.parametrize("task_name", SCATTERING_MEDIA)
def test_command_matches_the_function(run_dpe, image, task_name):
    pixels = apply_scattering(image, task_name).pixels
    Image.fromarray(pixels).save("in.png")
    options = ["--strength", 0.7, "--save-transmission", "t.png", "--json", "--plot", "p.png"]
    exit_code, stdout, _ = run_dpe(task_name, "in.png", *options)
    maps = []
    expected = getattr(dpe_cli, task_name)(pixels, strength=0.7, on_transmission=maps.append)
    assert exit_code == 0
    np.testing.assert_array_equal(Image.open(f"in_{task_name}.png"), expected)
    np.testing.assert_allclose(np.asarray(Image.open("t.png")) / 65535, maps[0], atol=1e-5)
    summary = json.loads(stdout)
    assert (summary["transmission"], summary["all_met"]) == ("t.png", True)
    assert summary["mean_transmission"] == pytest.approx(maps[0].mean(), abs=0.01)


def test_transmission_of_a_rotated_input_is_upright_and_may_be_jpeg(run_dpe, hazy):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(hazy)).save("rotated.png", exif=exif)
    assert run_dpe("dehaze", "rotated.png", "--save-transmission", "t.jpg")[0] == 0
    np.testing.assert_array_equal(Image.open("rotated_dehaze.png"), dpe_cli.dehaze(hazy))
    with Image.open("t.jpg") as saved:
        assert (saved.size, saved.mode, dict(saved.getexif())) == (hazy.shape[1::-1], "L", {})


def test_several_inputs_write_their_transmissions_to_a_directory(run_dpe, hazy):
    Image.fromarray(hazy[::-1]).save("other.jpg")
    options = ("-o", "out", "--save-transmission", "out")
    assert run_dpe("dehaze", "in.png", "other.jpg", *options)[0] == 0
    expected_names = ["in.png", "in_transmission.png", "other.jpg", "other_transmission.png"]
    assert sorted(read_directory_tree("out")) == expected_names


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (["in.png", "--overwrite"], "would replace the input"),
        (["in_dehaze.png"], "two outputs"),
        (["t.png", "--plot", "t.png"], "two outputs"),
        (["original.png"], "original.png exists"),
        (["t.gif"], "cannot write t.gif"),
    ],
)
def test_invalid_transmission_path_changes_no_file(run_dpe, arguments, expected_cause):
    Path("original.png").write_text("original")
    tree_before = read_directory_tree()
    exit_code, _, (message,) = run_dpe("dehaze", "in.png", "--save-transmission", *arguments)
    assert (exit_code, read_directory_tree()) == (1, tree_before)
    assert expected_cause in message


@pytest.mark.parametrize("names", [("t.png", "in_dehaze.png"), ("in_dehaze.png", "t.png")])
def test_resume_writes_only_the_missing_output(run_dpe, names):
    existing_path, missing_path = map(Path, names)
    write_image(existing_path, np.zeros((4, 4), np.uint8))
    content = existing_path.read_bytes()
    command = ["dehaze", "in.png", "--save-transmission", "t.png", "--resume", "--json"]
    statuses = [json.loads(run_dpe(*command)[1])["status"] for _ in range(2)]
    assert statuses == ["restored", "skipped"]
    assert (existing_path.read_bytes(), missing_path.read_bytes()[1:4]) == (content, b"PNG")


@pytest.mark.parametrize(
    "options", [["--plot", "p.png"], ["--save-transmission", "existing.png", "--resume"]]
)
def test_transmission_is_rendered_only_if_it_is_written(run_dpe, monkeypatch, options):
    write_image("existing.png", np.zeros((4, 4), np.uint8))
    restore = Mock(wraps=worker.restore)
    monkeypatch.setattr(worker, "restore", restore)
    assert run_dpe("dehaze", "in.png", *options)[0] == 0
    assert not restore.call_args.args[-1].auxiliary_names


@pytest.mark.parametrize("options", [["--strength", 3], ["--save-transmission", "-"]])
def test_usage_errors(run_dpe, options):
    assert run_dpe("underwater", "in.png", *options)[0] == 2
