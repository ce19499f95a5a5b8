import pytest
import torch

from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.mask import Identity
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposal


def create_problem(bounds=(0.0, 1.0)):
    y = torch.rand(2, 3, 5, 6)
    return Problem(LeastSquaresFidelity(Identity(), y), y, bounds, torch.rand(2, 1, 5, 6) < 0.5)


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (0.0, torch.inf)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_clip_applies_bounds_and_keeps_fixed_values_exactly(bounds, requires_grad):
    problem = create_problem(bounds)
    x = (3 * torch.randn(2, 3, 5, 6)).requires_grad_(requires_grad)
    expected = torch.where(problem.fixed_mask, problem.initial_estimate, x.clamp(*bounds))
    assert torch.equal(problem.clip(x), expected)
    assert torch.equal(
        x[..., 1:3, :].clamp(*problem.get_bounds(slice(1, 3))), expected[..., 1:3, :]
    )
    if requires_grad:
        gradients = [torch.autograd.grad(each.sum(), x) for each in (problem.clip(x), expected)]
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_guards_reject_a_value_that_is_not_finite(value):
    problem = create_problem()
    z = problem.initial_estimate.clone()
    assert problem.validate_proposal(Proposal(z))
    z[1, 2, 3, 4] = value
    assert not problem.validate_proposal(Proposal(z))
    assert not problem.is_near_initial_estimate(z, 1e9, 1e9)


def test_distance_guard_applies_both_limits_to_free_values_only():
    problem = create_problem()
    z = problem.initial_estimate + torch.where(problem.fixed_mask, 50, -0.1)
    squared_distance = 0.01 * 3 * int((~problem.fixed_mask).sum())
    assert problem.is_near_initial_estimate(z, 0.11, 1.01 * squared_distance)
    assert not problem.is_near_initial_estimate(z, 0.09, 1.01 * squared_distance)
    assert not problem.is_near_initial_estimate(z, 0.11, 0.99 * squared_distance)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (6, 7)])
@pytest.mark.parametrize("amplitude", [1e-3, 0.17, 2])
def test_prior_matches_autograd_and_bounds_its_curvature(shape, amplitude):
    prior = CauchyGradientPrior(weight=0.3, sharpness=100)

    def compute_value(x):
        return 0.3 * sum(torch.log1p(100 * x.diff(dim=axis) ** 2).sum() for axis in (2, 3))

    x = amplitude * torch.rand(1, 1, *shape, dtype=torch.float64)
    gradient = torch.ones_like(x)
    prior.add_gradient(x, gradient)
    torch.testing.assert_close(prior.compute_value(x), compute_value(x))
    torch.testing.assert_close(gradient, 1 + torch.func.grad(compute_value)(x))
    hessian = torch.autograd.functional.hessian(compute_value, x).view(x.numel(), -1)
    eigenvalues = torch.linalg.eigvalsh(hessian)
    assert -prior.weak_convexity <= eigenvalues[0] <= eigenvalues[-1] <= prior.lipschitz
