"""The optimizer: Muon for the hidden convolutions, and Adam for all other parameters.

`torch.optim.Muon` processes one matrix at a time, which launches over a thousand small kernels in
each step. This implementation batches the matrices of equal shape.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dpe_cli.runtime import should_use_bfloat16

MUON_LEARNING_RATE = 0.005
MUON_MOMENTUM = 0.95
MUON_WEIGHT_DECAY = 0.03
ADAM_LEARNING_RATE = 0.0005
WARMUP_STEP_COUNT = 50

_MOMENTUM_KEY = "momentum_buffer"


class Optimizer:
    """Updates a model whose convolution weights have the channels-last layout.

    Attributes:
        parameters: The model's parameters by name, in the order in which `step` takes gradients.
    """

    def __init__(self, model: nn.Module) -> None:
        self.parameters = dict(model.named_parameters())
        self._momentum_buffers = {
            name: torch.zeros_like(_view_as_matrix(parameter.detach()))
            for name, parameter in self.parameters.items()
            if parameter.ndim == 4 and ".tail." not in name
        }
        self._adam_parameters = {
            name: parameter
            for name, parameter in self.parameters.items()
            if name not in self._momentum_buffers
        }
        self._adam = torch.optim.Adam(self._adam_parameters.values(), betas=(0.9, 0.99))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], step: int, step_count: int) -> None:
        """Update `parameters` from their `gradients`, whose total norm is clipped to 1.

        The learning rate has a linear warm-up, and decays linearly to 0 at `step_count`. Non-finite
        gradients are replaced by 0 on the device, which avoids a synchronization.
        """
        rate_factor = min((step + 1) / WARMUP_STEP_COUNT, 1 - step / step_count)
        named_gradients = {
            name: gradient
            for name, gradient in zip(self.parameters, gradients, strict=True)
            if gradient is not None
        }
        total_norm = torch.nn.utils.get_total_norm(named_gradients.values())
        clip_factor = total_norm.reciprocal().clamp_max(1)

        names_by_shape = defaultdict(list)
        for name in named_gradients:
            if name in self._momentum_buffers:
                names_by_shape[self._momentum_buffers[name].shape].append(name)
        for names in names_by_shape.values():
            stacked = torch.stack([named_gradients[name].permute(0, 2, 3, 1) for name in names])
            clipped = stacked.flatten(2).mul_(clip_factor).nan_to_num_()
            self._apply_muon_update(names, clipped, MUON_LEARNING_RATE * rate_factor)

        for name, parameter in self._adam_parameters.items():
            gradient = named_gradients.get(name)
            parameter.grad = None if gradient is None else (gradient * clip_factor).nan_to_num_()
        self._adam.param_groups[0]["lr"] = ADAM_LEARNING_RATE * rate_factor
        self._adam.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state of both methods, with names of the form `PARAMETER/KEY`."""
        muon_state = {
            f"{name}/{_MOMENTUM_KEY}": buffer for name, buffer in self._momentum_buffers.items()
        }
        return muon_state | {
            f"{name}/{key}": tensor
            for name, parameter in self._adam_parameters.items()
            for key, tensor in self._adam.state[parameter].items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`, with each parameter's device and memory layout."""
        for full_name, tensor in state.items():
            name, key = full_name.split("/")
            if key == _MOMENTUM_KEY:
                self._momentum_buffers[name].copy_(tensor)
            else:
                parameter = self._adam_parameters[name]
                restored = tensor if key == "step" else torch.empty_like(parameter).copy_(tensor)
                self._adam.state[parameter][key] = restored

    def _apply_muon_update(self, names: list[str], gradients: Tensor, learning_rate: float) -> None:
        """Update the parameters `names` from their stacked matrix `gradients`, with Nesterov."""
        buffers = [self._momentum_buffers[name] for name in names]
        matrices = [_view_as_matrix(self.parameters[name]) for name in names]
        torch._foreach_lerp_(buffers, gradients.unbind(), 1 - MUON_MOMENTUM)
        updates = _orthogonalize_matrices(gradients.lerp_(torch.stack(buffers), MUON_MOMENTUM))
        aspect_factor = math.sqrt(max(1, updates.shape[1] / updates.shape[2]))
        torch._foreach_mul_(matrices, 1 - learning_rate * MUON_WEIGHT_DECAY)
        torch._foreach_add_(matrices, updates.unbind(), alpha=-learning_rate * aspect_factor)


def _view_as_matrix(weight: Tensor) -> Tensor:
    """Return a 2-D view of a channels-last convolution weight."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move all singular values near 1, by the Newton-Schulz iteration of Jordan et al. (2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    x = x.bfloat16() if should_use_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
