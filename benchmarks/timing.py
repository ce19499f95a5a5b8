"""Wall-clock time of functions, and time and peak memory of commands."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

MAX_REPEATED_SECONDS = 8
"""A run that takes longer than this is not repeated."""

# A direct child of this large process would inherit its peak RSS, so a small process runs the
# command and measures it.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class CommandCost(NamedTuple):
    """A command's median duration, and the peak resident memory of its last run."""

    seconds: float
    peak_gigabytes: float


def time_function(function: Callable[[], object], repeat_count: int) -> float:
    """Return the median seconds of `repeat_count` calls that follow one warm-up call."""
    durations: list[float] = []
    while len(durations) <= repeat_count:
        start_time = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
        if durations[-1] > MAX_REPEATED_SECONDS:
            return durations[-1]
    return statistics.median(durations[1:])


def measure_command(command: Sequence[str], repeat_count: int = 1) -> CommandCost:
    """Run `command` up to `repeat_count` times, and return its cost."""
    durations: list[float] = []
    while len(durations) < repeat_count and max(durations, default=0) < MAX_REPEATED_SECONDS:
        output = subprocess.check_output([sys.executable, "-c", _MEASUREMENT_SCRIPT, *command])
        seconds, peak_kibibytes = output.split()
        durations.append(float(seconds))
    return CommandCost(statistics.median(durations), int(peak_kibibytes) * 1024 / 1e9)
