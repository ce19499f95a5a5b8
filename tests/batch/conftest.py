"""Fixtures for input directories and subprocesses."""

import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import to_uint8

TIMEOUT_SECONDS = 180


@pytest.fixture
def write_images(run_dpe, image):
    """Write a different small image, without the output marker, to each relative path."""
    offsets = itertools.count(step=7)

    def write_files(*paths, side=24):
        for path in paths:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.roll(image, next(offsets), axis=1)[:side, :side]
            Image.fromarray(to_uint8(pixels)).save(path)

    return write_files


@pytest.fixture
def spawn_process(run_dpe):
    """Start a Python module in its own process group. It is killed when the test ends."""
    processes = []
    # A test run in the background ignores SIGINT, and its children would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def start_module(*arguments, module="dpe_cli", **popen_options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, **pipes | popen_options, start_new_session=True))
        return processes[-1]

    yield start_module
    signal.signal(signal.SIGINT, previous_handler)
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def wait_until():
    """Poll a function until its value is true, and return that value."""

    def poll_condition(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, "timeout"
            time.sleep(0.01)
        return value

    return poll_condition
