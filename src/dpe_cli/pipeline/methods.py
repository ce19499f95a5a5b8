"""The three methods, each as an explicit schedule for the one solver."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.models.base import StagedModel
from dpe_cli.models.denoiser import DenoiserProposer
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.unrolled import get_fast_stage_count
from dpe_cli.models.weights import load_weights
from dpe_cli.pipeline.settings import RestoreSettings, SolverOverrides
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.registry import AnyTask
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposer
from dpe_cli.solver.schedule import Schedule, SolverConfig, StageKind


class SolverArguments(NamedTuple):
    """The arguments of `FullImageSolver`."""

    problem: Problem
    schedule: Schedule
    proposer: Proposer | None = None


@dataclass(frozen=True)
class Method:
    """A method with its model and the user's overrides. The default is plain `classic`."""

    name: str = "classic"
    model: StagedModel | None = None
    overrides: SolverOverrides = field(default_factory=SolverOverrides)
    is_fast: bool = False

    @classmethod
    def load(cls, task: AnyTask, settings: RestoreSettings, device: torch.device) -> Self:
        """Return the method that `settings` select for `task`, with its model on `device`."""
        if settings.method not in task.methods:
            raise DpeError(
                Parameter("method"),
                f" must be one of {', '.join(task.methods)}, got {settings.method!r}",
            )
        model = None
        if settings.method != "classic" and (weights := task.get_model_descriptor(settings.method)):
            others = task.extra_models if settings.method == "ensemble" else ()
            model = load_model(weights, settings.weights, device, others)
        return cls(settings.method, model, settings.overrides, settings.fast and task.supports_fast)

    def configure_solver(self, problem: TaskProblem) -> SolverArguments:
        """Return the solver's arguments for `problem`, with the overrides applied."""
        if self.model is None:
            arguments = _configure_classic(problem)
        elif self.name == "ensemble":
            arguments = _configure_ensemble(problem, self.model, self.is_fast)
        else:
            arguments = _configure_paper(problem, self.model, self.overrides.stages)
        schedule, proposer = (
            _apply_overrides(arguments.schedule, self.overrides),
            arguments.proposer,
        )
        if self.overrides.c and not self.overrides.eta:
            indices = range(schedule.network_stage_count)
            etas = [float(proposer.compute_eta(index)) for index in indices] if proposer else []
            self.overrides.validate_c(min([schedule.config.eta, *etas]))
        return arguments._replace(schedule=schedule)


def load_model(
    descriptor: ModelDescriptor,
    directory: Path | None,
    device: torch.device,
    other_models: Sequence[ModelDescriptor],
) -> StagedModel:
    """Load a model from `directory`, or its default if that has only the task's `other_models`."""
    path = descriptor.get_path(directory)
    if not path.exists() and any(other.get_path(directory).exists() for other in other_models):
        path = descriptor.get_path()
    return load_weights(path, device)


def _configure_ensemble(problem: TaskProblem, model: StagedModel, is_fast: bool) -> SolverArguments:
    """Schedule the model's unrolled stages, and then settling with the last proposal fixed."""
    proposer = problem.create_proposer(model, allow_self_ensemble=not is_fast)
    stage_count = get_fast_stage_count(proposer.stage_count) if is_fast else proposer.stage_count
    config = problem.get_ensemble_config()
    schedule = Schedule(config, unrolled_stage_count=stage_count, stationarity_prior=config.prior)
    return SolverArguments(problem, schedule, proposer)


def _configure_paper(
    problem: TaskProblem, model: StagedModel, stage_count: int | None
) -> SolverArguments:
    """Schedule denoising stages with μ = 0. Any `stage_count` ends at the last noise level."""
    paper = problem.get_paper_schedule()
    first_level, last_level = paper.noise_levels
    levels = np.geomspace(last_level, first_level, stage_count or paper.stage_count)[::-1].tolist()
    etas = [paper.eta * (last_level / level) ** 2 for level in levels]
    min_eta = paper.eta * (last_level / max(paper.noise_levels)) ** 2
    config = SolverConfig(
        CauchyGradientPrior(0.45 * min_eta / paper.sharpness, paper.sharpness),
        mu=0,
        eta=min(etas),
        gradient_tolerance=0,
        max_inner_iterations=paper.max_inner_iterations,
        max_outer_iterations=len(levels),
    )
    schedule = Schedule(
        config,
        outer_kind=StageKind.DENOISING,
        stationarity_prior=problem.get_ensemble_config().prior,
    )
    proposer = DenoiserProposer(model, levels, etas, paper.is_luminance_only)
    return SolverArguments(problem.build_paper_problem(), schedule, proposer)


def _configure_classic(problem: TaskProblem) -> SolverArguments:
    """Schedule settling alone. The first stage always runs, so that a fallback has a record."""
    return SolverArguments(problem, Schedule(problem.get_classic_config(), min_outer_iterations=1))


def _apply_overrides(schedule: Schedule, overrides: SolverOverrides) -> Schedule:
    config = schedule.config
    weight = config.prior.weight if overrides.lambda_ is None else overrides.lambda_
    prior = CauchyGradientPrior(weight, overrides.theta or config.prior.sharpness)
    config = replace(config, prior=prior, c=overrides.c or config.c)
    if overrides.eta:
        config = replace(config, eta=overrides.eta, is_eta_fixed=True)
    if overrides.t_max is not None:
        config = replace(config, max_inner_iterations=overrides.t_max)
    if overrides.tolerance is not None:
        config = replace(config, gradient_tolerance=0, step_tolerance=overrides.tolerance)
    unrolled_count = schedule.unrolled_stage_count
    if overrides.stages:
        unrolled_count = min(unrolled_count, overrides.stages)
        config = replace(config, max_outer_iterations=overrides.stages - unrolled_count)
    return replace(schedule, config=config, unrolled_stage_count=unrolled_count)
