"""The suites and peers of inpainting."""

from functools import partial

from benchmarks.cases import VALIDATION_DATASET, Case, Peer, Suite, create_suite
from dpe_cli.imaging.image import Array
from support.baselines import inpaint_biharmonic, inpaint_navier_stokes
from support.degradations import MASK_DEGRADATIONS


def create_mask_case(degradation_name: str, image: Array, seed: int) -> Case:
    """Apply one of `MASK_DEGRADATIONS` to `image`."""
    pixels, ground_truth, mask = MASK_DEGRADATIONS[degradation_name](image, seed)
    return Case("inpaint", pixels, ground_truth, {"mask": mask})


SUITES: dict[str, Suite] = {
    f"{dataset}-{name}": create_suite(dataset, partial(create_mask_case, name))
    for dataset in ("cbsd68", VALIDATION_DATASET)
    for name in MASK_DEGRADATIONS
}

PEERS: dict[str, Peer] = {
    "navier-stokes": lambda case: inpaint_navier_stokes(case.pixels, **case.array_options),
    "biharmonic": lambda case: inpaint_biharmonic(case.pixels, **case.array_options),
}
