"""The architectures of other methods' networks. They have random weights, for timing only."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from benchmarks.timing import time_function


@dataclass(frozen=True)
class PeerNetwork:
    """A network, and how its method applies it to an image.

    Attributes:
        create_module: Returns the network for inputs of the given height and width.
        input_channel_count: The number of input channels.
        pass_count: The number of forward passes for each image.
        max_timed_pixels: For a larger input, a band of rows of this area is timed, and the time
            is extrapolated.
    """

    create_module: Callable[[tuple[int, int]], nn.Module]
    input_channel_count: int = 3
    pass_count: int = 1
    max_timed_pixels: int = 2_100_000

    @torch.inference_mode()
    def measure_seconds(self, height: int, width: int, dtype: torch.dtype, device: str) -> float:
        """Return the time of all passes over an input, in the faster channels-last layout."""
        row_count = min(height, self.max_timed_pixels // width) // 8 * 8
        column_count = width // 8 * 8
        module = self.create_module((row_count, column_count))
        module.to(device, dtype, memory_format=torch.channels_last).eval()
        band = torch.rand(
            1, self.input_channel_count, row_count, column_count, device=device, dtype=dtype
        ).contiguous(memory_format=torch.channels_last)
        band_count = height * width / (row_count * column_count)
        return self.pass_count * band_count * time_function(lambda: module(band), 2)
