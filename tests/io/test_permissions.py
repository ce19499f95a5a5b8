import errno
import os
import struct
import sys

import pytest

from dpe_cli.io.atomic import create_atomically, write_atomically
from dpe_cli.io.permissions import Permissions, read_permissions

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


@pytest.fixture(autouse=True)
def _set_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def other_group_id():
    group_ids = set(os.getgroups() if os.geteuid() else [1, 2]) - {os.getegid()}
    return min(group_ids) if group_ids else pytest.skip("requires a second group")


def get_mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("umask", [0, 0o022, 0o027, 0o077])
def test_each_class_reads_only_if_the_source_and_the_umask_allow_it(tmp_path, umask):
    os.umask(umask)
    for source_mode in (0o400, 0o444, 0o600, 0o604, 0o620, 0o640, 0o666, 0o750):
        path = tmp_path / oct(source_mode)
        create_atomically(path, b"", [Permissions(source_mode, tmp_path.stat().st_gid)])
        readable_classes = 0o600 | (0o060 if source_mode & 0o040 else 0)
        readable_classes |= 0o006 if source_mode & 0o004 else 0
        assert get_mode(path) == readable_classes & ~umask


def test_temporary_file_is_private_from_its_creation(tmp_path, monkeypatch):
    modes, open_file = [], os.open

    def open_and_record(*arguments):
        descriptor = open_file(*arguments)
        modes.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", open_and_record)
    create_atomically(tmp_path / "a", b"secret", [Permissions(0o640, os.getegid())])
    assert modes == [0o600]


def test_replaced_file_is_restricted_by_the_source(tmp_path):
    (path := tmp_path / "a").touch(0o644)
    write_atomically(path, b"secret", [Permissions(0o600, os.getegid())])
    assert get_mode(path) == 0o600


def test_group_is_copied_from_a_restricted_source(tmp_path, other_group_id):
    create_atomically(path := tmp_path / "a", b"", [Permissions(0o640, other_group_id)])
    assert (get_mode(path), path.stat().st_gid) == (0o640, other_group_id)


@pytest.mark.parametrize("source_mode", [0o640, 0o604])
def test_file_is_private_if_the_group_cannot_be_copied(tmp_path, monkeypatch, source_mode):
    def reject_chown(*_arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chown", reject_chown)
    create_atomically(path := tmp_path / "a", b"", [Permissions(source_mode, os.getegid() + 1)])
    assert get_mode(path) == 0o600


def test_sources_of_different_groups_give_a_private_file(tmp_path):
    create_atomically(path := tmp_path / "a", b"", [Permissions(0o640, 1), Permissions(0o640, 2)])
    assert get_mode(path) == 0o600


def test_pipes_and_missing_files_have_no_permissions(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o600)
    assert not read_permissions(tmp_path / "pipe", tmp_path / "missing")


def set_reader_acl(path, attribute):
    """Let user 12345 read, but not the owning group, although the group bits then say so."""
    entries = [(0x01, 6, -1), (0x02, 4, 12345), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except OSError:
        pytest.skip("requires a file system with ACLs")


@pytest.mark.skipif(sys.platform != "linux", reason="requires POSIX ACLs")
@pytest.mark.parametrize("attribute", [ACCESS_ACL, DEFAULT_ACL])
def test_acl_is_that_of_the_source(tmp_path, attribute):
    (source := tmp_path / "source").touch(0o640)
    set_reader_acl(source if attribute == ACCESS_ACL else tmp_path, attribute)
    create_atomically(path := tmp_path / "a", b"", read_permissions(source))
    assert read_permissions(path) == read_permissions(source)
    assert (ACCESS_ACL in os.listxattr(path)) == (attribute == ACCESS_ACL)
