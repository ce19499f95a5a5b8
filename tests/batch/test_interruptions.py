"""Batches that end early leave only complete files, and can be resumed."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import read_directory_tree

NAMES = [f"{index:02}.png" for index in range(12)]
COMMAND = ["sr", "in", "-o", "out"]


@pytest.fixture(autouse=True)
def _write_inputs(write_images):
    write_images(*(f"in/{name}" for name in NAMES), side=64)


def assert_intact_and_resumable(run_dpe):
    outputs = {name: data for name, data in read_directory_tree("out").items() if name in NAMES}
    assert len(outputs) < len(NAMES)
    for name in outputs:
        assert len(Image.open(f"out/{name}").tobytes()) == 128 * 128 * 3
    assert run_dpe(*COMMAND, "--resume")[0] == 0
    assert sorted(read_directory_tree("out")) == NAMES
    assert outputs.items() <= read_directory_tree("out").items()


@pytest.mark.parametrize("process_count", [1, 2])
def test_sigint(run_dpe, spawn_process, wait_until, process_count):
    process = spawn_process(*COMMAND, "--jobs", process_count, text=True)
    wait_until(lambda: list(Path("out").glob("*.png")))
    os.killpg(process.pid, signal.SIGINT)
    stderr = process.communicate()[1]
    assert process.returncode == 130
    assert "left for --resume" in stderr
    assert "Traceback" not in stderr
    assert set(read_directory_tree("out")) < set(NAMES)
    assert_intact_and_resumable(run_dpe)


def test_sigkill_during_a_write(run_dpe):
    script = (
        "import os, itertools; from dpe_cli.cli.main import main; calls = itertools.count(); "
        "os.fsync = lambda _: next(calls) == 2 and os.kill(os.getpid(), 9); main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *COMMAND, "-q"]).returncode == -9
    assert sorted(Path("out").glob("[!.]*")) == [Path("out/00.png"), Path("out/01.png")]
    assert len(read_directory_tree("out")) == 3
    assert_intact_and_resumable(run_dpe)


def test_full_disk(run_dpe, spawn_process):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = spawn_process(*COMMAND, "-q", text=True, preexec_fn=limit_file_size, env=environment)
    assert process.communicate()[1].count("cannot write out/") == len(NAMES)
    assert (process.returncode, read_directory_tree("out")) == (1, {})
    assert_intact_and_resumable(run_dpe)
