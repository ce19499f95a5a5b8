"""The state of a training run, and its checkpoint file."""

import copy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.models.base import StagedModel
from dpe_cli.models.weights import build_model, read_tensors, write_tensors
from dpe_cli.training.optimizer import Optimizer

AVERAGE_TIME_CONSTANT = 300
"""The time constant of the exponential moving average of the weights, in steps."""

_TENSOR_PREFIXES = ("weights:", "average:", "optimiser:")
"""The prefixes, in format 1, of the model's, the average's and the optimizer's tensors."""


class TrainingState:
    """Everything that a run needs in order to resume.

    Attributes:
        model: The model that the optimizer updates.
        averaged_model: The moving average of `model`. It has the higher PSNR, so it is the result.
        optimizer: The optimizer of `model`.
        step: The number of completed steps.
        seconds: The elapsed training time, summed over resumptions.
    """

    def __init__(self, model: StagedModel, device: torch.device) -> None:
        self.model = model.to(device)
        self.averaged_model = copy.deepcopy(self.model).requires_grad_(False)
        self._model_tensors = _get_float_tensors(self.model)
        self._averaged_tensors = _get_float_tensors(self.averaged_model)
        self.optimizer = Optimizer(self.model)
        self.step = 0
        self.seconds = 0.0

    @torch.no_grad()
    def finish_step(self, phase_start: int) -> None:
        """Increment `step` and update the average, which restarts at the step `phase_start`."""
        self.step += 1
        weight = max(1 / AVERAGE_TIME_CONSTANT, 10 / (self.step - phase_start + 9))
        torch._foreach_lerp_(self._averaged_tensors, self._model_tensors, weight)

    def save_checkpoint(self, path: Path) -> None:
        """Write the state to `path` atomically, in float32."""
        groups = (
            self.model.state_dict(),
            self.averaged_model.state_dict(),
            self.optimizer.state_dict(),
        )
        tensors = {
            prefix + name: tensor
            for prefix, group in zip(_TENSOR_PREFIXES, groups, strict=True)
            for name, tensor in group.items()
        }
        write_tensors(path, tensors, {"step": str(self.step), "seconds": str(self.seconds)})

    @classmethod
    def load_checkpoint(cls, path: Path, device: torch.device) -> Self:
        """Return the state that `save_checkpoint` wrote to `path`, on `device`."""
        tensors, metadata = read_tensors(path)
        if "step" not in metadata:
            raise DpeError(
                f"{path} is not a checkpoint; set ", Parameter("output"), " to another directory"
            )
        weights, average, optimizer_state = (
            {
                name.removeprefix(prefix): tensor
                for name, tensor in tensors.items()
                if name.startswith(prefix)
            }
            for prefix in _TENSOR_PREFIXES
        )
        state = cls(build_model(weights, path), device)
        state.averaged_model.load_state_dict(average)
        state.optimizer.load_state_dict(optimizer_state)
        state.step, state.seconds = int(metadata["step"]), float(metadata["seconds"])
        return state


def _get_float_tensors(model: StagedModel) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
