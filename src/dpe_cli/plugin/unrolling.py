"""The solver's learned stages without their projection, for training and for quick previews."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from dpe_cli.models.base import StagedModel
from dpe_cli.plugin.problem import TaskProblem


class StageOutput(NamedTuple):
    """The iterate `x` after one stage, and the `Proposal.auxiliary` of that stage."""

    x: Tensor
    auxiliary: object


def run_stages(problem: TaskProblem, model: StagedModel) -> Iterator[StageOutput]:
    """Yield the differentiable output of each of the solver's unrolled stages.

    The projected gradient steps are omitted, because they change x negligibly. The last stage uses
    η = 0, which gives the limit of the solver's settling stages.
    """
    proposer = problem.create_proposer(model, allow_self_ensemble=False)
    mu, x = problem.get_ensemble_config().mu, problem.clip(problem.initial_estimate)
    for index in range(proposer.stage_count):
        eta, is_last = proposer.compute_eta(index), index == proposer.stage_count - 1
        warm_start = problem.fidelity.apply_proximal_step(x, eta)
        z, auxiliary = proposer.propose(index, warm_start, x, is_last)
        x = problem.compute_projection_start(x, 0.0 if is_last else eta, z, mu)
        yield StageOutput(x, auxiliary)
