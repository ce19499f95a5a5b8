"""The analytic prior g."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import iterate_row_chunks, sum_float64, sum_tensors


@dataclass(frozen=True)
class CauchyGradientPrior:
    """g(x) = λ Σ log(1 + θ d²), over the differences d of horizontal and vertical neighbors.

    Attributes:
        weight: λ.
        sharpness: θ. Differences well above 1/√θ are treated as edges.
    """

    weight: float
    sharpness: float

    @property
    def lipschitz(self) -> float:
        """The Lipschitz constant of ∇g."""
        return 16 * self.weight * self.sharpness

    @property
    def weak_convexity(self) -> float:
        """2λθ, the smallest ρ for which g + ρ/2 ‖·‖² is convex."""
        return 2 * self.weight * self.sharpness

    def compute_value(self, x: Tensor) -> Tensor:
        """Return g(x) as a 0-d float64 tensor."""
        return self.weight * sum_tensors(
            sum_float64((second - first).square_().mul_(self.sharpness).log1p_())
            for second, first in _iterate_neighbors(x)
        )

    def add_gradient(self, x: Tensor, gradient: Tensor) -> None:
        """Add ∇g(x) to `gradient` in place."""
        inverse_sharpness = x.new_full((), 1 / self.sharpness)
        for second, first, second_gradient, first_gradient in _iterate_neighbors(x, gradient):
            derivative = second - first
            derivative.div_(torch.addcmul(inverse_sharpness, derivative, derivative))
            second_gradient.add_(derivative, alpha=2 * self.weight)
            first_gradient.sub_(derivative, alpha=2 * self.weight)


def _iterate_neighbors(*images: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield row chunks of each image at offsets 1 and 0, vertically and then horizontally."""
    for axis in (-2, -1):
        pair_count = images[0].shape[axis] - 1
        yield from iterate_row_chunks(
            *(image.narrow(axis, offset, pair_count) for image in images for offset in (1, 0))
        )
