"""Errors and warnings name flags on the command line, and keywords in Python."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli import DpeError, inpaint
from tests.helpers import to_uint8

FULL_MASK = np.ones((40, 50), bool)


@pytest.fixture(autouse=True)
def pixels(run_dpe, image):
    pixels = to_uint8(image[:40, :50])
    Image.fromarray(pixels).save("in.png")
    Image.fromarray(FULL_MASK).save("full.png")
    return pixels


@pytest.mark.parametrize("process_count", [1, 2])
def test_job_error_shows_a_flag_on_stderr_and_in_json(run_dpe, pixels, process_count):
    with pytest.raises(DpeError, match="invert_mask=True"):
        inpaint(pixels, FULL_MASK)
    Image.fromarray(pixels).save("other.png")
    options = ("-m", "full.png", "--jobs", process_count, "--json", "-q")
    exit_code, stdout, messages = run_dpe("inpaint", "in.png", "other.png", *options)
    errors = [json.loads(line)["error"] for line in stdout.splitlines()]
    assert (exit_code, len(messages), len(errors)) == (1, 2, 2)
    for text in (*messages, *errors):
        assert "--invert-mask" in text
        assert "invert_mask" not in text


def test_warning_shows_a_flag_on_stderr_and_in_json(run_dpe):
    mask = FULL_MASK.copy()
    mask[:, :3] = False
    Image.fromarray(mask).save("m.png")
    exit_code, stdout, messages = run_dpe("inpaint", "in.png", "-m", "m.png", "--json", "-q")
    assert exit_code == 0
    assert "--invert-mask" in messages[0]
    assert "--invert-mask" in json.loads(stdout)["warnings"][0]


def test_usage_error_shows_flags_with_their_values(run_dpe):
    exit_code, _, (message,) = run_dpe("sr", "in.png", "--t-max", 0)
    assert exit_code == 2
    assert "--t-max 0" in message
    assert "--method paper" in message


@pytest.mark.parametrize("stem", ["t_max", "invert_mask=True", "mask", "overwrite=True"])
def test_file_name_that_resembles_a_parameter_is_not_rewritten(run_dpe, stem):
    Path("in.png").rename(f"{stem}.png")
    _, stdout, (message,) = run_dpe("inpaint", f"{stem}.png", "-m", stem, "--json")
    error = json.loads(stdout)["error"]
    assert message == f"dpe: {stem}.png: {error}"
    assert error.startswith(f"--mask {stem}: ")

    Path(f"{stem}_sr.png").touch()
    _, _, (message,) = run_dpe("sr", f"{stem}.png")
    assert f": {stem}_sr.png exists; --overwrite " in message
