"""Atomic file writes: a reader sees the old content or all of the new content."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from dpe_cli.errors import DpeError
from dpe_cli.io.permissions import Permissions, create_restricted_file, read_permissions

_MAX_ATTEMPT_COUNT = 3


def write_atomically(path: Path, content: bytes, sources: Collection[Permissions] = ()) -> None:
    """Write `content` to a temporary file in the same directory, then rename it to `path`.

    Missing directories are created, symbolic links are followed, and an existing file's
    permissions are preserved, but the file is no more readable to others than any of `sources`.
    """
    _write_and_move(path, content, sources, _replace_file)


def create_atomically(path: Path, content: bytes, sources: Collection[Permissions] = ()) -> bool:
    """Write like `write_atomically`, but never replace a file. Return whether `path` was created.

    Of several processes that create one path at the same time, exactly one succeeds.
    """
    return _write_and_move(path, content, sources, _move_exclusively)


def remove_temporary_files(paths: Iterable[Path]) -> None:
    """Remove the temporary files left by a process that was killed while writing any of `paths`.

    A running process whose temporary file is removed repeats its write.
    """
    hashes_by_directory = defaultdict(set)
    for target in map(Path, map(os.path.realpath, paths)):
        hashes_by_directory[target.parent].add(_hash_name(target))
    for directory, name_hashes in hashes_by_directory.items():
        with suppress(OSError):
            for temporary_path in directory.glob(".dpe-*-*.partial"):
                if temporary_path.name.split("-")[1] in name_hashes:
                    with suppress(OSError):  # Windows cannot remove a file that is open.
                        temporary_path.unlink()


def _write_and_move(
    path: Path,
    content: bytes,
    sources: Collection[Permissions],
    move_file: Callable[[Path, Path], bool],
) -> bool:
    """Write a temporary file, and return the result of `move_file(temporary_path, target)`."""
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".dpe-{_hash_name(target)}-{secrets.token_hex(4)}.partial")
    if os.path.exists(target) and not os.path.isfile(target):
        raise DpeError(f"{path} is not a regular file; choose another path")
    old_permissions = read_permissions(target)
    mode = next((each.mode for each in old_permissions), None)

    def attempt_write() -> bool:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with create_restricted_file(temporary_path, {*sources, *old_permissions}, mode) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            return move_file(temporary_path, target)
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    try:
        for _ in range(_MAX_ATTEMPT_COUNT - 1):
            with suppress(FileNotFoundError):  # Another run called `remove_temporary_files`.
                return attempt_write()
        return attempt_write()
    except OSError as error:
        raise DpeError(f"cannot write {path} ({error.strerror}); choose another path") from error


def _replace_file(source: Path, target: Path) -> bool:
    os.replace(source, target)
    return True


def _move_exclusively(source: Path, target: Path) -> bool:
    """Give the file `source` the name `target`, or return False if that exists."""
    try:
        os.link(source, target)
    except FileExistsError:
        # NFS reports this error if it retransmits a request that has succeeded.
        return source.stat().st_nlink == 2
    except OSError:  # FAT, exFAT and many network and FUSE file systems have no hard links.
        return _reserve_and_replace(source, target)
    return True


def _reserve_and_replace(source: Path, target: Path) -> bool:
    """Create `target` as an empty file, which only one process can do, and then replace that."""
    try:
        target.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    try:
        return _replace_file(source, target)
    except OSError:
        target.unlink()
        raise


def _hash_name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
