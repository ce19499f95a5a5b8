"""The suites and peers of `dehaze` and `underwater`."""

import torch

from benchmarks.cases import (
    Case,
    Peer,
    Suite,
    create_identity_suite,
    create_paired_suite,
    to_float,
)
from benchmarks.problems import CaseProblem
from benchmarks.scores import score_visibility, score_with_l1, score_with_psnr_cap
from dpe_cli.imaging.image import Array
from support.baselines import dehaze_dark_channel

_HAZE_DATASETS = ("sots-outdoor", "hsts", "hazerd", "o-haze", "d-hazy-rebuilt", "fattal-style")


@torch.no_grad()
def render_initial_estimate(case: Case) -> Array:
    """Return dpe's output for the haze-lines transmission, without any iteration."""
    case_problem = CaseProblem(case)
    return to_float(case_problem.render_iterate(case_problem.problem.initial_estimate))


SUITES: dict[str, Suite] = {
    **{
        name: create_paired_suite(f"haze/{name}", "dehaze", score_with_l1)
        for name in _HAZE_DATASETS
    },
    "no-haze": create_identity_suite("set14", "dehaze", score_with_psnr_cap),
    "real-haze": create_identity_suite(
        "haze/real", "dehaze", score_visibility, reports_minimum=True
    ),
    "uieb": create_paired_suite("underwater/uieb", "underwater", score_with_l1),
    "no-water": create_identity_suite("set14", "underwater", score_with_psnr_cap),
}

PEERS: dict[str, Peer] = {
    "haze-lines": render_initial_estimate,
    "dark-channel": lambda case: dehaze_dark_channel(case.pixels),
}
