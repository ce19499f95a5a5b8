"""GD and PG: plain and projected gradient descent on f + g from y, with the prior of `classic`."""

from collections import deque
from collections.abc import Iterator

import torch

from benchmarks.cases import Case
from benchmarks.problems import CaseProblem
from dpe_cli.imaging.image import Array
from dpe_cli.solver.energy import Energy

STEP_COUNT = 240
"""About the number of steps that maximizes the PSNR on the validation images."""


@torch.no_grad()
def iterate_gradient_descent(case: Case, is_projected: bool) -> Iterator[Array]:
    """Yield the H×W float image after each step on a gray deblurring case."""
    task_problem = CaseProblem(case).problem
    problem, prior = task_problem.build_paper_problem(), task_problem.get_classic_config().prior
    energy, x = Energy(problem, prior), problem.initial_estimate
    step_size = 1 / (problem.fidelity.lipschitz + prior.lipschitz)
    for _ in range(STEP_COUNT):
        x = x.sub(energy.create_iterate(x).gradient, alpha=step_size)
        if is_projected:
            x = problem.clip(x)
        yield task_problem.extract_image(x)[0, 0].numpy()


def run_gradient_descent(case: Case, is_projected: bool) -> Array:
    """Return the last image of `iterate_gradient_descent`."""
    return deque(iterate_gradient_descent(case, is_projected), maxlen=1)[0]
