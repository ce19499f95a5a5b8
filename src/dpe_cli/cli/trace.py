"""The trace file: one JSON object on one line for each stage."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from io import FileIO
from pathlib import Path

from dpe_cli.batch.jobs import BatchAbortedError, BatchConfig, Job
from dpe_cli.batch.publication import create_conflict_error
from dpe_cli.errors import DpeError
from dpe_cli.io.atomic import create_atomically, write_atomically
from dpe_cli.solver.records import StageRecord

_LINE_PREFIX = b'{"file": '
_MAX_LINE_BYTES = 2**16


def is_trace_file(path: Path) -> bool:
    """Return whether `path` is empty or starts like a trace, so that a run may append to it."""
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return _LINE_PREFIX.startswith(file.read(len(_LINE_PREFIX)))
    return False


class TraceWriter:
    """Writes each record as its stage ends. A run that fails before any stage creates no file.

    The file holds only whole lines. Each method raises `BatchAbortedError` if it cannot write.

    Args:
        path: The trace file, or a pipe or a device.
        config: Whether an existing file is replaced, or an existing trace is continued.
        jobs: The jobs, whose inputs limit the permissions of a new file.
    """

    def __init__(self, path: Path, config: BatchConfig, jobs: Sequence[Job]) -> None:
        self._path, self._config, self._jobs = path, config, jobs
        self._file: FileIO | None = None

    def write_record(self, input_path: Path, record: StageRecord) -> None:
        """Write the line of one stage, without the fields that are None. NaN and ±∞ become null."""
        fields = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in asdict(record).items()
            if value is not None
        }
        self._write_line(json.dumps({"file": str(input_path), **fields}).encode() + b"\n")

    def create_file(self) -> None:
        """Create the file even if no record was written, for an image that needed no stage."""
        self._write_line(b"")

    def close(self) -> None:
        """Close the file, which is unbuffered."""
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _write_line(self, line: bytes) -> None:
        try:
            self._file = self._file or self._open_file()
            _append_whole_line(self._file, line)
        except DpeError as error:
            raise BatchAbortedError(error.message) from error
        except OSError as error:
            raise BatchAbortedError(
                f"cannot write {self._path} ({error.strerror}); choose another path for --trace"
            ) from error

    def _open_file(self) -> FileIO:
        path = self._path
        if os.path.exists(path) and not os.path.isfile(path):
            return FileIO(path, "a")
        # A link such as /dev/stdout refers to the old file once that is replaced.
        real_path = os.path.realpath(path)
        permissions = {each for job in self._jobs for each in job.read_input_permissions()}
        if self._config.overwrite:
            write_atomically(path, b"", permissions)
        elif self._config.resume and is_trace_file(path):
            _repair_last_line(path)
        elif not create_atomically(path, b"", permissions) and not (
            self._config.resume and is_trace_file(path)
        ):
            raise create_conflict_error(path)
        return FileIO(real_path, "a")


def _append_whole_line(file: FileIO, line: bytes) -> None:
    """Append `line`. If the disk fills up meanwhile, remove the part that was written."""
    written_count = 0
    try:
        while written_count < len(line):
            written_count += os.write(file.fileno(), line[written_count:])
    except OSError:
        if written_count and file.seekable():
            file.truncate(file.tell() - written_count)
        raise


def _repair_last_line(path: Path) -> None:
    """Remove a last line that a crash left incomplete, or terminate one that is valid JSON."""
    with path.open("r+b") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MAX_LINE_BYTES, 0))
        if last_line := file.read().rpartition(b"\n")[2]:
            try:
                json.loads(last_line)
            except ValueError:
                file.truncate(file.tell() - len(last_line))
            else:
                file.write(b"\n")
