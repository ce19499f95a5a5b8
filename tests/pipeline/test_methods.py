"""The schedule of each method, with overrides and `fast`."""

from dataclasses import replace

import pytest
import torch

from dpe_cli.errors import DpeError
from dpe_cli.models.denoiser import DenoiserBank
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.mask import Identity
from dpe_cli.pipeline.methods import Method
from dpe_cli.pipeline.settings import RestoreSettings, SolverOverrides
from dpe_cli.plugin.problem import PaperSchedule, ProblemVariant, TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.schedule import Schedule, SolverConfig, StageKind
from dpe_cli.tasks.deblur.task import DeblurTask

METHOD_NAMES = ["ensemble", "paper", "classic"]
CLASSIC_CONFIG = SolverConfig(CauchyGradientPrior(1e-3, 50), 0, 0.1, 1e-3, 2000)
ENSEMBLE_CONFIG = SolverConfig(CauchyGradientPrior(1e-5, 300), 1, 0.25, 1e-4, 100)
MODEL = DenoiserBank(width=1)


class ScheduledProposer:
    """Has the ηs 0.01, 0.02, and so on."""

    def __init__(self, stage_count, allow_self_ensemble):
        self.stage_count, self.allow_self_ensemble = stage_count, allow_self_ensemble

    def compute_eta(self, index):
        return torch.tensor(0.01 * (index + 1), dtype=torch.float64)


class ExampleProblem(TaskProblem):
    def __init__(self, stage_count):
        y = torch.zeros(1, 1, 4, 4)
        super().__init__(LeastSquaresFidelity(Identity(), y), y)
        self._stage_count = stage_count

    def get_classic_config(self):
        return CLASSIC_CONFIG

    def get_ensemble_config(self):
        return ENSEMBLE_CONFIG

    def create_proposer(self, model, allow_self_ensemble):
        return ScheduledProposer(self._stage_count, allow_self_ensemble)

    def get_paper_schedule(self):
        return PaperSchedule((16, 4), eta=0.16, sharpness=90, stage_count=3, max_inner_iterations=7)

    def build_paper_problem(self):
        return ProblemVariant(self, self.fidelity, self.initial_estimate + 1)


def configure_solver(name, model_stage_count=6, is_fast=False, **overrides):
    model = None if name == "classic" else MODEL
    method = Method(name, model, SolverOverrides(**overrides), is_fast)
    return method.configure_solver(ExampleProblem(model_stage_count))


def get_etas(proposer):
    return [float(proposer.compute_eta(index)) for index in range(proposer.stage_count)]


def test_classic_has_only_settling_stages_and_at_least_one():
    _, schedule, proposer = configure_solver("classic")
    assert schedule == Schedule(CLASSIC_CONFIG, 0, StageKind.SETTLING, min_outer_iterations=1)
    assert (proposer, schedule.network_stage_count) == (None, 0)


def test_ensemble_has_the_stages_of_its_model_and_then_settles():
    _, schedule, proposer = configure_solver("ensemble")
    assert schedule == Schedule(ENSEMBLE_CONFIG, 6, StageKind.SETTLING, 0, ENSEMBLE_CONFIG.prior)
    assert (proposer.allow_self_ensemble, schedule.network_stage_count) == (True, 6)


def test_paper_denoises_in_every_stage_on_a_convex_energy_without_mu():
    problem, schedule, proposer = configure_solver("paper")
    config = schedule.config
    assert isinstance(problem, ProblemVariant)
    assert (schedule.unrolled_stage_count, schedule.outer_kind) == (0, StageKind.DENOISING)
    assert (config.mu, config.max_inner_iterations, config.prior.sharpness) == (0, 7, 90)
    assert config.max_outer_iterations == schedule.network_stage_count == 3
    assert get_etas(proposer) == pytest.approx([0.01, 0.04, 0.16])
    assert config.prior.weak_convexity == pytest.approx(0.9 * 0.01)
    assert schedule.stationarity_prior == ENSEMBLE_CONFIG.prior


@pytest.mark.parametrize(
    ("stages", "expected_etas"),
    [(1, [0.16]), (2, [0.01, 0.16]), (5, [0.01, 0.02, 0.04, 0.08, 0.16])],
)
def test_paper_spreads_its_levels_over_any_stage_count(stages, expected_etas):
    _, schedule, proposer = configure_solver("paper", stages=stages)
    assert get_etas(proposer) == pytest.approx(expected_etas)
    assert schedule.config.max_outer_iterations == stages
    assert schedule.config.prior == configure_solver("paper").schedule.config.prior


@pytest.mark.parametrize(("stage_count", "expected"), [(1, 1), (2, 1), (3, 2), (4, 2), (6, 4)])
def test_fast_runs_two_thirds_of_the_stages_without_a_self_ensemble(stage_count, expected):
    _, schedule, proposer = configure_solver("ensemble", stage_count, is_fast=True)
    assert schedule == replace(configure_solver("ensemble").schedule, unrolled_stage_count=expected)
    assert not proposer.allow_self_ensemble


@pytest.mark.parametrize(
    ("name", "is_fast", "stages", "expected_counts"),
    [
        ("ensemble", False, 2, (2, 0)),
        ("ensemble", False, 6, (6, 0)),
        ("ensemble", False, 9, (6, 3)),
        ("ensemble", True, 3, (3, 0)),
        ("ensemble", True, 6, (4, 2)),
        ("classic", False, 5, (0, 5)),
    ],
)
def test_stages_limits_the_total_with_unrolled_stages_first(name, is_fast, stages, expected_counts):
    schedule = configure_solver(name, is_fast=is_fast, stages=stages).schedule
    assert (schedule.unrolled_stage_count, schedule.config.max_outer_iterations) == expected_counts


@pytest.mark.parametrize("name", METHOD_NAMES)
@pytest.mark.parametrize(
    ("overrides", "config_changes", "prior_changes"),
    [
        ({"eta": 0.7}, {"eta": 0.7, "is_eta_fixed": True}, {}),
        ({"c": 0.001}, {"c": 0.001}, {}),
        ({"eta": 0.7, "c": 0.3}, {"eta": 0.7, "is_eta_fixed": True, "c": 0.3}, {}),
        ({"t_max": 3}, {"max_inner_iterations": 3}, {}),
        ({"tolerance": 0.02}, {"gradient_tolerance": 0, "step_tolerance": 0.02}, {}),
        ({"tolerance": 0}, {"gradient_tolerance": 0}, {}),
        ({"lambda_": 0}, {}, {"weight": 0}),
        ({"theta": 11}, {}, {"sharpness": 11}),
    ],
    ids=str,
)
def test_override_changes_only_its_own_constant(name, overrides, config_changes, prior_changes):
    default = configure_solver(name).schedule
    prior = replace(default.config.prior, **prior_changes)
    expected = replace(default, config=replace(default.config, prior=prior, **config_changes))
    assert configure_solver(name, **overrides).schedule == expected


@pytest.mark.parametrize(
    ("name", "limit"), [("ensemble", 0.005), ("paper", 0.005), ("classic", 0.05)]
)
def test_c_must_be_below_half_of_the_smallest_eta(name, limit):
    assert configure_solver(name, c=0.99 * limit).schedule.config.c == 0.99 * limit
    with pytest.raises(DpeError, match=f"c below {limit}, or raise eta"):
        configure_solver(name, c=1.01 * limit)


@pytest.mark.parametrize("supports_fast", [False, True])
def test_fast_applies_only_to_a_task_that_supports_it(supports_fast):
    task = type("CustomTask", (DeblurTask,), {"supports_fast": supports_fast})()
    method = Method.load(task, RestoreSettings(fast=True), torch.device("cpu"))
    assert method.is_fast is supports_fast


def test_classic_needs_no_weights_and_a_method_without_a_model_is_rejected(tmp_path):
    task, device = type("CustomTask", (DeblurTask,), {"name": "custom"})(), torch.device("cpu")
    settings = RestoreSettings("classic", weights=tmp_path)
    assert Method.load(DeblurTask(), settings, device).model is None
    with pytest.raises(DpeError, match="one of classic, got 'paper'"):
        Method.load(task, RestoreSettings("paper"), device)
