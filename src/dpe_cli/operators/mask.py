"""Diagonal operators: masking and the identity."""

from typing import override

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import compute_squared_norm, iterate_row_chunks
from dpe_cli.operators.fidelity import Operator, Weight


class Mask(Operator):
    """Elementwise multiplication by `gains`, with f(x) = ½‖gains · (x − y)‖².

    `gains` is a boolean mask or has values in 0..1, with shape B×1×H×W or B×C×H×W. y is given
    without the gains, so its values must be finite everywhere, and have no effect where the gain
    is 0. A weighted L2 term ½ Σ w (x − y)² has the gains √w.
    """

    def __init__(self, gains: Tensor) -> None:
        self.gains = gains

    @override
    def apply(self, x: Tensor) -> Tensor:
        return x * self.gains

    @override
    def apply_adjoint(self, y: Tensor) -> Tensor:
        return self.apply(y)

    @override
    def compute_lipschitz(self, measurement: Tensor) -> float:
        return 1.0

    @override
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        if self.gains.dtype == torch.bool:
            fraction = self.gains.to(anchor.dtype) / (1 + weight)
        else:
            squared_gains = self.gains.square()
            fraction = squared_gains / (squared_gains + weight)
        return torch.lerp(anchor, measurement, fraction)

    @override
    def compute_value_and_gradient(self, x: Tensor, measurement: Tensor) -> tuple[Tensor, Tensor]:
        residual = x - measurement
        for chunk, gains in iterate_row_chunks(residual, self.gains):
            chunk.mul_(gains.to(x.dtype))
        value = compute_squared_norm(residual) / 2
        return value, residual if self.gains.dtype == torch.bool else residual.mul_(self.gains)


class Identity(Operator):
    """A x = x, with f(x) = ½‖x − y‖²."""

    @override
    def apply(self, x: Tensor) -> Tensor:
        return x.clone()

    @override
    def apply_adjoint(self, y: Tensor) -> Tensor:
        return y.clone()

    @override
    def compute_lipschitz(self, measurement: Tensor) -> float:
        return 1.0

    @override
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        return torch.lerp(anchor, measurement, 1 / (1 + weight))
