"""The suites of blind deblurring, and of blur with the faults of real cameras."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cases import VALIDATION_DATASET, Case, CaseFactory, Suite, create_identity_suite
from benchmarks.scores import score_aligned, score_with_psnr_cap
from benchmarks.suites.deblur import list_levin_cases, list_synthetic_cases
from dpe_cli.imaging.image import Array
from support.degradations import CAMERA_FAULTS, CameraFault


def create_fault_case(fault: CameraFault, sharp: Array, kernel: Array, seed: int) -> Case:
    """Blur `sharp` with `fault`, which also decides the kernel that `dpe` is given."""
    blurred = fault(sharp, kernel, seed)
    return Case("deblur", blurred.pixels, blurred.ground_truth, {"kernel": blurred.kernel})


def list_blind_cases(suite: Suite, data_directory: Path) -> list[CaseFactory]:
    """Return the cases of `suite` without their kernels.

    A kernel estimate is determined only up to a translation, so the best shift is scored.
    """

    def load_case(create_case: CaseFactory) -> Case:
        return replace(create_case(), array_options={}, scorer=partial(score_aligned, max_shift=10))

    return [partial(load_case, create_case) for create_case in suite(data_directory)]


_FAULT_SUITES: dict[str, Suite] = {
    f"{dataset}-{name}": partial(list_synthetic_cases, dataset, partial(create_fault_case, fault))
    for dataset in ("cbsd68", VALIDATION_DATASET)
    for name, fault in CAMERA_FAULTS.items()
}

SUITES: dict[str, Suite] = {
    "levin-blind": partial(list_blind_cases, list_levin_cases),
    "no-blur": create_identity_suite("set14", "deblur", score_with_psnr_cap),
    **_FAULT_SUITES,
    **{f"{name}-blind": partial(list_blind_cases, suite) for name, suite in _FAULT_SUITES.items()},
}
