"""The jobs of a batch, and the events that they emit. All of these values can be pickled."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from dpe_cli.errors import DpeError, Message, Parameter, format_with_flags
from dpe_cli.io.formats import ImageFormat
from dpe_cli.io.permissions import Permissions, read_permissions
from dpe_cli.options import Options
from dpe_cli.pipeline.settings import RestoreSettings
from dpe_cli.solver.records import AnalysisProgress, SolverResult, StageRecord, TileProgress

STANDARD_STREAM = Path("-")
"""Standard input as an input path, and standard output as an output path."""

type JobStatus = Literal["restored", "skipped", "failed"]


class BatchAbortedError(DpeError):
    """A failure to record the events of a batch, which ends the batch instead of one job."""


@dataclass(frozen=True)
class BatchConfig:
    """The settings that all jobs of a batch share.

    Attributes:
        task_name: The name of an installed task.
        settings: The method and the device.
        quality: From 1 to 100, for JPEG, WebP and AVIF. None selects the codec's default.
        convert: Whether an output may lose what its format cannot store.
        overwrite: Whether existing outputs are replaced.
        resume: Whether complete outputs are kept, and only the missing ones are written.
    """

    task_name: str
    settings: RestoreSettings = field(default_factory=RestoreSettings)
    quality: int | None = None
    convert: bool = False
    overwrite: bool = False
    resume: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    """The restoration of one input file.

    Attributes:
        input_path: The file to read, or `STANDARD_STREAM`.
        output_path: The file to write, or `STANDARD_STREAM`.
        options: The task's options, with each sidecar directory resolved to this input's file.
        reference: The path of the ground truth, for the PSNRs of the stages.
        auxiliary_paths: The path of each requested auxiliary output, by name.
        plot_path: The path of the plot, if one was requested.
        output_format: The format for standard output, which has no suffix to select one.
        input_content: The content of standard input, which can be read only once.
        existing_paths: The outputs that a resumed run keeps.
        incomplete_paths: The empty or truncated outputs that a resumed run replaces.
        error_message: The reason for which planning rejected the job.
    """

    input_path: Path
    output_path: Path
    options: Options = field(default_factory=Options)
    reference: str | None = None
    auxiliary_paths: Mapping[str, Path] = field(default_factory=dict)
    plot_path: Path | None = None
    output_format: ImageFormat | None = None
    input_content: bytes | None = None
    existing_paths: frozenset[Path] = frozenset()
    incomplete_paths: frozenset[Path] = frozenset()
    error_message: str | None = None

    @property
    def output_paths(self) -> list[Path]:
        """The paths of the restored image and of the auxiliary outputs."""
        return [self.output_path, *self.auxiliary_paths.values()]

    @property
    def pending_paths(self) -> list[Path]:
        """The `output_paths` that the job must write."""
        return [path for path in self.output_paths if path not in self.existing_paths]

    @property
    def is_runnable(self) -> bool:
        """Whether the job is neither rejected nor skipped."""
        return self.error_message is None and bool(self.pending_paths)

    def read_input_permissions(self) -> frozenset[Permissions]:
        """Return the permissions of the input file, or an empty set if the input is a pipe."""
        if self.input_path != STANDARD_STREAM:
            return read_permissions(self.input_path)
        with suppress(OSError):
            return read_permissions(sys.stdin.fileno())
        return frozenset()

    def with_absolute_paths(self) -> Self:
        """Return a copy for a process that has another working directory."""
        absolute_options = {
            name: str(Path(value).absolute())
            for name, value in get_text_options(self.options).items()
            if os.path.exists(value)
        }
        return replace(
            self,
            input_path=self.input_path.absolute(),
            output_path=self.output_path.absolute(),
            options=replace(self.options, **absolute_options),
            reference=self.reference and str(Path(self.reference).absolute()),
            auxiliary_paths={name: path.absolute() for name, path in self.auxiliary_paths.items()},
            plot_path=self.plot_path and self.plot_path.absolute(),
            existing_paths=frozenset(path.absolute() for path in self.existing_paths),
            incomplete_paths=frozenset(path.absolute() for path in self.incomplete_paths),
        )


def get_text_options(options: Options) -> dict[str, str]:
    """Return the options that may be paths: the string values that are not one of `choices`."""
    return {
        name: value
        for name, spec in options.get_specs().items()
        if isinstance(value := getattr(options, name), str) and not spec.choices
    }


@dataclass(frozen=True)
class JobResult:
    """The description of a restored image.

    Attributes:
        width: The output's width in pixels.
        height: The output's height in pixels.
        solver_result: The stage records.
        statistics: The task's own values, such as the noise level.
        device: The name of the device on which the solver ran.
        warnings: Plain strings, with parameters spelled as flags.
        seconds: The time to read, restore and write, without any time spent in a queue.
        changed: Whether the output's pixels differ from the input's.
    """

    width: int
    height: int
    solver_result: SolverResult
    statistics: Mapping[str, float | str]
    device: str
    warnings: Sequence[str]
    seconds: float
    changed: bool = True


@dataclass(frozen=True)
class JobReport:
    """The last event of every job. A skipped job has neither a result nor an error message."""

    result: JobResult | None = None
    error_message: str | None = None

    @classmethod
    def from_error(cls, *parts: str | Parameter) -> Self:
        """Return the report of a failure, whose message has the `parts` of a `Message`."""
        return cls(error_message=format_with_flags(Message(*parts)))

    @property
    def status(self) -> JobStatus:
        """The `status` field of the JSON summary."""
        if self.result:
            return "restored"
        return "skipped" if self.error_message is None else "failed"


@dataclass(frozen=True)
class JobStarted:
    """The event that precedes the restoration of a job's image."""


type Event = JobStarted | AnalysisProgress | StageRecord | TileProgress | JobReport

type EventCallback = Callable[[Event], object]
"""Receives the events of one job."""

type BatchCallback = Callable[[Job, Event], object]
"""Receives the events of all jobs, always in the main thread."""
