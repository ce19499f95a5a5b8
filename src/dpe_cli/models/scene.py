"""The networks of haze and water, which predict the medium from a thumbnail of the whole scene."""

from typing import NamedTuple, Self, override

import torch
from torch import Tensor, nn

from dpe_cli.models.base import StagedModel, StateDict, Widths
from dpe_cli.models.unet import UNet, read_widths

INPUT_CHANNEL_COUNT = 48
STATISTIC_COUNT = 64
PARAMETER_COUNT = 32

_EMBEDDING_SIZE = 192


class SceneOutput(NamedTuple):
    """The outputs of one stage.

    Attributes:
        fine: B×4×h×w, on the input grid.
        coarse: B×3×h/4×w/4.
        parameters: B×`PARAMETER_COUNT`×1×1, for the whole image.
    """

    fine: Tensor
    coarse: Tensor
    parameters: Tensor


class HiddenState(NamedTuple):
    """The fine-level `features` and the global `embedding` that a stage passes to the next."""

    features: Tensor
    embedding: Tensor


class SceneNetwork(UNet):
    """A U-Net whose coarse level is modulated by an embedding of the whole image."""

    def __init__(self, widths: Widths) -> None:
        super().__init__(INPUT_CHANNEL_COUNT, widths)
        fine, _, coarse = widths
        self.summarise = nn.Sequential(
            nn.Conv2d(2 * coarse + STATISTIC_COUNT, _EMBEDDING_SIZE, 1),
            nn.SiLU(),
            nn.Conv2d(_EMBEDDING_SIZE, _EMBEDDING_SIZE, 1),
        )
        self.steer = nn.Sequential(nn.SiLU(), nn.Conv2d(_EMBEDDING_SIZE, 2 * coarse, 1))
        self.tail = nn.ModuleDict(
            {
                "local": nn.Conv2d(fine, 4, 3, padding=1, padding_mode="replicate"),
                "broad": nn.Conv2d(coarse, 3, 1),
                "numbers": nn.Conv2d(_EMBEDDING_SIZE, PARAMETER_COUNT, 1),
            }
        )
        for weight in self.tail.parameters():
            nn.init.zeros_(weight)

    def forward(
        self, inputs: Tensor, statistics: Tensor, state: HiddenState
    ) -> tuple[SceneOutput, HiddenState]:
        """Run one stage on B×48×h×w `inputs` and B×64×1×1 global `statistics`."""
        fine, middle, coarse = self.encode_features(self.head(inputs), state.features)
        coarse = self.coarse[0](coarse)
        pooled = [coarse.relu().mean((2, 3), keepdim=True), coarse.amax((2, 3), keepdim=True) / 2]
        embedding = self.summarise(torch.cat([*pooled, statistics], dim=1)) + state.embedding / 2
        gain, offset = self.steer(embedding).chunk(2, dim=1)
        coarse = self.coarse[1](torch.addcmul(offset, coarse, 1 + gain.tanh()))
        fine = self.decode_features(fine, middle, coarse)
        pairs = zip(self.tail.values(), (fine, coarse, embedding), strict=True)
        output = SceneOutput(*(layer(features).float() for layer, features in pairs))
        return output, HiddenState(fine, embedding)


class SceneModel(StagedModel):
    """A `SceneNetwork` and a learned η for each stage.

    Attributes:
        colourist: A perceptron from 24 histogram quantiles to the color parameters. It is too
            small to memorize the few real training pairs.
    """

    def __init__(self, stage_count: int = 3, widths: Widths = (32, 64, 96)) -> None:
        super().__init__((SceneNetwork(widths) for _ in range(stage_count)), widths)
        self.log_etas = nn.Parameter(torch.full((stage_count,), 1.0))
        self.colourist = nn.Sequential(
            nn.Linear(24, 16), nn.SiLU(), nn.Linear(16, PARAMETER_COUNT - 7)
        )
        for weight in self.colourist[-1].parameters():
            nn.init.zeros_(weight)

    @classmethod
    @override
    def detect(cls, tensors: StateDict) -> Self | None:
        if "log_etas" not in tensors:
            return None
        return cls(len(tensors["log_etas"]), read_widths(tensors))
