"""The three steps of a job: load, restore and write. Every executor calls these functions."""

# A job that is skipped, rejected or unreadable imports neither torch nor Matplotlib.
__lazy_modules__ = ["dpe_cli.batch.plot", "dpe_cli.pipeline.restore"]

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Concatenate

from dpe_cli.batch.jobs import (
    BatchAbortedError,
    BatchConfig,
    EventCallback,
    Job,
    JobReport,
    JobResult,
    JobStarted,
)
from dpe_cli.batch.output_image import are_pixels_equal, can_copy_input, create_output_image
from dpe_cli.batch.plot import encode_plot
from dpe_cli.batch.publication import AttemptLog, Publisher
from dpe_cli.errors import DpeError, format_exception, format_with_flags
from dpe_cli.imaging.image import Array
from dpe_cli.io.format_conversion import validate_format
from dpe_cli.io.formats import FORMATS_BY_SUFFIX, ImageFormat, get_output_format
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_map, read_image_content
from dpe_cli.io.permissions import Permissions
from dpe_cli.io.tables import encode_table
from dpe_cli.pipeline.restore import Reporting, Restoration, restore
from dpe_cli.plugin.registry import AnyTask, load_task


@dataclass(frozen=True)
class LoadedJob:
    """A job with its decoded input.

    Attributes:
        input_permissions: The permissions of the input when it was read.
        copyable_content: The input's content, if that is the output unless a pixel changes.
        seconds: The total time of the completed steps.
    """

    config: BatchConfig
    job: Job
    task: AnyTask
    output_format: ImageFormat
    image_file: ImageFile
    input_permissions: frozenset[Permissions]
    copyable_content: bytes | None
    seconds: float


type RestoredJob = tuple[LoadedJob, Restoration]


def run_job(
    config: BatchConfig,
    job: Job,
    on_event: EventCallback = lambda _: None,
    attempt_log: AttemptLog | None = None,
) -> JobReport:
    """Run all steps of `job`. `on_event` receives each event except the returned report."""
    return write_outputs(restore_image(load_input(job, config), on_event), attempt_log)


def _report_failures[Input, **Arguments, Output](
    step: Callable[Concatenate[Input, Arguments], Output],
) -> Callable[Concatenate[Input | JobReport, Arguments], Output | JobReport]:
    """Make `step` return a `JobReport` for any error, and forward that of an earlier step."""

    @wraps(step)
    def run_step(
        value: Input | JobReport, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Output | JobReport:
        try:
            return value if isinstance(value, JobReport) else step(value, *args, **kwargs)
        except (BatchAbortedError, BrokenPipeError):
            raise  # The events cannot be delivered, so neither can a report.
        except DpeError as error:
            message = format_with_flags(error.message)
        except MemoryError:
            message = "out of memory; close other programs, or crop the image"
        except Exception as error:  # One failure must not abort the batch.
            message = f"unexpected failure ({format_exception(error)}); please report it"
        return JobReport(error_message=message)

    return run_step


@_report_failures
def load_input(job: Job, config: BatchConfig) -> LoadedJob | JobReport:
    """Decode the input of `job`, and check that the output format can store its result."""
    if not job.is_runnable:
        return JobReport(error_message=job.error_message)
    start_time = time.perf_counter()
    task = load_task(config.task_name)
    output_format = job.output_format or get_output_format(job.output_path)
    scale = task.get_scale(job.options)
    permissions = job.read_input_permissions()
    content = read_image_content(job.input_path) if job.input_content is None else job.input_content
    image_file = decode_image(content, scale)
    output_spec = task.get_output_spec(image_file.image.spec, job.options)
    validate_format(image_file, output_spec, output_format, config.convert)
    is_copyable = scale == 1 and can_copy_input(content, output_format, config)
    return LoadedJob(
        config,
        job,
        task,
        output_format,
        image_file,
        permissions,
        copyable_content=content if is_copyable else None,
        seconds=time.perf_counter() - start_time,
    )


@_report_failures
def restore_image(loaded: LoadedJob, on_event: EventCallback) -> RestoredJob:
    """Run the task, and render the auxiliary outputs that will be written or plotted."""
    on_event(JobStarted())
    start_time, job = time.perf_counter(), loaded.job
    import_pipeline()
    auxiliary_names = {*_get_pending_auxiliary_paths(job), *_get_plotted_names(loaded)}
    reporting = Reporting(
        job.reference, auxiliary_names, on_stage=on_event, on_tile=on_event, on_analysis=on_event
    )
    restoration = restore(
        loaded.task, loaded.image_file.image, job.options, loaded.config.settings, reporting
    )
    return replace(loaded, seconds=loaded.seconds + time.perf_counter() - start_time), restoration


@_report_failures
def write_outputs(restored: RestoredJob, attempt_log: AttemptLog | None = None) -> JobReport:
    """Write the job's pending outputs and its plot.

    A resumed job is skipped if another run has completed its first pending output meanwhile.
    """
    start_time, (loaded, restoration) = time.perf_counter(), restored
    config, job, input_file = loaded.config, loaded.job, loaded.image_file
    warnings, contents = list(restoration.warnings), {}
    output_file = input_file.with_pixels(restoration.pixels)
    if job.output_path in job.pending_paths:
        output = create_output_image(
            input_file, output_file, loaded.copyable_content, loaded.output_format, config
        )
        contents[job.output_path], changed = output.content, output.changed
        warnings += output.warnings
        if loaded.task.requires_lossless_output and output.is_lossy:
            warnings.append(
                f"{loaded.output_format.name} changes the pixels that were kept; "
                "write a .png file to avoid that"
            )
    else:
        changed = not are_pixels_equal(input_file.pixels, output_file.pixels)
    for name, path in _get_pending_auxiliary_paths(job).items():
        contents[path] = _encode_auxiliary_output(restoration.auxiliary_outputs[name], path)

    publisher = Publisher(config, job, loaded.input_permissions, attempt_log or AttemptLog())
    for path, content in contents.items():
        if not publisher.publish_file(path, content) and path == job.pending_paths[0]:
            return JobReport()
    if job.plot_path:
        plot_content = encode_plot(
            job.plot_path.suffix,
            job.input_path.name,
            input_file,
            output_file,
            restoration.solver_result.records,
            {name: restoration.auxiliary_outputs[name] for name in _get_plotted_names(loaded)},
        )
        publisher.publish_file(job.plot_path, plot_content)
    result = JobResult(
        width=restoration.pixels.shape[1],
        height=restoration.pixels.shape[0],
        solver_result=restoration.solver_result,
        statistics=restoration.statistics,
        device=restoration.device,
        warnings=[format_with_flags(warning) for warning in warnings],
        seconds=loaded.seconds + time.perf_counter() - start_time,
        changed=changed,
    )
    return JobReport(result)


@cache
def import_pipeline() -> None:
    """Import the pipeline, and so torch, with the garbage collector paused.

    Torch's objects are never freed, and scanning them for garbage takes a third of its import time.
    """
    gc.disable()
    try:
        _ = restore  # The first use of the name resolves its lazy import.
    finally:
        gc.freeze()
        gc.enable()


def _get_pending_auxiliary_paths(job: Job) -> dict[str, Path]:
    return {name: path for name, path in job.auxiliary_paths.items() if path in job.pending_paths}


def _get_plotted_names(loaded: LoadedJob) -> list[str]:
    """Return the names of the auxiliary outputs that the job's plot shows."""
    if not loaded.job.plot_path:
        return []
    return [output.name for output in loaded.task.auxiliary_outputs if output.is_numeric]


def _encode_auxiliary_output(values: Array, path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix not in FORMATS_BY_SUFFIX:
        return encode_table(values, suffix)
    if values.min() < 0:
        raise DpeError(f"{path} cannot store negative values; write a .npy file")
    return encode_map(values, get_output_format(path))
