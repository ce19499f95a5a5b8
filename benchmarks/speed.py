"""The speed benchmark: `python -m benchmarks.speed DATA deblur x2 --megapixels 24`."""

import itertools
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import torch

from benchmarks.cases import Case, data_directory_argument
from benchmarks.harness import write_case
from benchmarks.roofline import estimate_min_seconds
from benchmarks.timing import measure_command, time_function
from benchmarks.workloads import WORKLOAD_NAMES, Workload, create_workload
from dpe_cli.runtime import configure_allocator
from dpe_cli.tasks.deblur.blind.estimation import estimate_blur
from support.degradations import SCATTERING_MEDIA

NETWORK_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}

MEASUREMENTS = ["command", "function", "floor", "estimate", "peers", *NETWORK_DTYPES]


def time_command(
    case: Case, extra_arguments: Sequence[str], file_count: int, repeat_count: int
) -> str:
    """Return the formatted time and peak memory of `dpe` on `file_count` copies of `case`."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [*write_case(case, Path(directory), file_count), *extra_arguments]
        command = [sys.executable, "-m", "dpe_cli", *arguments, "--overwrite"]
        cost = measure_command(command, repeat_count)
    return f"command {cost.seconds:.3g} s, peak {cost.peak_gigabytes:.2f} GB"


def time_in_process(
    workload: Workload,
    measurements: Collection[str],
    repeat_count: int,
    method: str,
    device: str,
    fast: bool,
) -> Iterator[str]:
    """Yield the formatted time of each of `measurements`, other than `command`."""
    case = workload.case
    restore = partial(workload.run_function, method=method, device=device, fast=fast)
    if "function" in measurements:
        yield f"function {time_function(restore, repeat_count):.3g} s"
    if "floor" in measurements:
        seconds = estimate_min_seconds(
            lambda on_stage: restore(on_stage=on_stage),
            device,
            is_iterate_full_size=case.task_name not in SCATTERING_MEDIA,
        )
        yield f"floor {seconds:.3g} s"
    if "estimate" in measurements and case.task_name == "deblur":
        yield f"estimate {time_function(partial(estimate_blur, case.pixels, 1.0), 1):.3g} s"
    if "peers" in measurements:
        for name, peer in workload.peers.items():
            yield f"{name} {time_function(partial(peer, case), 1):.3g} s"
    for name, network in workload.networks.items():
        for dtype_name, dtype in NETWORK_DTYPES.items():
            if dtype_name in measurements:
                seconds = network.measure_seconds(*case.pixels.shape[:2], dtype, device)
                yield f"{name} in {dtype_name} {seconds:.3g} s"


@click.command()
@data_directory_argument
@click.argument("workloads", type=click.Choice(WORKLOAD_NAMES), nargs=-1, required=True)
@click.option(
    "--megapixels", "sizes", type=float, multiple=True, default=[2], help="The output's size."
)
@click.option("--gray", "is_gray", is_flag=True, help="Use a gray image instead of RGB.")
@click.option("--kernel", help="The blur of deblur and blind. The default is Levin's fourth.")
@click.option("--method", default="ensemble", show_default=True)
@click.option("--fast", is_flag=True)
@click.option("--device", default="cpu", show_default=True)
@click.option(
    "--files", "file_count", default=1, help="Run the command on a directory of this many copies."
)
@click.option("--jobs", "worker_count", default=1, help="The command's --jobs.")
@click.option(
    "--repeats",
    "repeat_count",
    default=3,
    show_default=True,
    help="Report the median of this many runs.",
)
@click.option(
    "--default-allocator",
    is_flag=True,
    help="Time the function and the peers without the command's allocator settings.",
)
@click.option(
    "--time",
    "measurement_list",
    default="command,function,floor,peers,float32",
    show_default=True,
    help=f"Any of {', '.join(MEASUREMENTS)}. The last two time the peers' networks in that dtype.",
)
def main(
    data_directory: Path,
    workloads: tuple[str, ...],
    sizes: tuple[float, ...],
    is_gray: bool,
    kernel: str | None,
    method: str,
    fast: bool,
    device: str,
    file_count: int,
    worker_count: int,
    repeat_count: int,
    default_allocator: bool,
    measurement_list: str,
) -> None:
    """Time dpe and its peers on 3:2 images.

    A workload is a task, a mask type, a scale, or blind for deblur without its kernel.
    """
    if not default_allocator:
        configure_allocator()
    measurements = measurement_list.split(",")
    arguments = [f"--method={method}", f"--device={device}", f"--jobs={worker_count}"]
    if fast:
        arguments.append("--fast")
    for name, megapixels in itertools.product(workloads, sizes):
        workload = create_workload(data_directory, name, megapixels, is_gray, kernel)
        results = []
        if "command" in measurements:
            results.append(time_command(workload.case, arguments, file_count, repeat_count))
        results += time_in_process(workload, measurements, repeat_count, method, device, fast)
        height, width = workload.case.ground_truth.shape[:2]
        click.echo(f"{name}, {width}×{height}: {', '.join(results)}")


if __name__ == "__main__":
    main()
