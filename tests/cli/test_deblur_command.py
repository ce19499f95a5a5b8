"""The behavior that all task commands share, tested through `dpe deblur`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dpe_cli import deblur
from dpe_cli.cli.display import Display
from dpe_cli.solver.records import StageRecord
from support.files import write_image
from tests.helpers import read_directory_tree, simulate_blur

TRACE_FIELDS = [
    *("file", "stage", "phase", "eta", "c", "m_norm", "step_norm", "met"),
    *("projection_steps", "energy_before", "energy_after", "refused", "part", "tiles", "convex"),
]
SUMMARY_FIELDS = [
    *("task", "file", "output", "status", "changed"),
    *("method", "device", "width", "height", "noise", "blur_model"),
    *("stages", "all_met", "refused", "settled", "start_was_answer", "seconds", "warnings"),
]
COMMAND = ("deblur", "in.png", "--kernel", "k.npy")


@pytest.fixture(autouse=True)
def blurred(run_dpe, image, psf):
    pixels = simulate_blur(image[:70, :80], psf)[0]
    Image.fromarray(pixels).save("in.png")
    np.save("k.npy", psf)
    return pixels


def read_trace():
    return [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]


def test_output_trace_plot_summary_and_display_agree(run_dpe, blurred, psf):
    options = ("--trace", "t.jsonl", "--plot", "p.png", "--json")
    exit_code, stdout, messages = run_dpe(*COMMAND, *options)
    assert exit_code == 0
    np.testing.assert_array_equal(Image.open("in_deblur.png"), deblur(blurred, psf))
    trace, summary = read_trace(), json.loads(stdout)
    assert all(list(record) == TRACE_FIELDS and record["met"] for record in trace)
    assert list(summary) == SUMMARY_FIELDS
    assert summary["stages"] == len(trace) == len(messages) - 1
    assert summary["output"] == "in_deblur.png"
    assert summary["noise"] == pytest.approx(2.55, rel=0.2)
    assert f"|m| {trace[0]['m_norm']:.3g} <=" in messages[0]
    assert np.asarray(Image.open("p.png")).std() > 20


def test_quiet_prints_nothing(run_dpe):
    assert run_dpe(*COMMAND, "-q") == (0, "", [])


def test_constant_image_has_an_empty_trace(run_dpe):
    Image.new("L", (40, 40), 90).save("in.png")
    _, stdout, (message,) = run_dpe(*COMMAND, "--trace", "t.jsonl", "--json", "--plot", "p.svg")
    assert read_trace() == []
    assert json.loads(stdout)["start_was_answer"]
    assert message.startswith("in_deblur.png: unchanged, ")


def test_refused_proposal_is_reported_when_quiet(run_dpe, create_corrupt_weights):
    directory = create_corrupt_weights(lambda weight: 10 * torch.randn_like(weight))
    options = ("--weights", directory, "--trace", "t.jsonl", "--json", "-q")
    exit_code, stdout, messages = run_dpe(*COMMAND, *options)
    assert exit_code == 0
    assert read_trace()[0]["refused"]
    assert json.loads(stdout)["method"] == "classic"
    assert "refused" in messages[0]


@pytest.mark.parametrize(
    ("path", "content", "expected_cause"),
    [
        ("k.npy", np.zeros((3, 3)), "all zero"),
        ("k.npy", np.zeros((0, 0)), "empty"),
        ("k.npy", np.array([[1, np.nan]]), "NaN"),
        ("k.npy", np.ones((99, 99)), "larger than the image"),
        ("k.npy", b"", "NumPy"),
        ("k.npy", None, "no such file"),
        ("in.png", b"hello", "not a supported image"),
        ("in.png", b"", "not a supported image"),
        ("in.png", None, "No such file"),
    ],
)
def test_invalid_input_is_a_one_line_error_without_output(run_dpe, path, content, expected_cause):
    if content is None:
        Path(path).unlink()
    elif isinstance(content, bytes):
        Path(path).write_bytes(content)
    else:
        np.save(path, content)
    tree_before = read_directory_tree()
    exit_code, stdout, (message,) = run_dpe(*COMMAND, "--trace", "t.jsonl", "--plot", "p.png")
    assert (exit_code, stdout) == (1, "")
    assert message.startswith("dpe: in.png: ")
    assert expected_cause in message
    assert read_directory_tree() == tree_before


@pytest.mark.parametrize(
    "options",
    [
        ("--noise", "-1"),
        ("--noise", "nan"),
        ("--device", "tpu"),
        ("--overwrite", "--resume"),
        ("--jobs", "2", "--scheduler", "unused"),
        ("--reference", ""),
        ("--plot", "p.doc"),
        ("--plot", "p.png", "other.png"),
        ("--format", "jpg", "-o", "a.png"),
        ("--nonsense",),
    ],
)
def test_usage_error_is_one_line_with_exit_code_2(run_dpe, options):
    exit_code, _, (message,) = run_dpe(*COMMAND, *options)
    assert exit_code == 2
    assert options[0] in message
    assert message.endswith("see `dpe deblur --help`")


@pytest.mark.parametrize(
    "options",
    [
        ("-o", "in.png"),
        ("-o", "."),
        ("-o", "link.png"),
        ("--plot", "in.png"),
        ("--trace", "k.npy"),
        ("--plot", "in_deblur.png"),
        ("other/in.png", "-o", "out"),
    ],
)
def test_overwrite_does_not_allow_path_collisions(run_dpe, options):
    Path("link.png").symlink_to("in.png")
    Path("other").mkdir()
    shutil.copy("in.png", "other")
    tree_before = read_directory_tree()
    assert run_dpe(*COMMAND, "--overwrite", *options)[0] == 1
    assert read_directory_tree() == tree_before


def test_existing_output_requires_overwrite_or_resume(run_dpe):
    write_image("in_deblur.png", np.zeros((4, 4), np.uint8))
    content = Path("in_deblur.png").read_bytes()
    exit_code, _, (message,) = run_dpe(*COMMAND)
    assert exit_code == 1
    assert "--overwrite" in message
    assert "--resume" in message
    exit_code, stdout, _ = run_dpe(*COMMAND, "--resume", "--json")
    assert (exit_code, json.loads(stdout)["status"]) == (0, "skipped")
    assert Path("in_deblur.png").read_bytes() == content
    assert run_dpe(*COMMAND, "--overwrite")[0] == 0
    assert Image.open("in_deblur.png").mode == "RGB"


@pytest.mark.parametrize("resume", [(), ("--resume",)])
@pytest.mark.parametrize("flag", ["--plot", "--trace"])
def test_plot_and_trace_require_overwrite_to_replace_a_file(run_dpe, flag, resume):
    shutil.copy("in.png", "original.png")
    tree_before = read_directory_tree()
    exit_code, _, (message,) = run_dpe(*COMMAND, flag, "original.png", *resume)
    assert (exit_code, read_directory_tree()) == (1, tree_before)
    assert "--overwrite" in message


def test_resumed_run_appends_to_its_trace(run_dpe):
    shutil.copy("in.png", "next.png")
    run_dpe(*COMMAND, "--trace", "t.jsonl")
    assert run_dpe(*COMMAND, "next.png", "--trace", "t.jsonl", "--resume")[0] == 0
    assert [each["file"] for each in read_trace() if each["stage"] == 1] == ["in.png", "next.png"]


def test_missing_file_does_not_abort_the_batch(run_dpe):
    options = ("-o", "out", "--format", "tif", "--json")
    exit_code, stdout, _ = run_dpe("deblur", "missing.png", *COMMAND[1:], *options)
    failed, restored = map(json.loads, stdout.splitlines())
    assert (exit_code, failed["status"], restored["status"]) == (1, "failed", "restored")
    assert (list(failed), failed["output"]) == ([*SUMMARY_FIELDS[:4], "error"], None)
    assert list(Path("out").iterdir()) == [Path("out/in.tif")]


def test_file_name_is_not_interpreted_as_markup_or_escape_codes(run_dpe):
    name = "[red]写真 $x^{$ \x1b[2J.png"
    shutil.copy("in.png", name)
    exit_code, stdout, messages = run_dpe("deblur", name, *COMMAND[2:], "--plot", "p.png", "--json")
    assert exit_code == 0
    assert json.loads(stdout)["file"] == name
    assert messages[0].startswith("[red]写真 $x^{$ \\x1b[2J.png: ")


def test_keyboard_interrupt_exits_with_130_and_no_output(run_dpe, monkeypatch):
    def interrupt_at_first_stage(_display, _job, event):
        if isinstance(event, StageRecord):
            raise KeyboardInterrupt

    monkeypatch.setattr(Display, "handle_event", interrupt_at_first_stage)
    tree_before = read_directory_tree()
    assert run_dpe(*COMMAND)[0] == 130
    assert read_directory_tree() == tree_before
