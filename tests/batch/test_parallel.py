"""Batches in a process pool and on a Dask cluster."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from dask.system import CPU_COUNT
from distributed import Client
from PIL import Image

from dpe_cli import DpeError
from dpe_cli.batch import executors
from dpe_cli.batch.cluster import WORKER_FLAGS, run_on_cluster
from dpe_cli.batch.jobs import BatchConfig, Job
from dpe_cli.plugin.registry import load_task
from tests.helpers import read_directory_tree

NAMES = [f"{index:02}.png" for index in range(16)]
COMMAND = ["deblur", "in", "-k", "k.npy"]


@pytest.fixture
def inputs(write_images):
    write_images(*(f"in/{name}" for name in NAMES), side=96)
    np.save("k.npy", np.outer([1, 6, 1], [1, 6, 1]))


@pytest.fixture
def expected_outputs(run_dpe, inputs):
    """The outputs of a run in one process, by name."""
    assert run_dpe(*COMMAND, "-o", "expected")[0] == 0
    return {name: np.asarray(Image.open(f"expected/{name}"), int) for name in NAMES}


def assert_outputs_match(expected_outputs):
    """A different thread count rounds differently, which may change a value by one level."""
    assert sorted(read_directory_tree("out")) == NAMES
    for name, expected in expected_outputs.items():
        assert np.abs(Image.open(f"out/{name}") - expected).max() <= 1


def list_outputs():
    return list(Path("out").glob("*.png"))


def find_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def test_process_pool_matches_one_process_and_reports_every_stage(run_dpe, expected_outputs):
    Path("in/bad.png").write_text("not an image")
    options = ["-o", "out", "--jobs", 2, "--json", "--trace", "t.jsonl"]
    exit_code, stdout, _ = run_dpe(*COMMAND, *options)
    assert exit_code == 1
    assert_outputs_match(expected_outputs)
    stage_count = sum(json.loads(line).get("stages", 0) for line in stdout.splitlines())
    assert len(Path("t.jsonl").read_text().splitlines()) == stage_count >= 4 * len(NAMES)


def test_crashed_process_fails_exactly_one_job(
    run_dpe, expected_outputs, spawn_process, wait_until
):
    # While jobs are queued, a worker is idle only between its report and its next job. Suspending
    # it first makes the parent assign that job, so the worker has one when it is killed.
    process = spawn_process(*COMMAND, "-o", "out", "--jobs", 2, "-q", "--json", text=True)
    wait_until(list_outputs)
    crashing_worker = find_workers(process)[0]
    crashing_worker.suspend()
    output_count = len(list_outputs())
    wait_until(lambda: len(list_outputs()) >= output_count + 3)
    crashing_worker.kill()
    stdout, stderr = process.communicate()
    (message,) = stderr.splitlines()
    assert process.returncode == 1
    assert "process crashed" in message
    assert "--jobs" in message
    statuses = sorted(json.loads(line)["status"] for line in stdout.splitlines())
    assert statuses == ["failed", *["restored"] * (len(NAMES) - 1)]
    assert run_dpe(*COMMAND, "-o", "out", "--resume")[0] == 0
    assert_outputs_match(expected_outputs)


def test_workers_exit_with_a_killed_parent(inputs, spawn_process, wait_until):
    process = spawn_process(*COMMAND, "-o", "out", "--jobs", 2, "-q")
    wait_until(list_outputs)
    assert len(find_workers(process)) == 2
    process.kill()
    process.communicate(timeout=60)  # The workers inherit these pipes, so this waits for them.
    assert len(read_directory_tree("out")) < len(NAMES)


def test_worker_accepts_a_pipe_that_is_not_a_connection(write_images, monkeypatch):
    """On Windows a pipe is a `PipeConnection`, and a child does not inherit SIG_IGN."""
    write_images("a.png")
    received_jobs = iter([Job(Path("a.png"), Path("b.png"), load_task("sr").options_type())])
    events, handlers = [], {}

    def receive_job():
        if job := next(received_jobs, None):
            return job
        raise EOFError

    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    for name in ("_exit_with_parent", "configure_allocator"):
        monkeypatch.setattr(executors, name, lambda: None)
    pipe = SimpleNamespace(recv=receive_job, send=events.append)
    executors._serve_jobs(pipe, BatchConfig("sr"), 0, 1)
    assert (events[-1].status, handlers) == ("restored", {signal.SIGINT: signal.SIG_IGN})


@pytest.fixture
def cluster(spawn_process, wait_until, tmp_path):
    """Start a loopback scheduler, and return its address and a function that starts a worker."""
    (dask_directory := tmp_path / "dask").mkdir()
    scheduler_file = dask_directory / "scheduler.json"
    processes = []

    def spawn_dask(*arguments, environment=os.environ | {"OMP_NUM_THREADS": "1"}):
        process = spawn_process(
            *arguments,
            *("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--scheduler-file", scheduler_file),
            module="dask",
            cwd=dask_directory,
            stderr=None,
            env=environment,
        )
        processes.append(process)
        return process

    spawn_dask("scheduler", "--port", 0)
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().strip().endswith("}"))
    address = json.loads(scheduler_file.read_text())["address"]
    yield address, partial(spawn_dask, "worker", "--local-directory", dask_directory)
    for process in processes:  # A nanny's process group includes its worker.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_documented_worker_has_all_cores_and_retries_a_published_job(
    run_dpe, write_images, cluster
):
    def exit_after_next_link():
        create_link = os.link
        os.link = lambda *paths: create_link(*paths) or os._exit(1)

    write_images("a.png")
    address, spawn_worker = cluster
    assert WORKER_FLAGS in (Path(__file__).parents[2] / "docs" / "batches.md").read_text()
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    spawn_worker(*WORKER_FLAGS.split(), environment=environment)
    with Client(address) as client:
        client.wait_for_workers(1, timeout=180)
        (first_pid,) = client.run(os.getpid).values()
        client.run(exit_after_next_link)
        exit_code, stdout, _ = run_dpe("sr", "a.png", "--scheduler", address, "--json")
        assert (exit_code, json.loads(stdout)["status"]) == (0, "restored")
        assert first_pid not in client.run(os.getpid).values()
        thread_count = client.submit(lambda: sys.modules["torch"].get_num_threads()).result()
        (worker_info,) = client.scheduler_info()["workers"].values()
    assert thread_count == min(CPU_COUNT, psutil.cpu_count(logical=False))
    assert not worker_info["memory_limit"]
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "a_sr.png", "dask"]


def test_cluster_completes_all_jobs_after_a_worker_is_killed(
    expected_outputs, spawn_process, wait_until, cluster
):
    address, spawn_worker = cluster
    workers = {name: spawn_worker("--name", name, "--no-nanny", "--nthreads", 1) for name in "ab"}

    with Client(address) as client:
        client.wait_for_workers(2, timeout=180)
        options = ["-o", "out", "--scheduler", address, "--json", "-q"]
        process = spawn_process(*COMMAND, *options, text=True)
        wait_until(list_outputs)
        worker_info = client.scheduler_info()["workers"]
        busy_addresses = wait_until(
            lambda: [each for each, keys in client.processing().items() if keys]
        )
        workers[worker_info[busy_addresses[0]]["name"]].send_signal(signal.SIGKILL)
        assert len(list_outputs()) < len(NAMES)
        stdout, stderr = process.communicate(timeout=300)
        assert len(client.nthreads()) == 1

    assert (process.returncode, stderr) == (0, "")
    summaries = sorted(map(json.loads, stdout.splitlines()), key=lambda each: each["file"])
    assert [(each["output"], each["status"]) for each in summaries] == [
        (f"out/{name}", "restored") for name in NAMES
    ]
    assert_outputs_match(expected_outputs)


def test_absolute_paths_leave_formulas_and_choices_unchanged(run_dpe):
    for name in ("k.npy", "periodic"):
        Path(name).touch()
    options = load_task("deblur").options_type(kernel="k.npy", boundary="periodic")
    job = Job(Path("a.png"), Path("b.png"), options, reference="c.png").with_absolute_paths()
    assert job.options == replace(options, kernel=os.path.abspath("k.npy"))
    assert job.reference == os.path.abspath("c.png")
    formula_job = replace(job, options=replace(options, kernel="disk:2"))
    assert formula_job.with_absolute_paths().options.kernel == "disk:2"


def test_unresponsive_scheduler_raises_dpe_error():
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unresponsive_socket.getsockname())
        with pytest.raises(DpeError, match=f"no scheduler responds at {address}"):
            run_on_cluster(BatchConfig("sr"), [], pytest.fail, address, pytest.fail, timeout=0.2)


def test_scheduler_without_dask_names_the_extra(run_dpe, write_images, monkeypatch):
    write_images("a.png")
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "dpe_cli.batch.cluster")
    exit_code, _, (message,) = run_dpe("sr", "a.png", "--scheduler", "unused")
    assert exit_code == 1
    assert "--scheduler" in message
    assert "[cluster]" in message
