"""The unrolled network of deblurring, inpainting and super-resolution."""

from typing import ClassVar, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpe_cli.models.base import StagedModel, StateDict, Widths
from dpe_cli.models.kriging import Kriging
from dpe_cli.models.unet import GRID_MULTIPLE, UNet, read_widths

INPUT_CHANNEL_COUNT = 32

CONDITIONING_SIZE = 4
"""The length of the vector that describes a problem to the networks."""

MIN_ETA = 1e-3


class StageNetwork(UNet):
    """The U-Net of one stage. A cell of its grid corresponds to `scale` × `scale` pixels.

    The last layer has separate output channels for each scale from 2 to `max_scale`.
    """

    def __init__(self, widths: Widths, max_scale: int, has_kriging: bool) -> None:
        super().__init__(INPUT_CHANNEL_COUNT, widths)
        self.hint_bias = nn.Linear(CONDITIONING_SIZE, widths[0])
        self.tail = nn.Conv2d(widths[0], _count_outputs(max_scale), 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)
        self.kriging = Kriging(widths[0]) if has_kriging else None

    def forward(
        self, inputs: Tensor, conditioning: Tensor, previous_features: Tensor | None, scale: int
    ) -> tuple[Tensor, Tensor]:
        """Return the B×3·scale²×h×w residual, and the features for the next stage.

        Args:
            inputs: The B×32×h×w output of `InputEncoder.encode`.
            conditioning: B×`CONDITIONING_SIZE`.
            previous_features: The features that the previous stage returned.
            scale: The side of a grid cell, in pixels.
        """
        fine = self.apply_head(inputs, conditioning)
        fine, middle, coarse = self.encode_features(fine, previous_features)
        fine = self.decode_features(fine, middle, self.coarse(coarse))
        tail_weight = self.tail.weight[_count_outputs(scale - 1) : _count_outputs(scale)]
        return functional.conv2d(fine, tail_weight, padding=1), fine

    def apply_head(self, inputs: Tensor, conditioning: Tensor) -> Tensor:
        """Return the first layer's features, with a bias that depends on `conditioning`."""
        bias = self.hint_bias(conditioning)
        if len(bias) == 1:  # The convolution adds a shared bias at no extra cost.
            return functional.conv2d(inputs, self.head.weight, bias[0], padding=1)
        features: Tensor = self.head(inputs)
        return features.add_(bias[:, :, None, None])


class UnrolledNetwork(StagedModel):
    """A `StageNetwork` and a learned η for each stage, trained end to end.

    Args:
        stage_count: The number of stages.
        widths: The channel counts of each U-Net.
        max_scale: The largest side of a grid cell, in pixels.
        initial_log_etas: The untrained log η of the first and the last stage.
        initial_eta_slope: The untrained derivative of log η by the first conditioning value.
        has_kriging: Whether each stage ends with a `Kriging` layer.

    Attributes:
        grid_multiple: The height and width of the grid must be multiples of this.
    """

    grid_multiple: ClassVar[int] = GRID_MULTIPLE

    def __init__(
        self,
        stage_count: int = 4,
        widths: Widths = (48, 64, 96),
        max_scale: int = 2,
        initial_log_etas: tuple[float, float] = (-5.5, -3.5),
        initial_eta_slope: float = 1.5,
        has_kriging: bool = False,
    ) -> None:
        networks = [
            self.create_stage_network(widths, max_scale, has_kriging) for _ in range(stage_count)
        ]
        super().__init__(networks, widths)
        self.max_scale, self.has_kriging = max_scale, has_kriging
        self.log_eta = nn.Linear(CONDITIONING_SIZE, stage_count)
        with torch.no_grad():
            self.log_eta.weight.zero_()[:, 0] = initial_eta_slope
            self.log_eta.bias.copy_(torch.linspace(*initial_log_etas, stage_count))

    def create_stage_network(self, widths: Widths, max_scale: int, has_kriging: bool) -> nn.Module:
        """Return the untrained network of one stage."""
        return StageNetwork(widths, max_scale, has_kriging)

    def create_resized(self, stage_count: int, widths: Widths) -> Self:
        """Return an untrained model of the same architecture, with another size."""
        return type(self)(stage_count, widths, self.max_scale, has_kriging=self.has_kriging)

    @classmethod
    @override
    def detect(cls, tensors: StateDict) -> Self | None:
        if "log_eta.bias" not in tensors or "nets.0.to_context.weight" in tensors:
            return None
        scales = {_count_outputs(scale): scale for scale in (2, 3, 4)}
        return cls(
            len(tensors["log_eta.bias"]),
            read_widths(tensors),
            scales[len(tensors["nets.0.tail.weight"])],
            has_kriging="nets.0.kriging.filters" in tensors,
        )

    def compute_eta(self, index: int, conditioning: Tensor) -> Tensor:
        """Return the B×1×1×1 η of a stage, from B×`CONDITIONING_SIZE` `conditioning`."""
        log_eta: Tensor = self.log_eta(conditioning)[:, index]
        return MIN_ETA + log_eta.exp().view(-1, 1, 1, 1)


def get_fast_stage_count(stage_count: int) -> int:
    """Return how many of a model's stages run with `fast=True`: two thirds, rounded down."""
    return max(2 * stage_count // 3, 1)


def _count_outputs(max_scale: int) -> int:
    return sum(3 * scale**2 for scale in range(2, max_scale + 1))
