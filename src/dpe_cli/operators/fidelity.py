"""The interface of forward operators, and the least-squares data term that they define.

Images are B×C×H×W tensors. Only training has B > 1.
"""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor

from dpe_cli.imaging.chunks import compute_squared_norm

type Weight = float | Tensor
"""A number, or a B×1×1×1 tensor with one for each image."""


class Fidelity(Protocol):
    """A differentiable data term f, as the solver uses it."""

    @property
    def lipschitz(self) -> float:
        """The Lipschitz constant L of ∇f."""

    def compute_value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return f(x) as a 0-d float64 tensor, and ∇f(x) as a new tensor."""

    def apply_proximal_step(self, anchor: Tensor, weight: Weight) -> Tensor:
        """Return argmin f(x) + weight/2 ‖x − anchor‖². Training differentiates through it."""


class Operator(ABC):
    """A linear or affine forward model A, with the data term f(x) = ½‖A x − y‖²."""

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """Return A x as a new tensor."""

    @abstractmethod
    def apply_adjoint(self, y: Tensor) -> Tensor:
        """Return Aᵀ y as a new tensor. For an affine A, this is the adjoint of its linear part."""

    @abstractmethod
    def compute_lipschitz(self, measurement: Tensor) -> float:
        """Return the Lipschitz constant of ∇f, for images of the size of `measurement`."""

    @abstractmethod
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        """Return argmin f(x) + weight/2 ‖x − anchor‖² as a new tensor."""

    def encode_measurement(self, y: Tensor) -> Tensor:
        """Convert y to the `measurement` that the other methods take. The default is y itself."""
        return y

    def compute_value_and_gradient(self, x: Tensor, measurement: Tensor) -> tuple[Tensor, Tensor]:
        """Return f(x) as a 0-d float64 tensor, and ∇f(x) as a new tensor."""
        residual = self.apply(x).sub_(measurement)
        return compute_squared_norm(residual) / 2, self.apply_adjoint(residual)


class LeastSquaresFidelity:
    """The `Fidelity` of an `operator` and the observation `y`."""

    def __init__(self, operator: Operator, y: Tensor) -> None:
        self.operator, self.measurement = operator, operator.encode_measurement(y)
        self._lipschitz: float | None = None

    @property
    def lipschitz(self) -> float:
        """The Lipschitz constant of ∇f. It is read from the device on first use only."""
        if self._lipschitz is None:
            self._lipschitz = self.operator.compute_lipschitz(self.measurement)
        return self._lipschitz

    def compute_value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return f(x) and ∇f(x)."""
        return self.operator.compute_value_and_gradient(x, self.measurement)

    def apply_proximal_step(self, anchor: Tensor, weight: Weight) -> Tensor:
        """Return argmin f(x) + weight/2 ‖x − anchor‖²."""
        return self.operator.apply_proximal_step(anchor, self.measurement, weight)
