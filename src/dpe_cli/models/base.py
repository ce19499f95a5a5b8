"""The base class of the models that a weights file holds.

The attribute names of all modules in this package are the tensor names of weight format 1.
"""

from collections.abc import Iterable, Mapping
from typing import Self

import torch
from torch import Tensor, nn

from dpe_cli.errors import DpeError, Parameter

type Widths = tuple[int, int, int]
"""The channel counts of a U-Net's fine, middle and coarse level."""

type StateDict = Mapping[str, Tensor]


class StagedModel(nn.Module):
    """A sequence of networks, one for each stage or noise level, in channels-last layout."""

    def __init__(self, networks: Iterable[nn.Module], widths: Widths) -> None:
        super().__init__()
        self.nets, self.widths = nn.ModuleList(networks), widths
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)

    @classmethod
    def detect(cls, tensors: StateDict) -> Self | None:
        """Return an untrained model with the shapes of `tensors`, or None for another type."""
        raise NotImplementedError

    @classmethod
    def require_type(cls, model: "StagedModel") -> Self:
        """Return `model`, or raise `DpeError` if it is not of this architecture."""
        if not isinstance(model, cls):
            raise create_task_mismatch_error()
        return model

    def to_inference_model(self) -> Self:
        """Return the model without the layers that only training needs."""
        return self

    def load_backbone(self, source: "StagedModel") -> None:
        """Copy another task's layers, except the task-specific ones, aligned at the last stage."""
        source_networks = reversed(self.require_type(source).nets)
        for network, source_network in zip(reversed(self.nets), source_networks, strict=False):
            backbone = {
                name: weight
                for name, weight in source_network.state_dict().items()
                if not name.startswith(("tail.", "hint_bias."))
            }
            network.load_state_dict(backbone, strict=False)


def create_task_mismatch_error() -> DpeError:
    """Return the error for a model that cannot solve the requested task."""
    return DpeError(
        "the weights belong to another task; set ",
        Parameter("weights"),
        " to a directory trained for this one",
    )
