"""Standard streams that are closed, full or broken, and a trace on a full disk."""

import errno
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from dpe_cli.batch.jobs import BatchConfig
from dpe_cli.cli.trace import TraceWriter
from dpe_cli.solver.records import StageRecord

SR = "sr --method classic"
RECORD = StageRecord(1, "learned", 0.5, 0.2, 2.0, 20.0, True, 3, 9.0, 7.0, False)


@pytest.fixture(autouse=True)
def _write_inputs(write_images):
    write_images("a.png", "b.png")


def run_in_shell(command, is_buffered=True):
    """Run `dpe COMMAND`, in which descriptor 3 is a pipe without a reader."""
    if "/dev/full" in command and not os.path.exists("/dev/full"):
        pytest.skip("requires /dev/full")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as broken_pipe:
        process = subprocess.run(
            ["sh", "-c", f'exec 3>&1 >/dev/null; "$0" -m dpe_cli {command}', sys.executable],
            stdout=broken_pipe,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": "" if is_buffered else "1"},
        )
    return process.returncode, process.stderr.splitlines()


@pytest.mark.parametrize("is_buffered", [True, False])
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", ">&3"])
@pytest.mark.parametrize("command", ["sr --help", "--version", "sr missing.png --json"])
def test_unwritable_stdout_is_one_line(command, redirection, is_buffered):
    exit_code, messages = run_in_shell(f"{command} {redirection}", is_buffered)
    (message,) = (line for line in messages if "missing.png" not in line)
    assert exit_code == 1
    assert "standard output" in message


@pytest.mark.parametrize(
    ("command", "expected_cause"),
    [
        (f"{SR} a.png -o - >&-", "standard output is closed"),
        (f"{SR} a.png -o - >/dev/full", "standard output (No space left on device)"),
        (f"{SR} a.png b.png --json >&3", "standard output (Broken pipe)"),
        (f"{SR} - -o c.png <&-", "standard input is closed"),
        (f"{SR} - -o c.png 0>/dev/null", "cannot read standard input"),
    ],
)
def test_unusable_data_stream_is_one_line(command, expected_cause):
    exit_code, (message,) = run_in_shell(f"{command} -q")
    assert exit_code == 1
    assert expected_cause in message


@pytest.mark.parametrize("options", ["<&- >&- 2>&- --jobs 2", "2>/dev/full", "2>&3"])
def test_batch_completes_without_its_unused_streams(options):
    assert run_in_shell(f"{SR} a.png b.png {options}") == (0, [])
    assert [Image.open(name).width for name in ("a_sr.png", "b_sr.png")] == [48, 48]


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2>&3"])
@pytest.mark.parametrize(("command", "expected_exit_code"), [("", 2), ("sr missing.png", 1)])
def test_unwritable_stderr_keeps_the_exit_code(command, expected_exit_code, redirection):
    assert run_in_shell(f"{command} {redirection}") == (expected_exit_code, [])


def parse_trace():
    text = Path("t.jsonl").read_text()
    assert text.endswith("\n")
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def test_trace_holds_whole_lines_after_a_full_disk(run_dpe, monkeypatch):
    def write_up_to_capacity(descriptor, data):
        if (free_count := 500 - os.fstat(descriptor).st_size) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(descriptor, data[:free_count])

    write_bytes, command = os.write, [*SR.split(), "a.png", "b.png", "--trace", "t.jsonl", "-q"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_up_to_capacity)
        exit_code, _, (message,) = run_dpe(*command)
    assert exit_code == 1
    assert "cannot write t.jsonl (No space left on device)" in message
    first_records = parse_trace()
    assert run_dpe(*command, "--resume")[0] == 0
    assert parse_trace()[: len(first_records)] == first_records
    assert parse_trace()[-1]["file"] == "b.png"


@pytest.mark.parametrize(
    ("content", "expected_files"),
    [('{"fi', []), ('{"file": "x"}\n{"file": "y", "st', ["x"]), ('{"file": "x"}', ["x"])],
)
def test_resumed_trace_is_valid_json_lines(content, expected_files):
    Path("t.jsonl").write_text(content)
    writer = TraceWriter(Path("t.jsonl"), BatchConfig("sr", resume=True), [])
    writer.write_record(Path("a.png"), replace(RECORD, energy_after=float("nan")))
    writer.close()
    assert [record["file"] for record in parse_trace()] == [*expected_files, "a.png"]
    assert parse_trace()[-1]["energy_after"] is None
