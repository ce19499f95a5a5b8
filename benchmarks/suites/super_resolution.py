"""The suites and peers of super-resolution."""

from functools import partial

from benchmarks.cases import VALIDATION_DATASET, Case, Peer, Suite, create_suite
from benchmarks.scores import score_luma
from dpe_cli.imaging.image import Array
from dpe_cli.tasks.super_resolution.task import SCALES
from support.baselines import upsample_bicubic, upsample_lanczos
from support.degradations import DOWNSAMPLING_DEGRADATIONS, GAUSSIAN_SIGMA_PER_SCALE

_SUITE_SUFFIXES = {"bicubic": "", "gaussian": "-kernel"}
"""The suffixes of suite names that differ from `-` and the degradation's name."""


def create_downsampling_case(degradation_name: str, scale: int, image: Array, seed: int) -> Case:
    """Apply one of `DOWNSAMPLING_DEGRADATIONS`. Only the Gaussian's kernel is given to `dpe`."""
    pixels, ground_truth = DOWNSAMPLING_DEGRADATIONS[degradation_name](image, scale, seed)
    arguments = ["--scale", str(scale)]
    if degradation_name == "gaussian":
        arguments += ["--kernel", f"gaussian:{GAUSSIAN_SIGMA_PER_SCALE * scale}"]
    return Case("sr", pixels, ground_truth, {}, arguments, partial(score_luma, border=scale))


def get_scale(case: Case) -> int:
    """Return the ratio of the output's height to the input's."""
    return len(case.ground_truth) // len(case.pixels)


SUITES: dict[str, Suite] = {
    f"{dataset}-x{scale}{_SUITE_SUFFIXES.get(name, f'-{name}')}": create_suite(
        dataset, partial(create_downsampling_case, name, scale)
    )
    for dataset in ("set14", VALIDATION_DATASET)
    for scale in SCALES
    for name in DOWNSAMPLING_DEGRADATIONS
}

PEERS: dict[str, Peer] = {
    "bicubic": lambda case: upsample_bicubic(case.pixels, get_scale(case)),
    "lanczos": lambda case: upsample_lanczos(case.pixels, get_scale(case)),
}
