"""A lower bound on a restoration's time, from its arithmetic and its memory traffic."""

import functools
import math
from collections.abc import Callable

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.timing import time_function
from dpe_cli.imaging.image import Array
from dpe_cli.solver.records import StageCallback, StageRecord


class OperationCounter(TorchDispatchMode):
    """Counts the work of the convolutions and Fourier transforms that run in its context.

    Attributes:
        multiply_counts: The multiplications in convolutions, by dtype.
        fft_byte_count: The total size of the inputs and outputs of Fourier transforms.
    """

    def __init__(self) -> None:
        super().__init__()
        self.multiply_counts = {torch.float32: 0.0, torch.bfloat16: 0.0}
        self.fft_byte_count = 0

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        name = operation.overloadpacket.__name__
        if name == "convolution":
            inputs, weight, is_transposed = args[0], args[1], args[6]
            position_count = (inputs if is_transposed else result)[:, 0].numel()
            self.multiply_counts[result.dtype] += weight.numel() * position_count
        elif name.startswith("_fft_"):
            self.fft_byte_count += args[0].nbytes + result.nbytes
        return result


def estimate_min_seconds(
    restore: Callable[[StageCallback], Array], device: str, is_iterate_full_size: bool
) -> float:
    """Return the time of the convolutions at peak throughput, plus that of the necessary copies.

    Those are one copy of the result, of each Fourier transform, and of x in each projection step.

    Args:
        restore: Runs the restoration with the given stage callback, and returns the result.
        device: The device on which it runs.
        is_iterate_full_size: Whether x has the size of the result. Otherwise its copies are
            neglected, as for a low-resolution transmission map.
    """
    records: list[StageRecord] = []
    with OperationCounter() as counter:
        result = restore(records.append)
    step_count = sum(record.projection_steps for record in records) if is_iterate_full_size else 0
    copied_byte_count = result.nbytes + torch.float32.itemsize * result.size * step_count
    memory_seconds = (counter.fft_byte_count + 2 * copied_byte_count) / _measure_bandwidth(device)
    return memory_seconds + sum(
        multiply_count / _measure_throughput(device, dtype)
        for dtype, multiply_count in counter.multiply_counts.items()
        if multiply_count
    )


@functools.cache
def _measure_bandwidth(device: str) -> float:
    """Return the bytes that a large copy reads and writes per second."""
    source, destination = torch.rand(2, 2**26, device=device)
    return 2 * source.nbytes / time_function(lambda: destination.copy_(source), 5)


@functools.cache
def _measure_throughput(device: str, dtype: torch.dtype) -> float:
    """Return the multiplications per second of a 3×3 convolution with 256 channels."""
    side = 128 if device == "cpu" else 1024
    features, weight = (
        torch.randn(shape, device=device).to(dtype, memory_format=torch.channels_last)
        for shape in ((1, 256, side, side), (256, 256, 3, 3))
    )
    seconds = time_function(lambda: functional.conv2d(features, weight, padding=1), 5)
    return math.prod(weight.shape) * side**2 / seconds
