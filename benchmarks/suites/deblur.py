"""The suites and peers of non-blind deblurring."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.cases import (
    VALIDATION_DATASET,
    Case,
    CaseFactory,
    Peer,
    Suite,
    create_suite,
    list_images,
    read_float_image,
    to_float,
)
from benchmarks.scores import score_aligned
from dpe_cli.imaging.color import LUMA_WEIGHTS
from dpe_cli.imaging.image import Array
from dpe_cli.io.images import read_image
from support.baselines import deblur_richardson_lucy, deblur_wiener
from support.degradations import add_noise, blur_image, sample_shake_kernel

_LEVIN_KERNEL_COUNT = 8


def load_levin_kernel(data_directory: Path, kernel_number: int) -> Array:
    """Load one of the kernels of Levin et al. (2009), which are numbered from 1 to 8."""
    return np.load(data_directory / "levin" / "kernels" / f"k{kernel_number}.npy")


def create_blur_case(sharp: Array, kernel: Array, seed: int, sigma: float = 0.01) -> Case:
    """Blur `sharp` without padding, and add Gaussian noise of standard deviation `sigma`."""
    return Case("deblur", *blur_image(sharp, kernel, sigma, seed), {"kernel": kernel})


def create_tuning_case(image: Array, index: int, sigma: float = 0.01) -> Case:
    """Blur with a simulated kernel, after converting to gray if `index` is odd."""
    kernel = sample_shake_kernel(np.random.default_rng(index))
    return create_blur_case(image @ LUMA_WEIGHTS if index % 2 else image, kernel, index, sigma)


def list_synthetic_cases(
    dataset: str, create_case: Callable[[Array, Array, int], Case], data_directory: Path
) -> list[CaseFactory]:
    """Call `create_case` with each image, a kernel, and the image's index as the seed.

    Test datasets cycle through Levin's kernels. The validation dataset is for tuning, so it gets
    simulated kernels instead.
    """

    def load_case(index: int, path: Path) -> Case:
        if dataset == VALIDATION_DATASET:
            kernel = sample_shake_kernel(np.random.default_rng(index))
        else:
            kernel = load_levin_kernel(data_directory, index % _LEVIN_KERNEL_COUNT + 1)
        return create_case(read_float_image(path), kernel, index)

    paths = list_images(data_directory, dataset)
    return [partial(load_case, index, path) for index, path in enumerate(paths)]


def list_levin_cases(data_directory: Path) -> list[CaseFactory]:
    """Return the real captures of Levin et al. (2009), with their measured kernels."""

    def load_case(path: Path) -> Case:
        kernel = load_levin_kernel(data_directory, int(path.stem.partition("_k")[2]))
        ground_truth = read_float_image(data_directory / "levin" / "sharp" / path.name)
        pixels = read_image(path).pixels
        return Case("deblur", pixels, ground_truth, {"kernel": kernel}, scorer=score_aligned)

    return [partial(load_case, path) for path in list_images(data_directory, "levin/blurry")]


def list_set6_cases(data_directory: Path) -> list[CaseFactory]:
    """Return the cases of DPIR's protocol: periodic blur, and a known noise level of 1%."""

    def load_case(index: int, path: Path, kernel_number: int) -> Case:
        sharp = read_float_image(path)
        kernel = np.rot90(load_levin_kernel(data_directory, kernel_number), 2)
        pixels = add_noise(ndimage.convolve(sharp, kernel, mode="wrap"), 0.01, index, np.uint16)
        arguments = ("--boundary", "periodic", "--noise", "2.55")
        return Case("deblur", pixels, sharp, {"kernel": kernel}, arguments)

    pairs = itertools.product(list_images(data_directory, "set6-grey"), (2, 4))
    return [partial(load_case, index, *pair) for index, pair in enumerate(pairs)]


SUITES: dict[str, Suite] = {
    "sun": partial(list_synthetic_cases, "sun", create_blur_case),
    "levin": list_levin_cases,
    "set6": list_set6_cases,
    "cbsd68-blur-1": partial(list_synthetic_cases, "cbsd68", create_blur_case),
    "cbsd68-blur-3": partial(list_synthetic_cases, "cbsd68", partial(create_blur_case, sigma=0.03)),
    **{
        f"{VALIDATION_DATASET}-blur-{percent}": create_suite(
            VALIDATION_DATASET, partial(create_tuning_case, sigma=percent / 100)
        )
        for percent in (0, 1, 3, 5)
    },
}

PEERS: dict[str, Peer] = {
    "input": lambda case: to_float(case.pixels),
    "wiener": lambda case: deblur_wiener(case.pixels, **case.array_options),
    "richardson-lucy": lambda case: deblur_richardson_lucy(case.pixels, **case.array_options),
}
