"""Standard input and standard output as the input and the output."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli import deblur, super_resolve
from tests.helpers import read_directory_tree


def test_image_passes_through_two_commands(write_images, spawn_process):
    write_images("a.png")
    producer = spawn_process("deblur", "a.png", "-k", "disk:1", "-o", "-")
    consumer = spawn_process("sr", "-", stdin=producer.stdout)
    stdout, stderr = consumer.communicate()
    assert (producer.wait(), consumer.returncode, list(read_directory_tree())) == (0, 0, ["a.png"])
    assert b"-: stage 1 learned" in stderr
    with Image.open(io.BytesIO(stdout), formats=["PNG"]) as output:
        expected = super_resolve(deblur(np.asarray(Image.open("a.png")), "disk:1"))
        np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize(
    ("destination", "expected_path", "expected_format"),
    [("out/", "out/stdin.jpg", "JPEG"), ("b.tif", "b.tif", "TIFF")],
)
def test_stdin_to_file(
    run_dpe, write_images, monkeypatch, destination, expected_path, expected_format
):
    write_images("a.jpg")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("a.jpg").read_bytes())))
    assert run_dpe("sr", "-", "-o", destination)[0] == 0
    assert Image.open(expected_path).format == expected_format


def test_file_named_hyphen_is_not_stdin(run_dpe, write_images):
    write_images("a.png")
    Path("a.png").rename("-")
    assert run_dpe("sr", "./-", "-o", "b.png")[0] == 0
    assert Image.open("b.png").width == 48


def test_invalid_stdin_writes_nothing(spawn_process):
    process = spawn_process("sr", "-")
    stdout, stderr = process.communicate(b"")
    assert (process.returncode, stdout, len(stderr.splitlines())) == (1, b"", 1)
    assert b"not a supported image" in stderr


def test_closed_stdout_is_a_one_line_error(write_images, spawn_process):
    write_images("a.png")
    process = spawn_process("sr", "a.png", "-o", "-", "-q", "--format", "jpg")
    process.stdout.close()
    assert process.wait() == 1
    (message,) = process.stderr.read().decode().splitlines()
    assert "cannot write standard output (Broken pipe)" in message


@pytest.mark.parametrize(
    "arguments",
    [
        ["-", "a.png"],
        [".", "-o", "-"],
        ["a.png", "-o", "-", "--json"],
        ["a.png", "-o", "-", "--scheduler", "unused"],
        ["a.png", "-o", ""],
    ],
)
def test_usage_errors(run_dpe, arguments):
    exit_code, stdout, messages = run_dpe("sr", *arguments)
    assert (exit_code, stdout, len(messages)) == (2, "", 1)


def test_example_script(write_images):
    write_images("in/a b.jpg", "in/sub/c.png")
    Path("in/bad.png").write_text("not an image")
    script = Path(__file__).parents[2] / "examples" / "batch.sh"
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [script, "sr", "in", "out", "--scale", "3"]
    process = subprocess.run(command, env=os.environ | {"PATH": search_path}, capture_output=True)
    assert process.returncode == 1
    assert sorted(read_directory_tree("out")) == ["a b.jpg", "dpe.jsonl", "sub/c.png"]
    assert Image.open("out/a b.jpg").width == 72
    assert len(Path("out/dpe.jsonl").read_text().splitlines()) == 3
