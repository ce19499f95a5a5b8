"""The prior projection: projected gradient descent on ψ = Ψ + η/2 ‖· − xᵏ‖² (Eq. 8 and 11).

These functions are pure: they modify no argument, and read no value from the device. A step is
`take_gradient_step` followed by `take_projection_step`. The split lets the caller release the old
iterate in between, which limits the live images to five: xᵏ, z, and three of the step's own.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import compute_squared_norm, sum_tensors
from dpe_cli.solver.energy import Energy, Iterate


@dataclass(frozen=True)
class Subproblem:
    """ψ of one stage: the `energy` Ψ, the previous iterate xᵏ as `anchor`, and `eta`."""

    energy: Energy
    anchor: Tensor
    eta: float

    @property
    def step_size(self) -> float:
        """τ. The paper's τ = 1 diverges once the Lipschitz constant of ∇ψ exceeds 2."""
        energy = self.energy
        lipschitz = energy.problem.fidelity.lipschitz
        return 2 / (lipschitz + 2 * (self.eta + energy.mu) + energy.prior.lipschitz)


def take_gradient_step(subproblem: Subproblem, iterate: Iterate) -> Tensor:
    """Return v = x − τ ∇ψ(x)."""
    v = torch.empty_like(iterate.gradient)
    for rows, x, gradient in subproblem.energy.iterate_chunks(iterate):
        output = torch.sub(x, subproblem.anchor[..., rows, :], out=v[..., rows, :])
        torch.add(gradient, output, alpha=subproblem.eta, out=output)
        torch.add(x, output, alpha=-subproblem.step_size, out=output)
    return v


def take_projection_step(subproblem: Subproblem, v: Tensor) -> tuple[Iterate, Tensor]:
    """Return the iterate x = clip(v), and the float64 tensor (‖m‖, ‖x − xᵏ‖).

    m = ∇ψ(x) + (v − x)/τ is the subgradient of ψ that remains. This form of Eq. 11 has the terms
    of the old iterate gathered in v, so that nothing cancels in float32.
    """
    energy = subproblem.energy
    iterate = energy.create_iterate(energy.problem.clip(v))
    squared_norms = []
    for rows, x, gradient in energy.iterate_chunks(iterate):
        step = x - subproblem.anchor[..., rows, :]
        step_square = compute_squared_norm(step)
        m = torch.add(gradient, step, alpha=subproblem.eta, out=step)
        m.add_(v[..., rows, :] - x, alpha=1 / subproblem.step_size)
        squared_norms.append(torch.stack([compute_squared_norm(m), step_square]))
    return iterate, sum_tensors(squared_norms).sqrt()


def compute_subgradient_norms(subproblem: Subproblem, iterate: Iterate) -> Tensor:
    """Return (‖m‖, ‖x − xᵏ‖) for t_max = 0, where m is the smallest subgradient of ψ at x."""
    squared_norms = []
    for rows, x, gradient in subproblem.energy.iterate_chunks(iterate):
        lower, upper = subproblem.energy.problem.get_bounds(rows)
        step = x - subproblem.anchor[..., rows, :]
        gradient = gradient.add(step, alpha=subproblem.eta)
        is_active = ((x <= lower) & (gradient > 0)) | ((x >= upper) & (gradient < 0))
        m = gradient.masked_fill_(is_active, 0)
        squared_norms.append(torch.stack([compute_squared_norm(m), compute_squared_norm(step)]))
    return sum_tensors(squared_norms).sqrt()
