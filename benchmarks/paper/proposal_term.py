"""An ablation of the μ term: `python -m benchmarks.paper.proposal_term DATA`."""

from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np

from benchmarks.cases import (
    VALIDATION_DATASET,
    Case,
    create_suite,
    data_directory_argument,
    iterate_cases,
)
from benchmarks.problems import CPU, CaseProblem
from benchmarks.suites.deblur import create_tuning_case
from dpe_cli.imaging.image import Array
from dpe_cli.pipeline.methods import Method
from dpe_cli.pipeline.settings import RestoreSettings, SolverOverrides
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.records import StageRecord
from dpe_cli.solver.schedule import Schedule
from dpe_cli.solver.stage import FullImageSolver
from support.metrics import compute_psnr

CROP_SIZE = 256

LARGE_T_MAX = 5000
"""A limit on projection steps that is high enough for every stage to meet the condition."""


@dataclass(frozen=True)
class Variant:
    """A method, with modifications of its schedule.

    Attributes:
        method: The method that provides the problem and the networks.
        t_max: Replaces the method's limit on projection steps.
        uses_classic_prior: Whether the prior is that of `classic`.
        uses_ensemble_schedule: Whether the stages and constants, with μ = 1, are `ensemble`'s.
    """

    method: str
    t_max: int | None = None
    uses_classic_prior: bool = False
    uses_ensemble_schedule: bool = False


VARIANTS = {
    "paper, no projection": Variant("paper", t_max=0),
    "paper": Variant("paper"),
    "paper, until met": Variant("paper", LARGE_T_MAX),
    "paper, until met, classic's prior": Variant("paper", LARGE_T_MAX, uses_classic_prior=True),
    "paper, until met, with the μ term": Variant("paper", uses_ensemble_schedule=True),
    "classic": Variant("classic"),
    "ensemble": Variant("ensemble"),
}


def run_variant(case: Case, variant: Variant) -> tuple[float, list[StageRecord]]:
    """Deblur `case`, and return the PSNR of the 8-bit result and the stage records."""
    case_problem = CaseProblem(case)
    task_problem = case_problem.problem
    settings = RestoreSettings(variant.method, overrides=SolverOverrides(t_max=variant.t_max))
    method = Method.load(case_problem.task, settings, CPU)
    problem, schedule, proposer = method.configure_solver(task_problem)
    if variant.uses_classic_prior:
        prior = task_problem.get_classic_config().prior
        schedule = replace(schedule, config=replace(schedule.config, prior=prior))
    if variant.uses_ensemble_schedule:
        schedule = Schedule(task_problem.get_ensemble_config(), schedule.network_stage_count)

    records: list[StageRecord] = []
    run_iteration(solver := FullImageSolver(problem, schedule, proposer), records.append)
    return compute_psnr(case_problem.render_iterate(solver.iterate.x), case.ground_truth), records


def create_cropped_case(image: Array, index: int) -> Case:
    """Return the tuning case of the central `CROP_SIZE`×`CROP_SIZE` pixels of `image`."""
    top, left = (max(side - CROP_SIZE, 0) // 2 for side in image.shape[:2])
    return create_tuning_case(image[top : top + CROP_SIZE, left : left + CROP_SIZE], index)


@click.command()
@data_directory_argument
def main(data_directory: Path) -> None:
    """Deblur center crops of the validation images, with 1% noise, using each variant."""
    suite = create_suite(VALIDATION_DATASET, create_cropped_case)
    cases = list(iterate_cases(suite, data_directory))
    for name, variant in VARIANTS.items():
        psnrs, traces = zip(*(run_variant(case, variant) for case in cases), strict=True)
        records = [record for trace in traces for record in trace]
        click.echo(
            f"{name}: PSNR {np.mean(psnrs):.2f}, "
            f"met {sum(record.met for record in records)} of {len(records)}, "
            f"median steps {np.median([record.projection_steps for record in records]):g}"
        )


if __name__ == "__main__":
    main()
