"""Local statistics of a thumbnail, on the grid of cells that the networks work on."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional

CELL_SIZE = 4
"""The side of a cell, in pixels of the thumbnail."""


@dataclass(frozen=True)
class CellStatistics:
    """The statistics of B images on a grid of h×w cells.

    Attributes:
        samples: B×3×`CELL_SIZE`²×h×w, the values in each cell.
        mean: B×3×h×w.
        minimum: B×3×h×w.
        maximum: B×3×h×w.
        texture: B×1×h×w, the mean absolute deviation of the values from their channel's mean.
    """

    samples: Tensor
    mean: Tensor
    minimum: Tensor
    maximum: Tensor
    texture: Tensor

    @classmethod
    def from_image(cls, image: Tensor) -> Self:
        """Compute the statistics of a B×3×H×W image whose sides are multiples of `CELL_SIZE`."""
        samples = functional.pixel_unshuffle(image[:, :, None], CELL_SIZE)
        mean = samples.mean(dim=2)
        texture = (samples - mean[:, :, None]).abs_().mean(dim=(1, 2))[:, None]
        return cls(samples, mean, samples.amin(dim=2), samples.amax(dim=2), texture)

    def compute_colorfulness(self) -> Tensor:
        """Return B×1×1×1 weights that reach 1 at a chroma of about 0.01.

        The weight is 0 for a gray image, whose channels must stay equal.
        """
        chroma = (self.mean - self.mean.mean(dim=1, keepdim=True)).abs()
        return (chroma.amax(dim=(1, 2, 3), keepdim=True) * 100 - 0.01).clamp(0, 1)

    def compute_softmax_color(self, scores: Tensor) -> Tensor:
        """Return the B×3×1×1 mean color, weighted by the softmax of B×1×h×w `scores`.

        The color at the highest score alone would be discontinuous under noise.
        """
        weights = scores.flatten(2).softmax(dim=2).view_as(scores)
        return (self.mean * weights).sum(dim=(2, 3), keepdim=True)


def compute_dark_channel(cell_minimum: Tensor) -> Tensor:
    """Return the minimum over all channels and 3×3 cells (He, Sun and Tang, 2011), as B×1×h×w."""
    return -functional.max_pool2d(-cell_minimum.amin(dim=1, keepdim=True), 3, stride=1, padding=1)


def estimate_haze_airlight(cells: CellStatistics) -> Tensor:
    """Return the B×3×1×1 color where the dark channel is highest, and so the haze densest."""
    return cells.compute_softmax_color(compute_dark_channel(cells.minimum) / 0.025)


def downsample_to_cells(image: Tensor) -> Tensor:
    """Return the mean of each cell of a B×C×H×W image."""
    return functional.avg_pool2d(image, CELL_SIZE)


def upsample_like(values: Tensor, like: Tensor) -> Tensor:
    """Resize B×C×h×w `values` bilinearly to the height and width of `like`."""
    return functional.interpolate(values, like.shape[-2:], mode="bilinear")
