"""The solver's inputs: the problem, and the proposer that runs the networks.

Images are B×C×H×W tensors. Only training has B > 1.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import (
    compute_max_abs,
    compute_squared_norm,
    iterate_row_chunks,
    sum_tensors,
)
from dpe_cli.operators.fidelity import Fidelity, Weight

type Bound = float | Tensor


class Proposal(NamedTuple):
    """The output of one stage's network.

    Attributes:
        value: z, with the shape of x.
        auxiliary: Anything else that the model predicts, for the task's guard and rendering.
    """

    value: Tensor
    auxiliary: object = None


class Proposer(Protocol):
    """A model applied to one problem. Stages are requested in order, from index 0."""

    @property
    def stage_count(self) -> int:
        """The number of stages that the model has."""

    def compute_eta(self, index: int) -> Tensor:
        """Return η of a stage: one value, or one for each image of the batch."""

    def propose(self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool) -> Proposal:
        """Return z = ẋ − N(ẋ) (Eq. 7) from ẋ and xᵏ. `is_last` says that no stage follows."""


@dataclass(eq=False)
class Problem:
    """The data term and the constraints of one minimization.

    Attributes:
        fidelity: The data term f.
        initial_estimate: x⁰.
        bounds: The lower and upper bound of x: two numbers, or two tensors that broadcast to x.
        fixed_mask: A B×1×H×W or B×C×H×W boolean mask of the values that stay equal to x⁰.
    """

    fidelity: Fidelity
    initial_estimate: Tensor
    bounds: tuple[float, float] | tuple[Tensor, Tensor] = (0.0, 1.0)
    fixed_mask: Tensor | None = None

    def validate_proposal(self, proposal: Proposal) -> bool:
        """Return whether the guard accepts a proposal. It must reject one that is not finite."""
        return bool(compute_max_abs(proposal.value).isfinite())

    def clip(self, x: Tensor) -> Tensor:
        """Return the projection of x onto the constraints, as a new tensor."""
        clipped = x.clamp(*self.bounds)
        if self.fixed_mask is None:
            return clipped
        # On finite values `lerp` is exact, and under a random mask far faster than `where`.
        if clipped.requires_grad:
            return clipped.lerp(self.initial_estimate, self.fixed_mask.to(x.dtype))
        for chunk, initial, mask in iterate_row_chunks(
            clipped, self.initial_estimate, self.fixed_mask
        ):
            chunk.lerp_(initial, mask.to(x.dtype))
        return clipped

    def get_bounds(self, rows: slice) -> tuple[Bound, Bound]:
        """Return the lower and upper bound on `rows` of x, with the fixed values included."""
        initial = self.initial_estimate

        def select_rows(bound: Bound) -> Bound:
            if isinstance(bound, Tensor):
                bound = bound.expand_as(initial)[..., rows, :]
            if self.fixed_mask is None:
                return bound
            mask = self.fixed_mask[..., rows, :].to(initial.dtype)
            return (initial.new_zeros(()) + bound).nan_to_num_().lerp(initial[..., rows, :], mask)

        return select_rows(self.bounds[0]), select_rows(self.bounds[1])

    def is_near_initial_estimate(
        self, z: Tensor, max_difference: float, max_squared_distance: float
    ) -> bool:
        """Return whether z − x⁰ is within both limits, apart from the fixed values.

        This is the guard of a task whose data term cannot detect an implausible proposal.
        """
        masks = () if self.fixed_mask is None else (self.fixed_mask,)
        maxima, squared_norms = [], []
        for chunk, initial, *mask in iterate_row_chunks(z, self.initial_estimate, *masks):
            difference = chunk - initial
            if mask:
                difference.mul_((~mask[0]).to(z.dtype))
            maxima.append(compute_max_abs(difference))
            squared_norms.append(compute_squared_norm(difference))
        is_bounded = torch.stack(maxima).max() < max_difference
        return bool(is_bounded & (sum_tensors(squared_norms) <= max_squared_distance))

    def compute_projection_start(self, x: Tensor, eta: Weight, z: Tensor, mu: float) -> Tensor:
        """Return argmin f + μ/2 ‖· − z‖² + η/2 ‖· − x‖², clipped to the constraints."""
        return self.clip(
            self.fidelity.apply_proximal_step(torch.lerp(z, x, eta / (mu + eta)), mu + eta)
        )
