"""The suites of sharp images that blind deblurring should leave unchanged."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import VALIDATION_DATASET, Case, CaseFactory, Suite, list_images, to_float
from benchmarks.scores import score_with_psnr_cap
from dpe_cli.imaging.image import Array
from dpe_cli.io.images import read_image
from support.patterns import PATTERNS, sample_pattern

CROP_COUNT = 100
MIN_CROP_SIDE, MAX_CROP_SIDE = 128, 400
SEEDS_PER_PATTERN = 8


def create_sharp_case(pixels: Array) -> Case:
    """Return the case of blind deblurring whose ground truth is its uint8 input `pixels`."""
    return Case(
        "deblur", pixels, to_float(pixels), scorer=score_with_psnr_cap, reports_minimum=True
    )


def list_crop_cases(dataset: str, data_directory: Path) -> list[CaseFactory]:
    """Return `CROP_COUNT` crops of random size and position, cycling through `dataset`."""
    paths = list_images(data_directory, dataset)

    def load_case(index: int) -> Case:
        pixels, rng = read_image(paths[index % len(paths)]).pixels, np.random.default_rng(index)
        shape = np.minimum(rng.integers(MIN_CROP_SIDE, MAX_CROP_SIDE + 1, 2), pixels.shape[:2])
        top, left = rng.integers(pixels.shape[:2] - shape + 1)
        return create_sharp_case(pixels[top : top + shape[0], left : left + shape[1]])

    return [partial(load_case, index) for index in range(CROP_COUNT)]


def list_pattern_cases(_data_directory: Path) -> list[CaseFactory]:
    """Return `SEEDS_PER_PATTERN` variants of each synthetic pattern."""

    def load_case(name: str, seed: int) -> Case:
        return create_sharp_case(sample_pattern(name, seed))

    return [
        partial(load_case, name, seed) for name in PATTERNS for seed in range(SEEDS_PER_PATTERN)
    ]


SUITES: dict[str, Suite] = {
    "sharp-patterns": list_pattern_cases,
    **{
        f"{dataset}-sharp-crops": partial(list_crop_cases, dataset)
        for dataset in ("cbsd68", VALIDATION_DATASET)
    },
}
