"""The figure of a restoration: the input, the output and the convergence curves."""

import io
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.color_profiles import convert_cmyk_to_srgb
from dpe_cli.solver.records import StageRecord
from dpe_cli.text import escape_control_characters

_PREVIEW_SIDE = 2000
"""A larger image is subsampled, by an integer stride, to between one and two times this size."""


def encode_plot(
    suffix: str,
    title: str,
    before: ImageFile,
    after: ImageFile,
    records: Sequence[StageRecord],
    numeric_outputs: Mapping[str, Array],
) -> bytes:
    """Draw the figure, and return the content of its file.

    Args:
        suffix: The file's suffix, with its period, which selects the format.
        title: The figure's title, which is drawn as literal text.
        before: The input image.
        after: The restored image.
        records: The stage records. With PSNRs, they add a third chart.
        numeric_outputs: 2-D arrays by name, such as a kernel, which are drawn beside the images.
    """
    image_inches = float(np.clip(5.8 * before.pixels.shape[0] / before.pixels.shape[1], 2, 8))
    figure = Figure((12, image_inches + 4), layout="constrained")
    figure.suptitle(escape_control_characters(title), parse_math=False)
    grid = figure.add_gridspec(2, 1, height_ratios=(image_inches, 3.2))
    image_row, chart_row = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])

    width_ratios = [4, 4, *[1] * len(numeric_outputs)]
    before_axes, after_axes, *numeric_axes = image_row.subplots(
        1, len(width_ratios), width_ratios=width_ratios
    )
    _draw_image(before_axes, "Before", before)
    _draw_image(after_axes, "After", after)
    for axes, (name, values) in zip(numeric_axes, numeric_outputs.items(), strict=True):
        axes.imshow(values, cmap="gray", vmin=min(values.min(), 0), interpolation="nearest")
        axes.set_title(f"{name.capitalize()}, {values.shape[1]}×{values.shape[0]}")
        axes.set_axis_off()

    if records:
        charts = [draw_condition, draw_energy]
        if records[0].psnr is not None:
            charts.append(draw_psnr)
        for draw_chart, axes in zip(charts, chart_row.subplots(1, len(charts)), strict=True):
            draw_chart(axes, records)
    else:
        chart_row.suptitle("No stage ran")

    buffer = io.BytesIO()
    # The bundled font lacks some scripts, and Matplotlib warns about each missing glyph.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(buffer, format=suffix[1:].lower(), dpi=110)
    return buffer.getvalue()


def draw_condition(axes: Axes, records: Sequence[StageRecord]) -> None:
    """Draw ‖m‖ and c‖Δx‖ by stage, and mark the stages that violate the condition."""
    stages = [record.stage for record in records]
    axes.semilogy(stages, [record.bound for record in records], "o-", label="c‖Δx‖")
    axes.semilogy(stages, [record.m_norm for record in records], "s-", label="‖m‖")
    if violations := {record.stage: record.m_norm for record in records if not record.met}:
        axes.plot(list(violations), list(violations.values()), "rx", ms=14, label="not met")
    title = "The condition ‖m‖ ≤ c‖Δx‖"
    if records[-1].tiles > 1:
        title += ", root-sum-square over tiles"
    if any(record.refused for record in records):
        title += " (proposal refused)"
    _label_chart(axes, title, records)


def draw_energy(axes: Axes, records: Sequence[StageRecord]) -> None:
    """Draw each stage's Ψ at the previous iterate and at the new one."""
    stages = [record.stage for record in records]
    energies_before = [record.energy_before for record in records]
    energies_after = [record.energy_after for record in records]
    axes.vlines(stages, energies_after, energies_before, color="0.7")
    axes.plot(stages, energies_before, "o", label="before the stage")
    axes.plot(stages, energies_after, "s", label="after the stage")
    _label_chart(axes, "The energy Ψ of each stage", records)


def draw_psnr(axes: Axes, records: Sequence[StageRecord]) -> None:
    """Draw the PSNRs of the warm start, the network's output and the iterate, by stage."""
    for label, style, psnr_by_stage in (
        ("ẋ, the warm start", "^:", {each.stage: each.psnr_warm for each in records}),
        ("ẍ, after the network", "o--", {each.stage: each.psnr_network for each in records}),
        ("x, after the projection", "s-", {each.stage: each.psnr for each in records}),
    ):
        if points := {stage: psnr for stage, psnr in psnr_by_stage.items() if psnr is not None}:
            axes.plot(list(points), list(points.values()), style, ms=4, label=label)
    _label_chart(axes, "PSNR against the reference, in dB", records)


def _draw_image(axes: Axes, title: str, image_file: ImageFile) -> None:
    stride = max(max(image_file.pixels.shape) // _PREVIEW_SIDE, 1)
    preview = np.nan_to_num(image_file.pixels[::stride, ::stride])
    if image_file.is_cmyk:
        preview = convert_cmyk_to_srgb(preview[..., :4], image_file.icc)
    axes.imshow(convert_dtype(get_color_channels(preview), np.uint8), cmap="gray", vmin=0, vmax=255)
    axes.set_title(title)
    axes.set_axis_off()


def _label_chart(axes: Axes, title: str, records: Sequence[StageRecord]) -> None:
    """Add the title, the stage axis and the legend, shade the learned stages, and divide parts."""
    for previous, record in pairwise(records):
        if record.part != previous.part:
            axes.axvline(record.stage - 0.5, color="0.4", linestyle="--", linewidth=1)
    for index, stage in enumerate(record.stage for record in records if record.phase == "learned"):
        label = None if index else "learned stages"
        axes.axvspan(stage - 0.5, stage + 0.5, color="0.93", zorder=0, label=label)
    axes.set(title=title, xlabel="stage", xlim=(0.5, len(records) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
