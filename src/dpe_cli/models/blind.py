"""The unrolled network that removes unknown noise and unknown, spatially varying blur."""

from typing import ClassVar, Self, override

from torch import Tensor, nn

from dpe_cli.models.base import StateDict, Widths
from dpe_cli.models.encoder import DIFFERENCE_CHANNELS
from dpe_cli.models.unet import GRID_MULTIPLE, ResidualBlock, read_widths
from dpe_cli.models.unrolled import StageNetwork, UnrolledNetwork

BLEND_BIAS = 2.0
"""Added to the logit of the blend weight, so that an untrained stage keeps most of xᵏ."""


class BlindStageNetwork(StageNetwork):
    """A `StageNetwork` with a fourth level, gated skip connections, and a blend with xᵏ.

    The fourth level sees enough context to identify the blur. Each level scales the channels of the
    next finer one, which selects the filters that undo that blur.
    """

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths, max_scale=2, has_kriging=False)
        fine, middle, coarse = widths
        context = 2 * fine
        self.to_context = nn.Conv2d(coarse, context, 2, stride=2, bias=False)
        self.context = nn.Sequential(ResidualBlock(context), ResidualBlock(context))
        self.from_context = _create_zero_upsampling(context, coarse)
        self.from_context_gate = _create_zero_upsampling(context, coarse)
        self.from_coarse_gate = _create_zero_upsampling(coarse, middle)
        self.from_middle_gate = _create_zero_upsampling(middle, fine)
        # For each of a cell's 2×2 pixels: three colors and the logit of the blend weight.
        self.tail = nn.Conv2d(fine, 16, 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)

    @override
    def forward(
        self, inputs: Tensor, conditioning: Tensor, previous_features: Tensor | None, scale: int
    ) -> tuple[Tensor, Tensor]:
        fine, middle, coarse = self.encode_features(
            self.apply_head(inputs, conditioning), previous_features
        )
        coarse = self.coarse[0](coarse)
        context = self.context(self.to_context(coarse))
        coarse = self.coarse[1](_merge(context, coarse, self.from_context, self.from_context_gate))
        middle = self.middle_out(_merge(coarse, middle, self.from_coarse, self.from_coarse_gate))
        fine = self.fine_out(_merge(middle, fine, self.from_middle, self.from_middle_gate))

        residual, logits = self.tail(fine).split([12, 4], dim=1)
        weights = (logits.float() + BLEND_BIAS).sigmoid().repeat(1, 3, 1, 1)
        # The projection halves a proposal's distance from y, so 2 (ẋ − xᵏ) reproduces xᵏ.
        return residual.float().addcmul(weights, inputs[:, DIFFERENCE_CHANNELS], value=2), fine


class BlindNetwork(UnrolledNetwork):
    """An `UnrolledNetwork` of `BlindStageNetwork`s, for the identity operator."""

    grid_multiple: ClassVar[int] = 2 * GRID_MULTIPLE

    def __init__(self, stage_count: int = 4, widths: Widths = (64, 96, 160)) -> None:
        super().__init__(stage_count, widths, initial_log_etas=(-5, -4), initial_eta_slope=0)

    @override
    def create_stage_network(self, widths: Widths, max_scale: int, has_kriging: bool) -> nn.Module:
        return BlindStageNetwork(widths)

    @override
    def create_resized(self, stage_count: int, widths: Widths) -> Self:
        return type(self)(stage_count, widths)

    @classmethod
    @override
    def detect(cls, tensors: StateDict) -> Self | None:
        if "nets.0.to_context.weight" not in tensors:
            return None
        return cls(len(tensors["log_eta.bias"]), read_widths(tensors))


def _create_zero_upsampling(input_width: int, output_width: int) -> nn.ConvTranspose2d:
    layer = nn.ConvTranspose2d(input_width, output_width, 2, stride=2, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _merge(coarser: Tensor, skip: Tensor, upsampling: nn.Module, gate: nn.Module) -> Tensor:
    """Return the upsampled `coarser` features plus `skip`, scaled by gates in 0..2."""
    merged: Tensor = upsampling(coarser).addcmul_(skip, gate(coarser).sigmoid_(), value=2)
    return merged
