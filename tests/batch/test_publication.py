"""Concurrent runs, retries, resumed runs, name clashes and permissions of outputs."""

import json
import os
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpe_cli.batch import worker
from dpe_cli.batch.jobs import BatchConfig, Job
from dpe_cli.batch.publication import AttemptLog, Publisher
from dpe_cli.errors import DpeError
from support.files import write_image
from tests.helpers import read_directory_tree

COMMAND = ["deblur", "a.png", "-k", "disk:1", "--method", "classic", "-q"]
ALL_OUTPUTS = ["-o", "b.png", "--save-kernel", "k.npy", "--plot", "p.svg", "--trace", "t.jsonl"]
OUTPUT_NAMES = ALL_OUTPUTS[1::2]


@pytest.fixture(autouse=True)
def _write_input(write_images):
    write_images("a.png")


@pytest.fixture
def create_after_planning(monkeypatch):
    """Make a file appear when the input is read, as if another run had written it."""

    def schedule_creation(path, content):
        read_content = worker.read_image_content

        def create_and_read(input_path):
            Path(path).write_bytes(content)
            return read_content(input_path)

        monkeypatch.setattr(worker, "read_image_content", create_and_read)

    return schedule_creation


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_identical_file_of_another_run_is_neither_replaced_nor_claimed(
    run_dpe, create_after_planning, name
):
    assert run_dpe(*COMMAND, *ALL_OUTPUTS)[0] == 0
    content = Path(name).read_bytes()
    for each in OUTPUT_NAMES:
        Path(each).unlink()
    create_after_planning(name, content)
    exit_code, _, (message,) = run_dpe(*COMMAND, *ALL_OUTPUTS)
    assert (exit_code, Path(name).read_bytes()) == (1, content)
    assert f"{name} was created after the batch started; --overwrite" in message
    assert not list(Path().glob(".dpe-*"))


@pytest.mark.parametrize(
    ("content_path", "expected_status"),
    [("other.png", "skipped"), ("a.png", "failed"), (os.devnull, "failed")],
)
def test_resumed_run_skips_only_a_concurrent_output(
    run_dpe, create_after_planning, content_path, expected_status
):
    write_image("other.png", np.zeros((4, 4), np.uint8))
    content = Path(content_path).read_bytes()
    create_after_planning("a_deblur.png", content)
    status = json.loads(run_dpe(*COMMAND, "--resume", "--json")[1])["status"]
    assert (status, Path("a_deblur.png").read_bytes()) == (expected_status, content)


class MemoryAttemptLog(AttemptLog):
    def __init__(self, digests):
        self.digests = digests

    def record_digest(self, path, digest):
        self.digests[self, path] = digest

    def get_other_digests(self, path):
        return [
            digest
            for (attempt, logged_path), digest in self.digests.items()
            if attempt is not self and logged_path == path
        ]


@pytest.mark.parametrize("resume", [False, True])
def test_retry_accepts_only_the_file_of_an_earlier_attempt(resume):
    path, digests = Path("k.svg"), {}
    job, config = Job(Path("a.png"), path), BatchConfig("sr", resume=resume)
    first_attempt = Publisher(config, job, (), MemoryAttemptLog(digests))
    retry = replace(first_attempt, attempt_log=MemoryAttemptLog(digests))
    assert first_attempt.publish_file(path, b"first")
    assert retry.publish_file(path, b"rounded differently")
    assert path.read_bytes() == b"first"

    path.write_bytes(b"another run")
    with pytest.raises(DpeError, match="created after"):
        retry.publish_file(path, b"another run")

    path.write_bytes(b"")  # The first attempt was killed after reserving the path.
    assert retry.publish_file(path, b"second")
    assert path.read_bytes() == b"second"


@pytest.mark.parametrize("kept_fraction", [0, 0.8])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("is_search", [False, True])
def test_resume_rewrites_an_empty_or_truncated_output(run_dpe, kept_fraction, suffix, is_search):
    output_path = Path(f"a_sr.{suffix}")
    run_dpe("sr", "a.png", "--format", suffix)
    content = output_path.read_bytes()
    output_path.write_bytes(content[: int(kept_fraction * len(content))])
    inputs = ["."] if is_search else ["a.png", output_path]
    assert run_dpe("sr", *inputs, "--format", suffix, "--resume", "-q") == (0, "", [])
    assert output_path.read_bytes() == content


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("-o", "b.png"),
        ("--save-kernel", "k.png"),
        ("--save-kernel", "k.npy"),
        ("--save-kernel", "k.csv"),
    ],
)
@pytest.mark.parametrize("is_image", [False, True])
def test_resume_fails_on_a_foreign_file_and_keeps_it(run_dpe, flag, name, is_image):
    Path(name).write_bytes(Path("a.png").read_bytes() if is_image else b"my notes")
    tree_before = read_directory_tree()
    exit_code, _, (message,) = run_dpe(*COMMAND, flag, name, "--resume")
    assert (exit_code, read_directory_tree()) == (1, tree_before)
    assert f"{name} exists, but is not an output of dpe" in message


@pytest.mark.parametrize("name", ["k.png", "k.tif", "k.npy", "k.txt", "k.csv"])
def test_resume_accepts_a_saved_kernel(run_dpe, name):
    command = [*COMMAND, "--save-kernel", name, "--resume", "--json"]
    assert [json.loads(run_dpe(*command)[1])["status"] for _ in range(2)] == ["restored", "skipped"]


SPELLINGS = [("x.png", "X.png"), ("é.png", unicodedata.normalize("NFD", "é.png"))]


@pytest.fixture(params=SPELLINGS)
def clashing_inputs(request, write_images):
    """Two inputs in different directories, whose names differ only in case or Unicode form."""
    paths = [f"in{index}/{name}" for index, name in enumerate(request.param)]
    write_images(*paths)
    return paths


def test_names_clash_only_if_the_file_system_says_so(run_dpe, clashing_inputs):
    first_name, second_name = (Path(path).name for path in clashing_inputs)
    is_same_name = Path("in0", second_name).exists()
    exit_code, _, _ = run_dpe("sr", *clashing_inputs, "-o", "out/sub")
    expected_names = [] if is_same_name else sorted([first_name, second_name])
    assert (exit_code, sorted(read_directory_tree("out/sub"))) == (is_same_name, expected_names)
    assert not list(Path().glob(".dpe-*"))


def test_names_clash_on_an_insensitive_file_system(run_dpe, clashing_inputs, monkeypatch):
    def exists_in_any_spelling(path):
        def fold_name(name):
            return unicodedata.normalize("NFC", name).casefold()

        return fold_name(Path(path).name) in map(fold_name, os.listdir(Path(path).parent))

    monkeypatch.setattr(os.path, "exists", exists_in_any_spelling)
    exit_code, _, messages = run_dpe("sr", *clashing_inputs, "-o", "out", "--overwrite", "-q")
    assert (exit_code, read_directory_tree("out"), len(messages)) == (1, {}, 2)
    assert all("would both be written" in line for line in messages)


def test_files_differ_on_a_drive_without_inode_numbers(run_dpe, monkeypatch):
    def stat_without_inode(*arguments, **keywords):
        mode, _, *other_fields = read_status(*arguments, **keywords)
        return os.stat_result((mode, 0, *other_fields))

    read_status = os.stat
    Path("a_deblur.png").touch()
    monkeypatch.setattr(os, "stat", stat_without_inode)
    assert run_dpe(*COMMAND, "--overwrite")[0] == 0
    assert Image.open("a_deblur.png").size == (24, 24)


@pytest.mark.parametrize("reads_stdin", [False, True])
def test_all_outputs_of_a_private_input_are_private(run_dpe, monkeypatch, reads_stdin):
    Path("a.png").chmod(0o600)
    with Path("a.png").open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert (
            run_dpe("deblur", "-" if reads_stdin else "a.png", *COMMAND[2:], *ALL_OUTPUTS)[0] == 0
        )
    assert [Path(name).stat().st_mode & 0o777 for name in OUTPUT_NAMES] == [0o600] * 4
