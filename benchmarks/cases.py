"""Benchmark cases, and their construction from the images in the data directory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.scores import Scorer, score_full_image
from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.io.images import read_image
from dpe_cli.training.trainer import VALIDATION_INTERVAL

VALIDATION_DATASET = "held-out"
"""The name of the images of `train/` that training uses only for validation."""

data_directory_argument = click.argument(
    "data_directory", metavar="DATA", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


@dataclass(frozen=True)
class Case:
    """One input of a task, with its scoring protocol.

    Attributes:
        task_name: The `dpe` command.
        pixels: The input, in the dtype in which it is saved.
        ground_truth: The float image with which `scorer` compares the result.
        array_options: The options that take a file, by name.
        arguments: Further command-line arguments.
        scorer: The scoring protocol.
        reports_minimum: Whether to report each score's median and minimum instead of its mean.
        name: The stem of the source file, or an empty string.
    """

    task_name: str
    pixels: Array
    ground_truth: Array
    array_options: Mapping[str, Array] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    scorer: Scorer = score_full_image
    reports_minimum: bool = False
    name: str = ""


type CaseFactory = Callable[[], Case]

type Suite = Callable[[Path], list[CaseFactory]]
"""A function of the data directory. It returns factories, so that only one case is in memory."""

type Peer = Callable[[Case], Array]
"""Another method, which returns its result for a case with white at 1."""


def iterate_cases(suite: Suite, data_directory: Path, stride: int = 1) -> Iterator[Case]:
    """Yield every `stride`-th case of `suite`, starting with the first."""
    for create_case in suite(data_directory)[::stride]:
        yield create_case()


def to_float(pixels: Array) -> Array:
    """Convert `pixels` to float64 with white at 1."""
    return convert_dtype(pixels, np.float64)


def read_float_image(path: Path) -> Array:
    """Read an image file as float64 with white at 1."""
    return to_float(read_image(path).pixels)


def list_images(data_directory: Path, dataset: str) -> list[Path]:
    """Return the sorted paths in the subdirectory `dataset`, or those of `VALIDATION_DATASET`."""
    if dataset == VALIDATION_DATASET:
        return sorted((data_directory / "train").rglob("*.jpg"))[::VALIDATION_INTERVAL]
    return sorted((data_directory / dataset).iterdir())


def create_suite(dataset: str, create_case: Callable[[Array, int], Case]) -> Suite:
    """Return the suite that calls `create_case` with each float image and its index."""

    def load_case(index: int, path: Path) -> Case:
        return replace(create_case(read_float_image(path), index), name=path.stem)

    return lambda data_directory: [
        partial(load_case, index, path)
        for index, path in enumerate(list_images(data_directory, dataset))
    ]


def create_paired_suite(dataset: str, task_name: str, scorer: Scorer) -> Suite:
    """Return the suite that pairs the images in `input/` and `truth/` of `dataset` by stem."""

    def load_case(path: Path, truth_path: Path) -> Case:
        ground_truth = read_float_image(truth_path)[..., :3]
        return Case(task_name, read_image(path).pixels, ground_truth, scorer=scorer, name=path.stem)

    def list_cases(data_directory: Path) -> list[CaseFactory]:
        truth_paths = {path.stem: path for path in list_images(data_directory, f"{dataset}/truth")}
        paths = list_images(data_directory, f"{dataset}/input")
        return [partial(load_case, path, truth_paths[path.stem]) for path in paths]

    return list_cases


def create_identity_suite(
    dataset: str, task_name: str, scorer: Scorer, reports_minimum: bool = False
) -> Suite:
    """Return the suite in which each image of `dataset` is both input and ground truth."""

    def create_case(image: Array, _index: int) -> Case:
        pixels = convert_dtype(image, np.uint8)
        return Case(task_name, pixels, image, scorer=scorer, reports_minimum=reports_minimum)

    return create_suite(dataset, create_case)
