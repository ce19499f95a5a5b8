"""Figures 4 to 6: `python -m benchmarks.paper.figures DATA -o out`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from benchmarks.cases import Case, data_directory_argument, iterate_cases, to_float
from benchmarks.paper.gradient_descent import iterate_gradient_descent
from benchmarks.suites.deblur import SUITES
from dpe_cli import StageRecord, deblur
from dpe_cli.batch.plot import draw_condition, draw_psnr
from dpe_cli.imaging.image import Image
from dpe_cli.pipeline.reference import Reference

BORDER = 15
"""The width of the border of Levin's images that is not scored, in pixels."""

type Trace = Sequence[StageRecord]


def align_ground_truth(case: Case) -> Case:
    """Register a real capture's ground truth to a restoration, and make its border transparent."""
    restored = to_float(deblur(case.pixels, case.array_options["kernel"], method="classic"))
    shift = phase_cross_correlation(restored, case.ground_truth, upsample_factor=8)[0]
    alpha = np.pad(np.ones(np.subtract(restored.shape, 2 * BORDER)), BORDER)
    return replace(case, ground_truth=np.dstack([ndimage.shift(case.ground_truth, shift), alpha]))


def record_trace(case: Case, method: str, t_max: int | None = None) -> Trace:
    """Deblur `case`, and return its stage records with their PSNR fields."""
    records: list[StageRecord] = []
    deblur(
        case.pixels,
        case.array_options["kernel"],
        method=method,
        t_max=t_max,
        reference=case.ground_truth,
        on_stage=records.append,
    )
    return records


def compute_psnr_curves(case: Case) -> dict[str, list[float]]:
    """Return the PSNR after each step of GD and PG, and after each stage of S-DPE and C-DPE."""
    reference = Reference(case.ground_truth, Image(case.pixels).spec)

    def score_descent(is_projected: bool) -> list[float]:
        images = iterate_gradient_descent(case, is_projected)
        return [reference.compute_psnr(image.clip(0, 1)) for image in images]

    return {
        "GD": score_descent(is_projected=False),
        "PG": score_descent(is_projected=True),
        "S-DPE": [record.psnr for record in record_trace(case, "paper", t_max=0)],
        "C-DPE": [record.psnr for record in record_trace(case, "paper")],
    }


def plot_psnr_curves(sun_case: Case, levin_cases: Sequence[Case]) -> Figure:
    """Plot each mechanism's PSNR by iteration on `sun_case`, and its final PSNR on the others."""
    figure = Figure((11, 3.8), layout="constrained")
    curve_axes, final_axes = figure.subplots(1, 2)
    sun_curves = compute_psnr_curves(sun_case)
    levin_curves = [compute_psnr_curves(case) for case in levin_cases]
    for (name, curve), style in zip(sun_curves.items(), ("-", "--", "-", "--"), strict=True):
        curve_axes.semilogx(range(1, len(curve) + 1), curve, style, label=name)
        final_axes.plot([curves[name][-1] for curves in levin_curves], "o" + style)
    curve_axes.set(title="The first case of sun", xlabel="iteration", ylabel="PSNR, dB")
    curve_axes.legend()
    final_axes.set(title="Levin's images with the first kernel", xlabel="image")
    indices = range(len(levin_cases))
    final_axes.set_xticks(indices, [str(index + 1) for index in indices])
    return figure


def plot_traces(traces: Mapping[str, Trace], draw_trace: Callable[[Axes, Trace], None]) -> Figure:
    """Plot four `traces` in a 2×2 grid, with their keys as titles."""
    figure = Figure((11, 7), layout="constrained")
    for axes, (title, trace) in zip(figure.subplots(2, 2).flat, traces.items(), strict=True):
        draw_trace(axes, trace)
        axes.set_title(f"{title}\n{axes.get_title()}")
    return figure


@click.command()
@data_directory_argument
@click.option(
    "-o", "--output", "output_directory", type=Path, default="out", help="The figures' directory."
)
def main(data_directory: Path, output_directory: Path) -> None:
    """Write figure4.png, figure5.png and figure6.png."""
    first_kernel_cases = iterate_cases(SUITES["levin"], data_directory, stride=8)
    levin_cases = [align_ground_truth(case) for case in first_kernel_cases]
    sun_case = next(iterate_cases(SUITES["sun"], data_directory))
    traces = {
        f"{method}, on the first case of {suite_name}": record_trace(case, method)
        for method in ("paper", "ensemble")
        for suite_name, case in (("levin", levin_cases[0]), ("sun", sun_case))
    }
    figures = {
        "figure4.png": plot_psnr_curves(sun_case, levin_cases),
        "figure5.png": plot_traces(traces, draw_condition),
        "figure6.png": plot_traces(traces, draw_psnr),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for file_name, figure in figures.items():
        figure.savefig(path := output_directory / file_name, dpi=90)
        click.echo(path)


if __name__ == "__main__":
    main()
