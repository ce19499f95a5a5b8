"""The publication of a job's files, which replaces no other run's output without `overwrite`."""

import hashlib
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dpe_cli.batch.collisions import OVERWRITE_REMEDY
from dpe_cli.batch.existing_outputs import OutputState, classify_output, is_empty_file
from dpe_cli.batch.jobs import STANDARD_STREAM, BatchConfig, Job
from dpe_cli.errors import DpeError
from dpe_cli.io.atomic import create_atomically, write_atomically
from dpe_cli.io.permissions import Permissions


class AttemptLog:
    """What the attempts at one job have set out to publish. This class is for a single attempt.

    An executor that retries jobs overrides both methods with storage that outlives a worker.
    """

    def record_digest(self, path: Path, digest: str) -> None:
        """Record that this attempt is about to create `path` with content of that SHA-256."""

    def get_other_digests(self, path: Path) -> Collection[str]:
        """Return the digests that the job's other attempts have recorded for `path`."""
        return ()


@dataclass(frozen=True)
class Publisher:
    """Writes the files of one attempt at `job`.

    Attributes:
        config: The shared settings.
        job: The job.
        input_permissions: The permissions of the input, which limit those of each file.
        attempt_log: The record by which a retry recognizes the files of an earlier attempt.
    """

    config: BatchConfig
    job: Job
    input_permissions: Collection[Permissions]
    attempt_log: AttemptLog

    def publish_file(self, path: Path, content: bytes) -> bool:
        """Write `content` to standard output, or atomically to a file.

        Returns:
            Whether the file is this job's. It is false only if `config.resume` is set, and another
            run has completed that output since planning.

        Raises:
            DpeError: The write failed, or another process has created `path` since planning.
        """
        if path == STANDARD_STREAM:
            _write_standard_output(content)
            return True
        if self.config.overwrite:
            write_atomically(path, content, self.input_permissions)
            return True
        if self._is_abandoned(path):
            with suppress(OSError):
                os.unlink(os.path.realpath(path))
        if not os.path.isfile(path):
            self.attempt_log.record_digest(path, hashlib.sha256(content).hexdigest())
            if create_atomically(path, content, self.input_permissions):
                return True
        if self._was_published_by_other_attempt(path):
            return True
        if self.config.resume and classify_output(path) is OutputState.COMPLETE:
            return False
        raise create_conflict_error(path)

    def _is_abandoned(self, path: Path) -> bool:
        """Return whether `path` is an incomplete file that no running process is completing.

        Without hard links, `create_atomically` reserves a path with an empty file. An empty file
        that appeared after planning thus belongs to another run, unless this job was interrupted.
        """
        if path in self.job.incomplete_paths:
            return classify_output(path) is OutputState.INCOMPLETE
        return is_empty_file(path) and bool(self.attempt_log.get_other_digests(path))

    def _was_published_by_other_attempt(self, path: Path) -> bool:
        if digests := self.attempt_log.get_other_digests(path):
            with suppress(OSError), path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() in digests
        return False


def create_conflict_error(path: Path) -> DpeError:
    """Return the error for a file that another process has created since planning."""
    return DpeError(f"{path} was created after the batch started; ", OVERWRITE_REMEDY)


def _write_standard_output(content: bytes) -> None:
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write(content)
    except OSError as error:
        raise DpeError(f"cannot write standard output ({error.strerror}); write a file") from error
