"""The command of a task: its options, their validation, and the run of its batch."""

__lazy_modules__ = [
    "dpe_cli.batch.collisions",
    "dpe_cli.batch.discovery",
    "dpe_cli.batch.executors",
    "dpe_cli.batch.naming",
    "dpe_cli.batch.planning",
    "dpe_cli.batch.sidecar_files",
    "dpe_cli.cli.display",
    "dpe_cli.cli.reports",
    "dpe_cli.cli.trace",
    "dpe_cli.io.atomic",
]

import os
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from dpe_cli.batch.collisions import validate_path_available
from dpe_cli.batch.discovery import discover_inputs
from dpe_cli.batch.executors import run_in_processes, run_locally
from dpe_cli.batch.jobs import STANDARD_STREAM, BatchConfig, Event, Job, JobReport
from dpe_cli.batch.naming import OutputNaming
from dpe_cli.batch.planning import BatchPlan, plan_batch
from dpe_cli.batch.sidecar_files import SidecarFiles
from dpe_cli.cli.display import Display, open_display
from dpe_cli.cli.options import DEVICE_OPTION, QUIET_OPTION, Command, derive_options
from dpe_cli.cli.reports import BatchTally, format_batch_summary, format_json_summary
from dpe_cli.cli.streams import read_standard_input
from dpe_cli.cli.trace import TraceWriter, is_trace_file
from dpe_cli.errors import DpeError, format_with_flags
from dpe_cli.io.atomic import remove_temporary_files
from dpe_cli.io.formats import FORMATS_BY_SUFFIX, TABLE_SUFFIXES, WRITABLE_SUFFIXES
from dpe_cli.options import Options
from dpe_cli.pipeline.settings import RestoreSettings, SolverOverrides
from dpe_cli.plugin.registry import AnyTask, wrap_plugin_errors
from dpe_cli.solver.records import StageRecord

PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")

_OVERRIDES_SECTION = "Iteration controls (by default, the method's own)"
_PATH = click.Path(path_type=Path, readable=False)


@dataclass(frozen=True)
class RestoreRequest:
    """A parsed command line. The fields from `inputs` on have the values of their options."""

    task: AnyTask
    options: Options
    config: BatchConfig
    auxiliary_destinations: Mapping[str, str]
    inputs: Sequence[str]
    output: str | None
    recursive: bool
    format_name: str | None
    process_count: int
    scheduler: str | None
    reference: str | None
    trace_path: Path | None
    plot_path: Path | None
    quiet: bool
    print_json: bool

    @property
    def has_single_input(self) -> bool:
        """Whether the input is one file or standard input."""
        return len(self.inputs) == 1 and (
            self.inputs[0] == "-" or not os.path.isdir(self.inputs[0])
        )

    @property
    def report_paths(self) -> list[Path]:
        """The paths of the trace and the plot, if they were requested."""
        return [path for path in (self.trace_path, self.plot_path) if path]


class RestoreCommand(Command):
    """The command of `task`, with the task's own options before the shared ones.

    Raises:
        DpeError: An option of `task` is invalid, or has the name or the flag of another option.
    """

    def __init__(self, task: AnyTask) -> None:
        self._task = task
        with wrap_plugin_errors(task.name):
            self._save_options = {
                output.name: click.Option(
                    [f"--save-{output.name}"],
                    metavar="FILE",
                    help=f"{output.help}; a directory for several inputs.",
                )
                for output in task.auxiliary_outputs
            }
            task_options = [*derive_options(task.options_type), *self._save_options.values()]
        parameters = [*task_options, *_create_shared_parameters(task)]
        name_counts = Counter(name for each in parameters for name in {str(each.name), *each.opts})
        if duplicates := [name for name, count in name_counts.items() if count > 1]:
            raise DpeError(
                f"the task {task.name} has an option {min(duplicates)}, as dpe does; rename it"
            )
        super().__init__(
            task.name, callback=self._run, params=parameters, help=task.help, examples=task.examples
        )

    def _run(self, **values: Any) -> int:
        try:
            request = self._create_request(values)
        except DpeError as error:
            raise click.UsageError(format_with_flags(error.message)) from error
        _validate_request(request)
        return run_request(request)

    def _create_request(self, values: dict[str, Any]) -> RestoreRequest:
        """Move Click's parsed `values` into the typed objects, whose constructors validate them."""

        def pop_values(*names: str) -> dict[str, Any]:
            return {name: values.pop(name) for name in names}

        task = self._task
        options = task.options_type(**pop_values(*task.options_type.get_specs()))
        settings = RestoreSettings(
            overrides=SolverOverrides(**pop_values(*SolverOverrides.get_specs())),
            **pop_values("method", "device", "weights", "fast"),
        )
        config = BatchConfig(
            task.name, settings, **pop_values("quality", "convert", "overwrite", "resume")
        )
        auxiliary_destinations = {
            name: destination
            for name, option in self._save_options.items()
            if (destination := values.pop(str(option.name))) is not None
        }
        return RestoreRequest(task, options, config, auxiliary_destinations, **values)


def _create_shared_parameters(task: AnyTask) -> list[click.Parameter]:
    """Return the argument and the options that every task's command has."""
    png_condition = "if that is lossy" if task.requires_lossless_output else "for HEIC"
    paper_help = "paper is the method as published; " if "paper" in task.methods else ""
    return [
        click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT..."),
        click.Option(
            ["-o", "--output"],
            metavar="PATH",
            help="A file for one input file, otherwise a directory; - is standard output.  "
            f"[default: NAME_{task.name}.ext]",
        ),
        click.Option(["-r", "--recursive"], is_flag=True, help="Search subdirectories."),
        click.Option(
            ["--format", "format_name"],
            type=click.Choice([suffix[1:] for suffix in WRITABLE_SUFFIXES], case_sensitive=False),
            metavar="EXT",
            help="png, jpg, tif, webp, avif or bmp.  "
            f"[default: the input's, or png {png_condition}]",
        ),
        click.Option(
            ["--quality"],
            type=click.IntRange(1, 100),
            metavar="N",
            help="The quality of JPEG, AVIF and WebP.  [default: 97, 92, lossless]",
        ),
        click.Option(
            ["--convert"],
            is_flag=True,
            help="Discard bit depth, alpha or CMYK if the format cannot store it.",
        ),
        click.Option(["--overwrite"], is_flag=True, help="Replace existing outputs."),
        click.Option(["--resume"], is_flag=True, help="Skip inputs whose output is complete."),
        click.Option(
            ["--method"],
            type=click.Choice(task.methods),
            default=task.methods[0],
            show_default=True,
            help=f"{paper_help}classic uses no network.",
        ),
        click.Option(
            ["--fast"], is_flag=True, help="Run fewer learned stages: faster, slightly less sharp."
        ),
        DEVICE_OPTION,
        click.Option(
            ["-j", "--jobs", "process_count"],
            type=click.IntRange(1, 256),
            default=1,
            metavar="N",
            help="Restore N files at once, in processes that divide the cores and GPUs.",
        ),
        click.Option(
            ["--scheduler"], metavar="ADDRESS", help="Distribute the files over a Dask cluster."
        ),
        click.Option(
            ["--weights"], type=_PATH, metavar="DIR", help="A directory written by `dpe train`."
        ),
        click.Option(
            ["--reference"],
            metavar="PATH",
            help="The ground truth, for each stage's PSNR. A file, or a directory matched by stem.",
        ),
        click.Option(
            ["--trace", "trace_path"],
            type=_PATH,
            metavar="FILE",
            help="Write a JSON line for each stage.",
        ),
        click.Option(
            ["--plot", "plot_path"],
            type=_PATH,
            metavar="FILE",
            help="Plot the input, the output and the convergence.",
        ),
        QUIET_OPTION,
        click.Option(
            ["--json", "print_json"], is_flag=True, help="Print a JSON summary for each input."
        ),
        *derive_options(SolverOverrides, _OVERRIDES_SECTION, show_bounds=False),
    ]


def _validate_request(request: RestoreRequest) -> None:
    """Raise `click.UsageError` for options that contradict each other or the standard streams.

    A required stream that is closed is no usage error, and raises `DpeError`.
    """
    config, plot_path, scheduler = request.config, request.plot_path, request.scheduler
    reads_stdin = "-" in request.inputs
    writes_stdout = request.output == "-" or (reads_stdin and request.output is None)
    uses_pipe = reads_stdin or writes_stdout
    is_violated_by_message = {
        "--overwrite and --resume are mutually exclusive": config.overwrite and config.resume,
        "--jobs and --scheduler are mutually exclusive": request.process_count > 1 and scheduler,
        "an input or --output is empty": "" in (*request.inputs, request.output),
        "--reference is empty": request.reference == "",
        f"--plot must end in {', '.join(PLOT_SUFFIXES)}": (
            plot_path and plot_path.suffix.lower() not in PLOT_SUFFIXES
        ),
        "a pipe carries one image; pass one input": uses_pipe and not request.has_single_input,
        "a cluster cannot use pipes; pass file paths": uses_pipe and scheduler,
        "only the restored image can be written to a pipe; pass a file path": (
            "-" in request.auxiliary_destinations.values()
        ),
        "--json and the image cannot share standard output": writes_stdout and request.print_json,
        "standard input is a terminal; pipe an image into it": (
            reads_stdin and sys.stdin and sys.stdin.isatty()
        ),
        "standard output is a terminal; redirect it": writes_stdout and sys.stdout.isatty(),
    }
    for message, is_violated in is_violated_by_message.items():
        if is_violated:
            raise click.UsageError(message)
    if (writes_stdout or request.print_json) and not sys.stdout.writable():
        raise DpeError("standard output is closed; redirect it")

    for output in request.task.auxiliary_outputs:
        destination = request.auxiliary_destinations.get(output.name)
        if output.is_numeric and destination and not os.path.isdir(destination):
            suffix = Path(destination).suffix.lower()
            if suffix in FORMATS_BY_SUFFIX and suffix not in TABLE_SUFFIXES:
                raise click.UsageError(
                    f"--save-{output.name} must end in {', '.join(TABLE_SUFFIXES)}"
                )


def run_request(request: RestoreRequest) -> int:
    """Restore every input, even if others fail, and return the exit code."""
    start_time = time.perf_counter()
    input_paths = [_parse_input_path(argument) for argument in request.inputs]
    inputs = discover_inputs(input_paths, request.recursive)
    naming = OutputNaming(
        request.task,
        destination=request.output,
        suffix=request.format_name and f".{request.format_name}",
        auxiliary_destinations=request.auxiliary_destinations,
        has_single_input=request.has_single_input,
        stdin_content=read_standard_input() if STANDARD_STREAM in input_paths else None,
    )
    sidecars = SidecarFiles(request.options, request.reference)
    plan = plan_batch(request.config, inputs.entries, naming, sidecars)
    _validate_plan(plan, request)
    jobs = [replace(job, plot_path=request.plot_path) for job in plan.jobs]

    with open_display(sum(job.is_runnable for job in jobs), request.quiet) as display:
        for path in plan.unmarked_outputs:
            display.print_warning(
                path, "ignored as an earlier output; pass it as an input to restore it"
            )
        runner = _BatchRunner(request, display, jobs)
        try:
            runner.run_jobs()
        finally:
            if not request.has_single_input:
                seconds = time.perf_counter() - start_time
                for line in format_batch_summary(runner.tally, plan, inputs, seconds):
                    display.print_status(line)
    return int("failed" in runner.tally.statuses.values())


def _parse_input_path(argument: str) -> Path:
    """Return the path of an input. `./-` is a file, although pathlib normalizes it to `-`."""
    path = Path(argument)
    return path.absolute() if path == STANDARD_STREAM and argument != "-" else path


def _validate_plan(plan: BatchPlan, request: RestoreRequest) -> None:
    """Reject a `--format` that contradicts the output, and a trace or plot that replaces a file."""
    config, trace_path, plot_path = request.config, request.trace_path, request.plot_path
    if plot_path and len(plan.jobs) > 1:
        raise click.UsageError("--plot requires a single input")
    if request.format_name and plan.jobs:
        job = plan.jobs[0]
        output_format = job.output_format or FORMATS_BY_SUFFIX.get(job.output_path.suffix.lower())
        if output_format != FORMATS_BY_SUFFIX[f".{request.format_name}"]:
            raise click.UsageError(
                f"--format {request.format_name} contradicts the suffix of {job.output_path}"
            )
    plan.registry.validate_report_paths(request.report_paths)
    if trace_path:
        will_append = config.resume and is_trace_file(trace_path)
        validate_path_available(trace_path, config.overwrite or will_append)
    if plot_path and any(job.is_runnable for job in plan.jobs):
        validate_path_available(plot_path, config.overwrite)


class _BatchRunner:
    """Runs jobs on the requested executor, and routes their events to the outputs.

    Attributes:
        tally: The outcomes so far. After Ctrl-C, it lacks the jobs that did not end.
    """

    def __init__(self, request: RestoreRequest, display: Display, jobs: Sequence[Job]) -> None:
        self._request, self._display, self._jobs = request, display, jobs
        self._trace = request.trace_path and TraceWriter(request.trace_path, request.config, jobs)
        self.tally = BatchTally()

    def run_jobs(self) -> None:
        try:
            self._dispatch_jobs(self._jobs)
        finally:
            if self._trace:
                self._trace.close()
            output_paths = (path for job in self._jobs for path in job.output_paths)
            remove_temporary_files([*output_paths, *self._request.report_paths])

    def _dispatch_jobs(self, jobs: Sequence[Job]) -> None:
        request, config, on_event = self._request, self._request.config, self._handle_event
        runnable_jobs = [job for job in jobs if job.is_runnable]
        process_count = min(request.process_count, len(runnable_jobs))
        if not runnable_jobs or (process_count == 1 and not request.scheduler):
            run_locally(config, jobs, on_event)
            return
        run_locally(config, [job for job in jobs if not job.is_runnable], on_event)
        if request.scheduler:
            try:
                # Dask is optional, and Python 3.12 would import a module-level name eagerly.
                from dpe_cli.batch.cluster import run_on_cluster
            except ImportError as error:
                raise DpeError(
                    "--scheduler requires Dask; install dpe with its extra [cluster]"
                ) from error
            print_status = self._display.print_status
            run_on_cluster(config, runnable_jobs, on_event, request.scheduler, print_status)
        else:
            run_in_processes(config, runnable_jobs, on_event, process_count)

    def _handle_event(self, job: Job, event: Event) -> None:
        if self._trace and isinstance(event, StageRecord):
            self._trace.write_record(job.input_path, event)
        self._display.handle_event(job, event)
        if isinstance(event, JobReport):
            self.tally.add_report(job, event)
            if self._trace and event.result:
                self._trace.create_file()
            if self._request.print_json:
                click.echo(format_json_summary(self._request.config, job, event))
