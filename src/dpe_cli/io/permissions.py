"""The permissions of a new file, which is no more readable to others than its sources."""

import os
import stat
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_ACL_ATTRIBUTE = "system.posix_acl_access"
_DEFAULT_MODE = 0o666
_PRIVATE_MODE = 0o600
_UMASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class Permissions:
    """The access rights of a regular file.

    Attributes:
        mode: The permission bits.
        group_id: The owning group.
        acl: The encoded access control list on Linux, whose mask is the group bits of `mode`.
    """

    mode: int
    group_id: int
    acl: bytes | None = None

    @property
    def is_public(self) -> bool:
        """Whether both the group and all other users may read. This is always true on Windows."""
        return bool(self.mode & stat.S_IRGRP and self.mode & stat.S_IROTH)


def read_permissions(*files: Path | int) -> frozenset[Permissions]:
    """Return the permissions of those paths and descriptors that refer to a regular file."""
    permissions = set()
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            if stat.S_ISREG(status.st_mode):
                permissions.add(Permissions(status.st_mode & 0o777, status.st_gid, _read_acl(file)))
    return frozenset(permissions)


def create_restricted_file(
    path: Path, sources: Collection[Permissions], mode: int | None = None
) -> BinaryIO:
    """Create and open a file that nobody can read who cannot read every one of `sources`.

    Args:
        path: The file, which must not exist.
        sources: The permissions of the files from which the content derives.
        mode: The permission bits to restrict. None selects those of any new file.
    """
    restricted_sources = [source for source in sources if not source.is_public]
    if mode is None and not restricted_sources:
        return path.open("xb")
    mode = _DEFAULT_MODE & ~_get_umask() if mode is None else mode
    # Access is checked when a file is opened, so the file starts private and is widened afterwards.
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, _PRIVATE_MODE))  # noqa: SIM115
    for read_bit, class_bits in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
        if not all(source.mode & read_bit for source in restricted_sources):
            mode &= ~class_bits
    if restricted_sources and mode & ~stat.S_IRWXU and not _copy_group(path, restricted_sources):
        mode &= stat.S_IRWXU
    with suppress(OSError):  # FAT and some network file systems have one mode for all files.
        path.chmod(mode)
    return file


def _copy_group(path: Path, sources: Collection[Permissions]) -> bool:
    """Give `path` the group and the ACL that all `sources` share. Return whether that succeeded."""
    (group_id, acl), *other_groups = {(source.group_id, source.acl) for source in sources}
    if other_groups or sys.platform == "win32":
        return False
    try:
        os.chown(path, -1, group_id)
        if sys.platform == "linux":
            if acl:
                os.setxattr(path, _ACL_ATTRIBUTE, acl)
            elif _read_acl(path):  # The file has inherited its directory's default ACL.
                os.removexattr(path, _ACL_ATTRIBUTE)
        return path.stat().st_gid == group_id
    except OSError:
        return False


def _read_acl(file: Path | int) -> bytes | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(file, _ACL_ATTRIBUTE)
    return None


def _get_umask() -> int:
    """Return the umask, which can be read only by replacing it."""
    with _UMASK_LOCK:
        os.umask(umask := os.umask(0o077))
    return umask
