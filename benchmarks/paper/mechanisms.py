"""Table II: `python -m benchmarks.paper.mechanisms DATA`."""

from functools import partial
from pathlib import Path

import click

from benchmarks.cases import Peer, Suite, create_suite, data_directory_argument, iterate_cases
from benchmarks.harness import evaluate_cases
from benchmarks.paper.direct_networks import SINGLE_KERNEL, TRAINING_KERNELS, train_direct_network
from benchmarks.paper.gradient_descent import run_gradient_descent
from benchmarks.suites.deblur import SUITES, create_blur_case

PUBLISHED_PSNR = {
    "GD": 27.64,
    "PG": 27.71,
    "SK-Net": 26.04,
    "MK-Net": 23.40,
    "S-DPE": 32.54,
    "C-DPE": 32.70,
}

DPE_ARGUMENTS = {"S-DPE": ["--method", "paper", "--t-max", "0"], "C-DPE": ["--method", "paper"]}

_SINGLE_KERNEL_SUITE = create_suite(
    "sun", lambda image, index: create_blur_case(image, SINGLE_KERNEL, index)
)

TABLE_SUITES: dict[str, Suite] = {
    "sun": SUITES["sun"],
    "sun/4, one kernel": lambda data_directory: _SINGLE_KERNEL_SUITE(data_directory)[::4],
}


@click.command()
@data_directory_argument
@click.option(
    "--networks",
    "network_directory",
    type=Path,
    default="runs/direct",
    help="The directory for the weights of SK-Net and MK-Net.",
)
@click.option("--steps", "step_count", default=2500, help="The training steps of each network.")
@click.option("--every", "stride", default=1, help="Take every Nth case.")
def main(data_directory: Path, network_directory: Path, step_count: int, stride: int) -> None:
    """Train SK-Net and MK-Net unless they are complete, then score the six mechanisms."""
    peers: dict[str, Peer] = {
        "GD": partial(run_gradient_descent, is_projected=False),
        "PG": partial(run_gradient_descent, is_projected=True),
    }
    training_directory = data_directory / "train"
    for name in TRAINING_KERNELS:
        peers[name] = train_direct_network(name, training_directory, network_directory, step_count)
    for suite_name, suite in TABLE_SUITES.items():
        for name, published_psnr in PUBLISHED_PSNR.items():
            if (suite_name, name) == ("sun", "SK-Net"):
                continue  # SK-Net applies only to its training kernel.
            cases = iterate_cases(suite, data_directory, stride)
            summary = evaluate_cases(cases, DPE_ARGUMENTS.get(name, ()), peers.get(name))
            click.echo(f"{suite_name}: {name} (published {published_psnr:.2f}): {summary}")


if __name__ == "__main__":
    main()
