"""Batches over directories: discovery, output paths, collisions and repeated runs."""

import itertools
import json
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli import inpaint, super_resolve
from dpe_cli.batch import output_image, publication, worker
from dpe_cli.models import weights
from dpe_cli.models.registry import ModelDescriptor
from support.files import encode_heic
from tests.helpers import read_directory_tree


def parse_statuses(stdout):
    return {each["file"]: each["status"] for each in map(json.loads, stdout.splitlines())}


def list_files(directory):
    return sorted(read_directory_tree(directory))


def test_tree_is_mirrored_and_system_files_are_ignored(run_dpe, write_images):
    names = ["A.JPG", "a b [1] (*).png", "sub/写真.tif", "sub/deep/-é😀.webp", "sub/deep/x.avif"]
    write_images(*(f"in/{name}" for name in names), "in/.trash/a.png", "in/@eaDir/a.png")
    for name in (".DS_Store", "._A.JPG", "Thumbs.db", "sub/desktop.ini", "A.xmp", "b.gif"):
        Path("in", name).write_text("not an image")
    Path("in/loop").symlink_to(".")
    exit_code, _, messages = run_dpe("sr", "in", "-r", "-o", "out")
    assert (exit_code, list_files("out")) == (0, sorted(names))
    assert messages[-2].startswith("5 restored, 0 skipped, 0 failed, in ")
    assert messages[-1].endswith("1 .xmp, 1 .gif")
    assert sum("/5, " in line and line.endswith(" left]") for line in messages) == 4
    assert messages[-3].endswith(" [5/5]")
    expected = super_resolve(np.asarray(Image.open(f"in/{names[1]}")))
    np.testing.assert_array_equal(Image.open(f"out/{names[1]}"), expected)


def test_subdirectories_require_recursive(run_dpe, write_images):
    write_images("in/sub/a.png")
    exit_code, _, (message,) = run_dpe("sr", "in", "-q")
    assert exit_code == 1
    assert "no images" in message
    assert "--recursive" in message
    write_images("in/b.png")
    assert run_dpe("sr", "in", "-o", "out.png")[0] == 0
    assert list_files("out.png") == ["b.png"]


def test_input_directories_stay_separate_and_duplicates_count_once(run_dpe, write_images):
    write_images("a/x.png", "b/x.png")
    exit_code, stdout, _ = run_dpe("sr", "a", "b/", "a/x.png", "b/../a", "-o", "out", "--json")
    assert (exit_code, len(stdout.splitlines())) == (0, 2)
    assert list_files("out") == ["a/x.png", "b/x.png"]


def test_default_output_formats(run_dpe, write_images):
    write_images("a.jpg", "b.avif")
    Path("c.HEIC").write_bytes(encode_heic(np.asarray(Image.open("a.jpg"))))
    Path("d").write_bytes(Path("a.jpg").read_bytes())
    Image.open("a.jpg").convert("CMYK").save("e.jpg")
    Image.fromarray(np.eye(24, dtype=bool)).save("m.png")
    inputs = ["a.jpg", "b.avif", "c.HEIC", "d", "e.jpg"]
    assert run_dpe("sr", *inputs, "-o", "sr")[0] == 0
    assert list_files("sr") == ["a.jpg", "b.avif", "c.png", "d.jpg", "e.jpg"]
    assert run_dpe("inpaint", *inputs, "-m", "m.png", "-o", "inpaint")[0] == 0
    assert list_files("inpaint") == ["a.png", "b.png", "c.png", "d.png", "e.tif"]


def test_failed_files_are_listed_and_do_not_abort_the_batch(run_dpe, write_images, monkeypatch):
    write_images("in/a.png", "in/b.jpg", "in/c.png", "in/e.png")
    write_images("in/d.png", side=25)
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:-99])
    Path("in/missing.png").symlink_to("nonexistent")
    encode_image = output_image.encode_image

    def encode_or_fail(image_file, *arguments):
        if len(image_file.pixels) == 50:
            raise RuntimeError("encoder bug")
        return encode_image(image_file, *arguments)

    monkeypatch.setattr(output_image, "encode_image", encode_or_fail)
    exit_code, stdout, messages = run_dpe("sr", "in", "-o", "out", "--json")
    assert (exit_code, list_files("out")) == (1, ["a.png", "c.png", "e.png"])
    assert list(parse_statuses(stdout).values()) == ["restored", "failed"] * 3
    assert "RuntimeError: encoder bug" in json.loads(stdout.splitlines()[3])["error"]
    assert messages[-1] == "failed: in/b.jpg, in/d.png, in/missing.png"


def test_two_inputs_never_share_an_output(run_dpe, write_images):
    write_images("in/a.png", "in/a.jpg", "in/b.png")
    exit_code, _, messages = run_dpe(
        "sr", "in", "-o", "out", "--format", "png", "--overwrite", "-q"
    )
    assert (exit_code, list_files("out"), len(messages)) == (1, ["b.png"], 2)
    assert all("in/a.png" in line and "in/a.jpg" in line for line in messages)


@pytest.mark.parametrize("output", [(), ("-o", "in/out"), ("-o", "in", "--format", "tif")])
@pytest.mark.parametrize("repeat_flag", ["--resume", "--overwrite", None])
def test_second_run_ignores_the_outputs_of_the_first(run_dpe, write_images, output, repeat_flag):
    write_images("in/a.png", "in/sub/b.jpg")
    command = ["dehaze", "in", "-r", "--json", "--method", "classic"]
    first_options = [*output, "--save-transmission", "in/maps"]
    assert run_dpe(*command, *first_options)[0] == 0
    expected_names = list_files("in")
    second_options = [*first_options, repeat_flag] if repeat_flag else ["-o", "other"]
    exit_code, stdout, messages = run_dpe(*command, *second_options)
    assert (exit_code, list(parse_statuses(stdout))) == (0, ["in/a.png", "in/sub/b.jpg"])
    assert messages[-1].endswith("earlier outputs: 4")
    assert list_files("in") == expected_names


def test_shell_glob_can_be_resumed(run_dpe, write_images):
    write_images("a.png", "b.png")
    run_dpe("sr", "a.png")
    exit_code, stdout, _ = run_dpe("sr", *sorted(Path().glob("*.png")), "--resume", "--json")
    assert (exit_code, parse_statuses(stdout)) == (0, {"a.png": "skipped", "b.png": "restored"})


def test_output_directory_can_be_the_next_input(run_dpe, write_images):
    write_images("in/a.png", "in/b_sr.png")
    assert run_dpe("sr", "in", "-o", "x2")[0] == run_dpe("sr", "x2", "-o", "x4")[0] == 0
    assert [Image.open(f"x4/{name}").width for name in ("a.png", "b_sr.png")] == [96, 96]


@pytest.mark.parametrize(
    ("original", "options"),
    [("in/a_sr.png", ()), ("in/sub/a.png", ("-o", "in/sub")), ("in/b.png", ("-o", "in"))],
)
def test_original_at_an_output_path_is_never_replaced(run_dpe, write_images, original, options):
    write_images("in/a.png", original)
    tree_before = read_directory_tree()
    exit_code, _, messages = run_dpe("sr", "in", "-r", "--overwrite", *options)
    assert (exit_code, read_directory_tree()) == (1, tree_before)
    assert any(original in line for line in messages)


@pytest.mark.parametrize("pattern", ["masks/{}.png", "in/masks/{}.png", "in/{}_mask.png"])
def test_masks_mirror_the_tree_and_are_not_inputs(run_dpe, write_images, pattern):
    masks = {"a": np.eye(24, dtype=bool), "sub/a": np.eye(24, dtype=bool)[::-1]}
    for name, mask in masks.items():
        write_images(f"in/{name}.png", pattern.format(name))
        Image.fromarray(mask).save(pattern.format(name))
    assert run_dpe("inpaint", "in", "-r", "-m", Path(pattern).parent, "-o", "out")[0] == 0
    assert list_files("out") == ["a.png", "sub/a.png"]
    for name, mask in masks.items():
        expected = inpaint(np.asarray(Image.open(f"in/{name}.png")), mask)
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), expected)


def test_kernel_in_the_input_directory_is_not_an_input(run_dpe, write_images):
    write_images("in/a.png")
    Image.new("L", (3, 3), 9).save("in/k.png")
    assert run_dpe("deblur", "in", "-k", "in/k.png", "-o", "out")[0] == 0
    assert list_files("out") == ["a.png"]


def test_weights_are_read_once(run_dpe, write_images, monkeypatch, tmp_path):
    write_images("in/a.png", "in/b.png", "in/c.png")
    # No earlier test can have cached this copy.
    weights_path = ModelDescriptor("sr").get_path(tmp_path)
    weights_path.write_bytes(ModelDescriptor("sr").get_path().read_bytes())
    read_paths, read_tensors = [], weights.read_tensors
    monkeypatch.setattr(
        weights, "read_tensors", lambda path: read_paths.append(path) or read_tensors(path)
    )
    assert run_dpe("sr", "in", "--weights", tmp_path)[0] == 0
    assert read_paths == [weights_path]


def test_loading_and_writing_overlap_the_restoration(run_dpe, write_images, monkeypatch):
    """The third read, the second restoration and the first write must all reach one barrier."""
    write_images("in/a.png", "in/b.png", "in/c.png")
    barrier = threading.Barrier(3, timeout=60)

    def add_barrier(module, function_name, call_number):
        function, call_numbers = getattr(module, function_name), itertools.count(1)

        def wait_and_call(*arguments):
            if next(call_numbers) == call_number:
                barrier.wait()
            return function(*arguments)

        monkeypatch.setattr(module, function_name, wait_and_call)

    add_barrier(worker, "read_image_content", 3)
    add_barrier(worker, "restore", 2)
    add_barrier(publication, "create_atomically", 1)
    assert (run_dpe("sr", "in", "-o", "out")[0], len(list_files("out"))) == (0, 3)
