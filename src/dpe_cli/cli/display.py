"""The output on standard error: each job's stages and result, and the progress of a batch."""

# `print_line` also reports usage errors, which need none of these.
__lazy_modules__ = [
    "dpe_cli.cli.reports",
    "dpe_cli.cli.stage_rows",
    "rich.console",
    "rich.live",
    "rich.progress",
    "rich.progress_bar",
    "rich.spinner",
    "rich.table",
    "rich.text",
]

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from dpe_cli.batch.jobs import Event, Job, JobReport
from dpe_cli.cli.reports import format_duration, format_result, iterate_warnings
from dpe_cli.cli.stage_rows import (
    describe_tile_norms,
    format_stage_line,
    render_header,
    render_notes,
    render_row,
)
from dpe_cli.solver.records import AnalysisProgress, StageRecord, TileProgress
from dpe_cli.text import escape_control_characters

_PROGRESS_BAR_WIDTH = 30


def print_line(line: str) -> None:
    """Print `line` on standard error, with its control characters escaped."""
    click.echo(escape_control_characters(line), err=True)


class Display:
    """The display for pipes and log files: one plain line for each stage and each result.

    Args:
        console: The console of standard error, whose clock is used for the remaining time.
        job_count: The number of runnable jobs.
        quiet: Whether only errors and warnings are printed.
    """

    def __init__(self, console: Console, job_count: int, quiet: bool = False) -> None:
        self._console, self._is_batch, self._quiet = console, job_count > 1, quiet
        self._progress = Progress(
            BarColumn(_PROGRESS_BAR_WIDTH),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "left",
            console=console,
            # The default window of 30 s gives no estimate if each file takes longer than that.
            speed_estimate_period=math.inf,
        )
        self._progress_id = self._progress.add_task("", total=job_count)
        # The speed needs two samples. This one makes it available after the first job.
        self._progress.advance(self._progress_id, 0)

    def handle_event(self, job: Job, event: Event) -> None:
        """Show one event of `job`."""
        if isinstance(event, StageRecord):
            self.print_status(f"{job.input_path}: {format_stage_line(event)}")
        elif isinstance(event, JobReport):
            self._print_report(job, event)

    def print_status(self, line: str) -> None:
        """Print `line`, unless the display is quiet."""
        if not self._quiet:
            self._print_line(line)

    def print_warning(self, path: Path, warning: str) -> None:
        """Print a warning about the file at `path`, even if the display is quiet."""
        self._print_line(f"dpe: {path}: warning: {warning}")

    def _print_report(self, job: Job, report: JobReport) -> None:
        if job.is_runnable:
            self._progress.advance(self._progress_id)
        if report.result:
            for warning in iterate_warnings(report.result):
                self.print_warning(job.input_path, warning)
            summary = format_result(report.result) + self._format_progress()
            self.print_status(f"{job.pending_paths[0]}: {summary}")
        elif report.error_message is None:
            self.print_status(f"{job.input_path}: skipped, {job.output_path} exists")
        else:
            self._print_line(f"dpe: {job.input_path}: {report.error_message}")

    def _format_progress(self) -> str:
        """Return the end of a result's line in a batch, such as ` [2/5, 40 s left]`."""
        if not self._is_batch:
            return ""
        (state,) = self._progress.tasks
        estimate = f", {format_duration(state.time_remaining)} left" if state.time_remaining else ""
        return f" [{state.completed}/{state.total}{estimate}]"

    def _print_line(self, line: str) -> None:
        print_line(line)


class _StageTable:
    """The terminal's state for one running job.

    Attributes:
        title: The input's path.
        spinner: The animated line that shows the title.
        rows: The rows of the finished stages that have not been printed permanently.
        tile_rows: The provisional rows and the progress bar of an unfinished pass over the tiles.
        analysis_rows: The line of an analysis that is running, if any.
        last_record: The record of the last finished stage.
    """

    def __init__(self, input_path: Path) -> None:
        self.title = Text(escape_control_characters(str(input_path)), "bold")
        self.spinner = Spinner("line", self.title)
        self.rows: list[Text] = []
        self.tile_rows: list[RenderableType] = []
        self.analysis_rows: list[RenderableType] = []
        self.last_record: StageRecord | None = None


class TerminalDisplay(Display):
    """The display for terminals: a live table of stages for each running job.

    The rows of a single job stay on the screen. In a batch, the result's line replaces them.
    """

    def __init__(self, console: Console, job_count: int) -> None:
        super().__init__(console, job_count)
        self._tables: dict[Job, _StageTable] = {}

    def handle_event(self, job: Job, event: Event) -> None:
        """Show one event of `job`."""
        if isinstance(event, JobReport):
            self._tables.pop(job, None)
            self._print_report(job, event)
            return
        table = self._tables.setdefault(job, _StageTable(job.input_path))
        previous = table.last_record
        table.analysis_rows = _render_analysis(event) if isinstance(event, AnalysisProgress) else []
        if isinstance(event, TileProgress):
            table.tile_rows = _render_tile_pass(event, previous.stage + 1 if previous else 1)
        elif isinstance(event, StageRecord):
            rows = [*render_notes(event, previous), render_row(event)]
            if self._is_batch:
                table.rows += rows
            else:
                heading = [] if previous else [table.title, render_header(event.psnr is not None)]
                self._console.print(*heading, *rows, sep="\n")
            table.last_record = event

    def render_live_region(self) -> RenderableType:
        """Return the tables and the progress bar, cropped to the terminal's height.

        The refresh thread calls this, so it must not iterate over a dictionary that may change.
        """
        tables, height = list(self._tables.values()), self._console.height
        max_row_count = max((height - 3) // max(len(tables), 1) - 2, 1)
        lines: list[RenderableType] = []
        for table in tables[: height // 3 - 1]:
            rows, record = [*table.rows, *table.tile_rows], table.last_record
            lines.append(table.spinner)
            if rows and (self._is_batch or not record):
                lines.append(render_header(record is not None and record.psnr is not None))
            lines += [*rows, *table.analysis_rows][-max_row_count:]
        if self._is_batch:
            lines.append(self._progress)
        return Group(*lines)

    def _format_progress(self) -> str:
        return ""

    def _print_line(self, line: str) -> None:
        self._console.print(Text(escape_control_characters(line)), soft_wrap=True)


@contextmanager
def open_display(job_count: int, quiet: bool) -> Iterator[Display]:
    """Yield a live `TerminalDisplay` if standard error is a terminal, or else a plain one."""
    console = Console(stderr=True)
    if quiet or not sys.stderr.isatty():
        yield Display(console, job_count, quiet)
        return
    display = TerminalDisplay(console, job_count)
    with Live(
        console=console,
        get_renderable=display.render_live_region,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield display


def _render_tile_pass(progress: TileProgress, first_stage: int) -> list[RenderableType]:
    """Return the provisional rows and the progress bar of a pass, or nothing once it has ended."""
    completed_count, tile_count = progress.completed_count, progress.tile_count
    if completed_count == tile_count:
        return []
    rows = [
        render_row(replace(record, stage=stage))
        for stage, record in enumerate(progress.records, start=first_stage)
        if record.step_norm
    ]
    label = describe_tile_norms(f"{completed_count} of {tile_count}")
    return [*rows, _render_progress_bar(completed_count / tile_count, label)]


def _render_analysis(progress: AnalysisProgress) -> list[RenderableType]:
    """Return the progress bar of an analysis, or nothing once it has ended."""
    fraction, label = progress.fraction, progress.description
    if fraction is None:
        return [_render_progress_bar(None, label)]
    return [_render_progress_bar(fraction, f"{label}, {fraction:.0%}")] if fraction < 1 else []


def _render_progress_bar(fraction: float | None, label: str) -> RenderableType:
    """Return a line with a bar and its `label`. The bar pulses if `fraction` is None."""
    bar = ProgressBar(None if fraction is None else 1, fraction or 0, _PROGRESS_BAR_WIDTH)
    line = Table.grid(padding=(0, 1))
    line.add_row("   ", bar, Text(label, "dim"))
    return line
