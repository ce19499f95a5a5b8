"""The detection of outputs that would replace an input, an original image or another output."""

import os
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dpe_cli.batch.existing_outputs import is_empty_file
from dpe_cli.batch.jobs import STANDARD_STREAM, Job
from dpe_cli.errors import DpeError, Message, Parameter
from dpe_cli.io.output_marker import has_output_marker

type FileId = tuple[int, int] | str

OVERWRITE_REMEDY = Message(Parameter("overwrite", True), " replaces it")


def get_file_id(path: Path) -> FileId:
    """Return a key that is equal for all paths of one file, including links.

    It is the device and the inode of an existing file, and otherwise the real path.
    """
    with suppress(OSError):
        status = os.stat(path)
        if status.st_ino:  # Some network drives on Windows report 0 for every file.
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def would_be_same_file(first: Path, second: Path) -> bool:
    """Return whether two absolute paths that do not exist would refer to one file.

    Whether case and Unicode form matter depends on the file system, and even on the directory. So
    one name is created in a temporary directory inside the nearest existing parent, and the other
    is looked up.
    """
    first_parent, second_parent = (
        next(filter(os.path.isdir, path.parents), path) for path in (first, second)
    )
    if get_file_id(first_parent) == get_file_id(second_parent):
        with suppress(OSError), tempfile.TemporaryDirectory("", ".dpe-", first_parent) as directory:
            Path(directory, first.relative_to(first_parent)).mkdir(parents=True)
            return os.path.exists(Path(directory, second.relative_to(second_parent)))
    return False


def validate_path_available(path: Path, overwrite: bool, remedy: str = OVERWRITE_REMEDY) -> None:
    """Raise `DpeError` if `path` is a directory, or if it is a file and `overwrite` is false."""
    if os.path.isdir(path):
        raise DpeError(f"{path} is a directory; pass a file path")
    if os.path.isfile(path) and not overwrite:
        raise DpeError(f"{path} exists; ", remedy)


class PathRegistry:
    """The files that a batch reads, ignores and writes. Each validation raises `DpeError`.

    Args:
        read_paths: The inputs and their sidecar files.
        ignored_paths: The images in input directories that were classified as earlier outputs.
        jobs: The jobs, whose outputs are registered.
    """

    def __init__(
        self, read_paths: Iterable[Path], ignored_paths: Iterable[Path], jobs: Iterable[Job]
    ) -> None:
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._read_paths = {
            self._resolve_file_id(path): path for path in read_paths if path != STANDARD_STREAM
        }
        self._ignored_ids = set(map(get_file_id, ignored_paths))
        self._writers: dict[FileId, list[Job]] = defaultdict(list)
        for job in jobs:
            for path in job.output_paths:
                self._writers[self._resolve_file_id(path)].append(job)

    def validate_output(self, path: Path, job: Job) -> None:
        """Check that the output `path` of `job` is not read, and is written only once."""
        self._validate_not_read(path)
        writers = self._writers[self._resolve_file_id(path)]
        if other_job := next((writer for writer in writers if writer is not job), None):
            raise DpeError(
                f"it and {other_job.input_path} would both be written to {path}; "
                "rename one, or restore them in separate runs with different outputs"
            )
        if len(writers) > 1:
            raise _create_duplicate_error(path)

    def validate_replaceable(self, path: Path) -> None:
        """Check that `path` is not an original image that only has the name of an output."""
        is_ignored = get_file_id(path) in self._ignored_ids
        if is_ignored and not (has_output_marker(path) or is_empty_file(path)):
            raise DpeError(
                f"{path} is an image in an input directory and dpe did not write it, "
                "so it is never replaced; move it, or choose another output directory"
            )

    def validate_report_paths(self, paths: Sequence[Path]) -> None:
        """Check the files that belong to the whole batch, such as its trace, as outputs."""
        file_ids = [self._resolve_file_id(path) for path in paths]
        for path, file_id in zip(paths, file_ids, strict=True):
            self._validate_not_read(path)
            self.validate_replaceable(path)
            if file_id in self._writers or file_ids.count(file_id) > 1:
                raise _create_duplicate_error(path)

    def _resolve_file_id(self, path: Path) -> FileId:
        """Return `get_file_id(path)`, but one key for the spellings of a file yet to be created."""
        file_id = get_file_id(path)
        if not isinstance(file_id, str):
            return file_id
        # Windows compares names in upper case, and APFS by case folding in a normal form.
        spellings = self._spellings[unicodedata.normalize("NFD", file_id.upper().casefold())]
        for spelling in spellings:
            if spelling == file_id or would_be_same_file(Path(spelling), Path(file_id)):
                return spelling
        spellings.append(file_id)
        return file_id

    def _validate_not_read(self, path: Path) -> None:
        if read_path := self._read_paths.get(self._resolve_file_id(path)):
            raise DpeError(
                f"writing {path} would replace the input {read_path}; choose another path"
            )


def _create_duplicate_error(path: Path) -> DpeError:
    return DpeError(f"two outputs would both be written to {path}; give them different paths")
