"""The energy Ψ = f + g + μ/2 ‖x − z‖² + χ, where χ is the indicator of the constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import (
    compute_squared_distance,
    compute_squared_norm,
    iterate_row_chunks,
    sum_tensors,
)
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem


@dataclass(frozen=True)
class Iterate:
    """A point x with the value and gradient of f + g, which stay valid when z changes."""

    x: Tensor
    gradient: Tensor
    fidelity_value: Tensor
    prior: CauchyGradientPrior

    @cached_property
    def value(self) -> Tensor:
        """f(x) + g(x). It is computed on demand, since projection steps do not need it."""
        return self.fidelity_value + self.prior.compute_value(self.x)


class Chunk(NamedTuple):
    """Some `rows` of an iterate `x`, with the `gradient` of Ψ − χ there. Both are read-only."""

    rows: slice
    x: Tensor
    gradient: Tensor


@dataclass(frozen=True)
class Energy:
    """Ψ of one stage. Without a proposal `z`, `mu` is 0."""

    problem: Problem
    prior: CauchyGradientPrior
    mu: float = 0.0
    z: Tensor | None = None

    def with_proposal(self, z: Tensor | None, mu: float) -> Self:
        """Return the energy with the term μ/2 ‖x − z‖², or without that term if `z` is None."""
        return replace(self, z=z, mu=0.0 if z is None else mu)

    def create_iterate(self, x: Tensor) -> Iterate:
        """Evaluate f and ∇(f + g) at x."""
        fidelity_value, gradient = self.problem.fidelity.compute_value_and_gradient(x)
        self.prior.add_gradient(x, gradient)
        return Iterate(x, gradient, fidelity_value, self.prior)

    def compute_value(self, iterate: Iterate) -> float:
        """Return Ψ(x) for a feasible x."""
        if self.z is None:
            return float(iterate.value)
        return float(iterate.value + self.mu / 2 * compute_squared_distance(iterate.x, self.z))

    def iterate_chunks(self, iterate: Iterate) -> Iterator[Chunk]:
        """Yield `iterate` in row chunks."""
        rows = slice(0, 0)
        for x, gradient in iterate_row_chunks(iterate.x, iterate.gradient):
            rows = slice(rows.stop, rows.stop + x.shape[-2])
            if self.z is not None:
                difference = x - self.z[..., rows, :]
                gradient = torch.add(gradient, difference, alpha=self.mu, out=difference)
            yield Chunk(rows, x, gradient)

    def iterate_projected_gradient(self, iterate: Iterate) -> Iterator[Tensor]:
        """Yield x − clip(x − ∇Ψ(x)) in row chunks. It is 0 at a stationary point."""
        for rows, x, gradient in self.iterate_chunks(iterate):
            lower, upper = self.problem.get_bounds(rows)
            yield (x - upper).clamp_min_(gradient).clamp_max_(x - lower)

    def compute_gradient_rms(self, iterate: Iterate) -> float:
        """Return the root mean square of the projected gradient."""
        squared_norms = map(compute_squared_norm, self.iterate_projected_gradient(iterate))
        return float((sum_tensors(squared_norms) / iterate.x.numel()).sqrt())
