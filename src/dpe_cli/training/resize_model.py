"""Changing the stage count or the widths of an unrolled network, while keeping trained weights."""

import torch
from torch import nn

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.models.base import StagedModel, Widths
from dpe_cli.models.unrolled import UnrolledNetwork


@torch.no_grad()
def resize_model(
    source: StagedModel, stage_count: int | None, widths: Widths | None, is_trained: bool
) -> StagedModel:
    """Return a model like `source` with another size, or `source` itself if both sizes are None.

    Each stage takes η from the source stage at the same relative index.

    Args:
        source: The model to resize.
        stage_count: The new number of stages, or None to keep it.
        widths: The new channel counts, or None to keep them.
        is_trained: Whether each stage also copies that source stage's weights. Added channels then
            have no initial effect on the output. Otherwise, the stages are initialized at random.
    """
    if not (stage_count or widths):
        return source
    if not isinstance(source, UnrolledNetwork):
        raise DpeError(
            "only an unrolled network can be resized, and this task has another model; omit ",
            Parameter("stages"),
            " and ",
            Parameter("widths"),
        )
    stage_count, widths = stage_count or len(source.nets), widths or source.widths
    model = source.create_resized(stage_count, widths)
    source_indices = torch.linspace(0, len(source.nets) - 1, stage_count).round().long()
    if is_trained:
        for network, source_index in zip(model.nets, source_indices.tolist(), strict=True):
            _copy_shared_channels(source.nets[source_index], network)
    for name, weight in model.log_eta.state_dict().items():
        weight.copy_(source.log_eta.state_dict()[name][source_indices])
    return model


def _copy_shared_channels(source: nn.Module, target: nn.Module) -> None:
    """Copy the weights that both have, and zero those from added inputs to shared outputs."""
    source_weights = source.state_dict()
    for name, weight in target.state_dict().items():
        # A transposed convolution has its output channels on axis 1.
        target_weight, source_weight = (
            tensor.transpose(0, 1) if name.startswith("from_") else tensor
            for tensor in (weight, source_weights[name])
        )
        shared = tuple(map(slice, map(min, target_weight.shape, source_weight.shape)))
        target_weight[shared[0]] = 0
        target_weight[shared] = source_weight[shared]
