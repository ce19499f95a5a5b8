"""The energy and the projection, against autograd on their definitions."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dpe_cli.imaging.chunks import iterate_row_chunks
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.solver.energy import Energy
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem
from dpe_cli.solver.projection import (
    Subproblem,
    compute_subgradient_norms,
    take_gradient_step,
    take_projection_step,
)
from dpe_cli.solver.schedule import Schedule, SolverConfig, StageKind
from dpe_cli.solver.stage import FullImageSolver
from tests.helpers import requires_cuda
from tests.operators.cases import CASE_PARAMETERS, convolve_periodic, create_case, sample_uniform

LAMBDA, THETA, ETA = 2e-4, 100.0, 0.05
PRIOR = CauchyGradientPrior(LAMBDA, THETA)


class ProjectionCase:
    """A float64 deblurring problem whose constraints are active, and its reference ψ."""

    def __init__(self, seed, mu, constraints, shape=(1, 2, 9, 12)):
        torch.manual_seed(seed)
        self.mu = mu
        self.y, self.z = 1.6 * sample_uniform(2, *shape) - 0.3
        initial_estimate = 0.3 + 0.4 * sample_uniform(*shape)
        self.kernel = sample_uniform(3, 4)
        self.kernel /= self.kernel.sum()

        bounds, fixed_mask = (0.0, 1.0), None
        if "tensor" in constraints:
            bounds = 0.3 * sample_uniform(*shape), 1 - 0.3 * sample_uniform(1, 1, shape[2], 1)
        self.lower, self.upper = (bound + torch.zeros_like(self.y) for bound in bounds)
        if "fixed" in constraints:
            fixed_mask = sample_uniform(1, 1, *shape[2:]) < 0.3
            self.lower = torch.where(fixed_mask, initial_estimate, self.lower)
            self.upper = torch.where(fixed_mask, initial_estimate, self.upper)
        self.anchor, self.start = map(self.clip, sample_uniform(2, *shape))

        fidelity = LeastSquaresFidelity(Blur.from_kernel(self.kernel, shape[2:]), self.y)
        self.problem = Problem(fidelity, initial_estimate, bounds, fixed_mask)
        self.energy = Energy(self.problem, PRIOR).with_proposal(self.z if mu else None, mu)
        self.subproblem = Subproblem(self.energy, self.anchor, ETA)

    def clip(self, x):
        return x.clamp(self.lower, self.upper)

    def compute_energy(self, x):
        f = (convolve_periodic(x, self.kernel) - self.y).square().sum() / 2
        g = LAMBDA * sum(torch.log(1 + THETA * x.diff(dim=axis) ** 2).sum() for axis in (2, 3))
        return f + g + self.mu / 2 * (x - self.z).square().sum()

    def compute_gradient(self, x, eta=ETA):
        return torch.func.grad(self.compute_energy)(x) + eta * (x - self.anchor)

    def run_stage(self, max_inner_iterations):
        """Run a settling stage from the anchor, and return its record and its result."""
        schedule = Schedule(SolverConfig(PRIOR, self.mu, ETA, 0, max_inner_iterations))
        solver = FullImageSolver(self.problem, schedule, x=self.anchor, z=self.energy.z)
        return solver.run_stage(StageKind.SETTLING, 0), solver.iterate.x


@pytest.fixture(
    params=[
        *((seed, mu, "scalar") for seed in range(3) for mu in (0.0, 1.0)),
        *((3, mu, name) for mu in (0.0, 1.0) for name in ("tensor", "fixed", "tensor-fixed")),
    ],
    ids=str,
)
def case(request):
    return ProjectionCase(*request.param)


def assert_energy_matches_autograd(case):
    x = case.clip(case.y)
    iterate = case.energy.create_iterate(x)
    assert case.energy.compute_value(iterate) == pytest.approx(float(case.compute_energy(x)))
    projected = x - case.clip(x - case.compute_gradient(x, eta=0))
    expected_rms = float(projected.square().mean().sqrt())
    assert case.energy.compute_gradient_rms(iterate) == pytest.approx(expected_rms)


def assert_steps_match_equation_11(case, step_count):
    tau = 2 / (1 + 2 * (ETA + case.mu) + 16 * LAMBDA * THETA)
    before, iterate = case.start, case.energy.create_iterate(case.start)
    for _ in range(step_count):
        gradient = case.compute_gradient(before)
        after = case.clip(before - tau * gradient)
        m = (before - after) / tau + case.compute_gradient(after) - gradient
        v = take_gradient_step(case.subproblem, iterate)
        iterate, norms = take_projection_step(case.subproblem, v)
        torch.testing.assert_close(iterate.x, after)
        torch.testing.assert_close(norms, torch.stack([m.norm(), (after - case.anchor).norm()]))
        before = after


def assert_subgradient_is_smallest(case):
    x = case.clip(case.y)
    m = case.compute_gradient(x)
    m = torch.where(x <= case.lower, m.clamp_max(0), m)
    m = torch.where(x >= case.upper, m.clamp_min(0), m)
    norms = compute_subgradient_norms(case.subproblem, case.energy.create_iterate(x))
    torch.testing.assert_close(norms, torch.stack([m.norm(), (x - case.anchor).norm()]))


def test_energy_and_gradient_rms_match_autograd(case):
    assert_energy_matches_autograd(case)


def test_steps_match_equation_11(case):
    assert_steps_match_equation_11(case, step_count=2)


def test_subgradient_without_a_step_is_the_smallest(case):
    assert_subgradient_is_smallest(case)


def test_results_hold_across_row_chunks():
    case = ProjectionCase(0, 1.0, "tensor-fixed", shape=(1, 2, 750, 720))
    assert len(list(iterate_row_chunks(case.y))) > 1
    assert_energy_matches_autograd(case)
    assert_steps_match_equation_11(case, step_count=1)
    assert_subgradient_is_smallest(case)


def test_projection_stops_at_the_first_step_that_meets_the_condition(case):
    record, _ = case.run_stage(500)
    assert record.met
    assert record.projection_steps > 1
    shorter_record, _ = case.run_stage(record.projection_steps - 1)
    assert not shorter_record.met
    assert shorter_record.projection_steps == record.projection_steps - 1


def test_met_condition_gives_the_descent_of_the_theorem(case):
    record, x = case.run_stage(500)
    before, after = (float(case.compute_energy(each)) for each in (case.anchor, x))
    assert (record.energy_before, record.energy_after) == pytest.approx((before, after))
    assert before - after >= (ETA / 4 - record.c**2 / ETA) * record.step_norm**2 > 0


def test_projection_functions_modify_no_argument(case):
    subproblem, iterate = case.subproblem, case.energy.create_iterate(case.start)
    v = case.y.clone()
    tensors = [v, iterate.x, iterate.gradient, case.anchor, case.z, case.problem.initial_estimate]
    tensors.append(case.problem.fidelity.measurement)
    copies = [tensor.clone() for tensor in tensors]

    next_iterate, _ = take_projection_step(subproblem, v)
    outputs = [take_gradient_step(subproblem, iterate), next_iterate.x, next_iterate.gradient]
    compute_subgradient_norms(subproblem, iterate)
    case.energy.compute_gradient_rms(iterate)
    for output in outputs:  # An output that aliased an argument would corrupt it here.
        output.fill_(torch.nan)
    torch.testing.assert_close(tensors, copies, atol=0, rtol=0)


class HostCopyCounter(TorchFunctionMode):
    """Counts the reads that bypass the dispatcher on a CPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("tolist", "numpy", "cpu", "__array__")
        return function(*args, **(kwargs or {}))


class ScalarReadCounter(TorchDispatchMode):
    """Counts explicit and implicit conversions to a Python number, and data-dependent shapes."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.count += name in ("_local_scalar_dense", "is_nonzero", "equal", "nonzero")
        return function(*args, **(kwargs or {}))


def count_reads(function, *args):
    """Return the result of `function(*args)`, and the number of its reads from the device."""
    with HostCopyCounter() as copies, ScalarReadCounter() as reads:
        return function(*args), copies.count + reads.count


def create_solver(name, max_inner_iterations, device="cpu"):
    """Return a solver for an operator's case, with a `c` that no step can meet."""
    case = create_case(name)
    operator = case.create_operator(slice(None), device)
    x, fixed_mask = case.x.to(device), (torch.rand_like(case.x) < 0.2).to(device)
    problem = Problem(LeastSquaresFidelity(operator, case.y.to(device)), x, fixed_mask=fixed_mask)
    assert problem.fidelity.lipschitz > 0  # The first use reads it from the device.
    config = SolverConfig(PRIOR, 1.0, ETA, 0, max_inner_iterations, c=1e-12)
    return FullImageSolver(problem, Schedule(config), z=1 - x)


def take_step(solver):
    subproblem = Subproblem(solver.energy, solver.iterate.x, ETA)
    compute_subgradient_norms(subproblem, solver.iterate)
    return take_projection_step(subproblem, take_gradient_step(subproblem, solver.iterate))


OPERATOR_NAMES = [name for name in CASE_PARAMETERS if name.endswith(("1x7x9", "1x8x16"))]


@pytest.mark.parametrize(
    "read", [float, bool, torch.Tensor.item, torch.Tensor.tolist, lambda x: x.add(1, alpha=x)]
)
def test_counters_detect_each_kind_of_read(read):
    assert count_reads(read, torch.ones(()))[1] == 1


@pytest.mark.parametrize("name", OPERATOR_NAMES)
def test_projection_functions_read_nothing_from_the_device(name):
    assert count_reads(take_step, create_solver(name, 1))[1] == 0


@pytest.mark.parametrize("name", OPERATOR_NAMES)
def test_solver_makes_one_read_for_each_projection_step(name):
    overheads = set()
    for step_count in (1, 2, 5):
        solver = create_solver(name, step_count)
        record, read_count = count_reads(solver.run_stage, StageKind.SETTLING, 0)
        assert record.projection_steps == step_count
        overheads.add(read_count - step_count)
    # A stage also reads the gradient RMS, and the energy before and after it.
    assert overheads == {3}


@requires_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", OPERATOR_NAMES)
def test_projection_functions_do_not_synchronize_with_cuda(name):
    solver = create_solver(name, 1, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        _, norms = take_step(solver)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert norms.is_cuda
    assert norms.isfinite().all()
