"""The conversion between images and the channels of an unrolled network's grid."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter, pixel_unshuffle_2x

DIFFERENCE_CHANNELS = slice(12, 24)
"""The channels of the network input that hold the difference image."""


@dataclass(frozen=True)
class InputEncoder(ABC):
    """A task's inputs to an `UnrolledNetwork`, for one batch of problems.

    Attributes:
        conditioning: B×`CONDITIONING_SIZE` numbers that describe each problem.
        gain: B×1×1×1 or 1×1×1×1. Detail is multiplied by it on input, and divided on output.
        side_input: A B×N tensor at the resolution of the image or of the grid, such as a mask.
        scale: The side of a grid cell, in pixels.
    """

    conditioning: Tensor
    gain: Tensor
    side_input: Tensor
    scale: int = 2

    @abstractmethod
    def build_features(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the task's own inputs, from the same tile of ẋ, xᵏ and `side_input`.

        They are a difference image with the shape of ẋ, and four channels on the grid.
        """

    def encode(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Return the B×32×h×w network input for a tile.

        ẋ is split into a local mean and amplified detail, so that bfloat16 resolves the detail.
        """
        difference, context = self.build_features(warm_start, previous, side_input)
        samples = torch.unflatten(self._sample_cells(warm_start), 1, (3, 4))
        mean = apply_box_filter(samples.mean(dim=2))
        channels = [
            (samples - mean[:, :, None]).flatten(1, 2).mul_(self.gain),
            self._sample_cells(difference) * self.gain,
            context.expand(len(warm_start), -1, -1, -1),
            mean - 0.5,
            torch.full_like(mean[:, :1], 0.25),
        ]
        inputs = torch.cat([each.to(dtype) for each in channels], dim=1)
        return inputs.contiguous(memory_format=torch.channels_last)

    def decode(self, residual: Tensor, channel_count: int) -> Tensor:
        """Convert a B×3·scale²×h×w network output to a float32 image with 1 or 3 channels."""
        batch_size, _, height, _ = residual.shape
        cells = torch.unflatten(residual.float(), 1, (3, self.scale, self.scale))
        image = cells.permute(0, 1, 4, 2, 5, 3).reshape(batch_size, 3, height * self.scale, -1)
        image = image / self.gain
        return image.mean(dim=1, keepdim=True) if channel_count == 1 else image

    def _sample_cells(self, image: Tensor) -> Tensor:
        """Return 2×2 samples of each cell as 12 channels. Gray becomes three equal colors."""
        if self.scale > 2:
            size = [side // self.scale * 2 for side in image.shape[-2:]]
            image = functional.interpolate(image, size, mode="bilinear")
        samples = pixel_unshuffle_2x(image)
        return samples.repeat(1, 3, 1, 1) if image.shape[1] == 1 else samples
