import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dpe_cli.errors import DpeError
from dpe_cli.io.atomic import create_atomically, remove_temporary_files, write_atomically


def test_replacing_a_file_preserves_its_permissions(tmp_path):
    path = tmp_path / "a"
    path.touch(0o600)
    write_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_links_are_followed_and_missing_directories_created(tmp_path):
    link, target = tmp_path / "link", tmp_path / "missing" / "target"
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"


def test_directory_is_not_replaced(tmp_path):
    with pytest.raises(DpeError, match="not a regular file"):
        write_atomically(tmp_path, b"new")


def test_failed_write_leaves_only_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(DpeError, match="No space"):
        write_atomically(tmp_path / "a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_only_temporary_files_of_the_given_paths_are_removed(tmp_path, monkeypatch):
    temporary_paths = []
    monkeypatch.setattr(os, "fsync", lambda _: temporary_paths.extend(tmp_path.glob(".*")))
    for name in ("a", "b"):
        write_atomically(tmp_path / name, b"new")
    for path in temporary_paths:
        path.touch()
    remove_temporary_files([tmp_path / "a"])
    assert set(tmp_path.iterdir()) == {tmp_path / "a", tmp_path / "b", temporary_paths[1]}


@pytest.fixture(params=[None, errno.EPERM, errno.ENOTSUP, errno.EINVAL])
def _simulate_file_system(request, monkeypatch):
    """Use hard links, or fail them as FAT does on Linux, macOS and Windows."""

    def reject_link(*_paths):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(os, "link", reject_link)


@pytest.mark.usefixtures("_simulate_file_system")
def test_exactly_one_concurrent_creation_succeeds(tmp_path, monkeypatch):
    contents = [bytes([index]) * 1000 for index in range(8)]
    barrier = threading.Barrier(len(contents), timeout=60)
    monkeypatch.setattr(os, "fsync", lambda _: barrier.wait())
    with ThreadPoolExecutor(len(contents)) as pool:
        results = list(pool.map(lambda each: create_atomically(tmp_path / "a", each), contents))
    assert sum(results) == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [contents[results.index(True)]]


@pytest.mark.usefixtures("_simulate_file_system")
@pytest.mark.parametrize("write_file", [create_atomically, write_atomically])
def test_write_survives_the_cleanup_of_another_run(tmp_path, monkeypatch, write_file):
    cleanups = iter([[tmp_path / "a"], []])
    monkeypatch.setattr(os, "fsync", lambda _: remove_temporary_files(next(cleanups)))
    write_file(tmp_path / "a", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"new")]


def test_retransmitted_link_request_is_a_success(tmp_path, monkeypatch):
    create_link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: [create_link(*paths) for _ in range(2)])
    assert create_atomically(tmp_path / "a", b"new")
