"""The order of the stages and the stopping rules, with a proposer that needs no weights."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from dpe_cli.errors import DpeError
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposal
from dpe_cli.solver.schedule import Schedule, SolverConfig, StageKind
from dpe_cli.solver.stage import FullImageSolver, ProposalRejectedError
from tests.helpers import assert_converges

CONFIG = SolverConfig(
    CauchyGradientPrior(1e-4, 100), mu=1, eta=0.25, gradient_tolerance=0, max_inner_iterations=100
)


class SmoothingProposer:
    """Proposes a smoothed warm start, and logs the arguments of each call."""

    stage_count = 3

    def __init__(self, etas=(0.05, 0.1, 0.2), offset=0.0):
        self.etas, self.offset, self.calls = etas, offset, []

    def compute_eta(self, index):
        return torch.tensor(self.etas[index], dtype=torch.float64)

    def propose(self, index, warm_start, previous, is_last):
        self.calls.append((index, is_last, warm_start.clone(), previous.clone()))
        return Proposal(warm_start.lerp(warm_start.roll(1, -1), 0.3) + self.offset, index)


def create_problem(x):
    blur = Blur.from_kernel(torch.full((3, 3), 1 / 9), x.shape[-2:])
    y = blur.apply(x)
    return Problem(LeastSquaresFidelity(blur, y), y)


@pytest.fixture
def problem():
    return create_problem(torch.rand(1, 2, 20, 24))


def solve(problem, schedule, proposer=None):
    """Return the numbered records, and whether the iteration settled."""
    records = []
    is_settled = run_iteration(FullImageSolver(problem, schedule, proposer), records.append)
    return [replace(record, stage=index + 1) for index, record in enumerate(records)], is_settled


def test_settling_descends_one_fixed_energy(problem):
    records, is_settled = solve(problem, Schedule(CONFIG, 3), SmoothingProposer())
    assert is_settled
    assert_converges(records[:5])
    assert [record.eta for record in records[:5]] == [0.05, 0.1, 0.2, 0.25, 0.25]
    assert records[1].energy_before != records[0].energy_after
    for previous, record in pairwise(records[2:]):
        assert record.energy_before == previous.energy_after


def test_unrolled_stage_count_does_not_depend_on_mu(problem):
    schedule = Schedule(replace(CONFIG, mu=0, max_outer_iterations=6), 3)
    records, _ = solve(problem, schedule, SmoothingProposer())
    assert [record.phase for record in records] == ["learned"] * 3 + ["settling"] * 6


def test_unmet_condition_and_stage_limit_are_reported(problem):
    config = replace(CONFIG, eta=0.02, max_inner_iterations=1, max_outer_iterations=2)
    records, is_settled = solve(problem, Schedule(config))
    assert (len(records), is_settled, records[0].met) == (2, False, False)
    assert records[0].m_norm > records[0].bound


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(CONFIG, unrolled_stage_count=2),
        Schedule(replace(CONFIG, mu=0, max_outer_iterations=2), outer_kind=StageKind.DENOISING),
    ],
    ids=["unrolled", "denoising"],
)
def test_proposer_receives_the_warm_start_of_each_stage_in_order(problem, schedule):
    solver = FullImageSolver(problem, schedule, proposer := SmoothingProposer())
    iterates = [solver.iterate.x.clone()]
    run_iteration(solver, lambda _: iterates.append(solver.iterate.x.clone()))
    assert [call[:2] for call in proposer.calls] == [(0, False), (1, True)]
    assert solver.auxiliary == 1
    for index, _, warm_start, previous in proposer.calls:
        assert torch.equal(previous, iterates[index])
        _, gradient = problem.fidelity.compute_value_and_gradient(warm_start)
        assert (gradient + proposer.etas[index] * (warm_start - previous)).abs().max() < 1e-6


def test_fixed_eta_and_c_apply_to_every_stage(problem):
    config = replace(CONFIG, is_eta_fixed=True, c=0.1, max_outer_iterations=1)
    records, _ = solve(problem, Schedule(config, 3), SmoothingProposer())
    assert [(record.eta, record.c) for record in records] == [(0.25, 0.1)] * 4


def test_step_tolerance_ends_at_the_first_small_step(problem):
    records, is_settled = solve(problem, Schedule(replace(CONFIG, step_tolerance=3e-3)))
    root_count = math.sqrt(problem.initial_estimate.numel())
    step_rms = [record.step_norm / root_count for record in records]
    assert is_settled
    assert step_rms[-1] < 3e-3 <= min(step_rms[:-1])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_min_outer_iterations_run_regardless_of_the_gradient_tolerance(problem, count):
    schedule = Schedule(replace(CONFIG, gradient_tolerance=10), min_outer_iterations=count)
    records, is_settled = solve(problem, schedule)
    assert (len(records), is_settled) == (count, True)


@pytest.mark.parametrize(("eta", "expected"), [(0.019, False), (0.021, True)])
def test_record_says_whether_the_subproblem_is_convex(problem, eta, expected):
    records, _ = solve(problem, Schedule(replace(CONFIG, eta=eta, max_outer_iterations=1)))
    assert records[0].convex is expected


@pytest.mark.parametrize(
    "schedule",
    [Schedule(CONFIG, 3), Schedule(CONFIG, outer_kind=StageKind.DENOISING)],
    ids=["unrolled", "denoising"],
)
class TestStagesWithANetwork:
    def test_stationary_initial_estimate_runs_no_network(self, schedule):
        problem, proposer = create_problem(torch.full((1, 1, 8, 8), 0.3)), SmoothingProposer()
        schedule = replace(schedule, config=replace(CONFIG, max_outer_iterations=3))
        assert solve(problem, schedule, proposer)[0] == []
        assert proposer.calls == []

    @pytest.mark.parametrize("arguments", [{"offset": math.nan}, {"etas": [math.inf]}], ids=str)
    def test_guard_rejects_a_proposal_or_eta_that_is_not_finite(self, problem, schedule, arguments):
        with pytest.raises(ProposalRejectedError):
            solve(problem, schedule, SmoothingProposer(**arguments))


@pytest.mark.parametrize("max_inner_iterations", [0, 2000])
@pytest.mark.parametrize("value", [math.nan, 1e35])
def test_nonfinite_iterate_ends_the_solve_in_its_first_stage(value, max_inner_iterations):
    x = torch.rand(1, 2, 20, 24)
    x[0, 0, 3, 4] = value
    config = replace(CONFIG, max_inner_iterations=max_inner_iterations)
    solver = FullImageSolver(create_problem(x), Schedule(config, min_outer_iterations=1))
    records = []
    with pytest.raises(DpeError, match="diverged"):
        run_iteration(solver, records.append)
    assert not records
