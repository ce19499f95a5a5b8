"""The execution of jobs in this process or in a process pool."""

__lazy_modules__ = ["multiprocessing", "multiprocessing.connection", "torch"]

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any, Protocol

import torch

from dpe_cli.batch.jobs import BatchCallback, BatchConfig, Event, Job, JobReport
from dpe_cli.batch.worker import import_pipeline, load_input, restore_image, run_job, write_outputs
from dpe_cli.errors import Parameter
from dpe_cli.runtime import configure_allocator

_MAX_WINDOWS_PROCESS_COUNT = 61
"""The most pipes that `wait` accepts on Windows before Python 3.13."""


class _Pipe(Protocol):
    """One end of a `multiprocessing.Pipe`, whose class differs between Windows and POSIX."""

    def send(self, value: Any, /) -> None: ...

    def recv(self) -> Any: ...


def run_locally(config: BatchConfig, jobs: Sequence[Job], on_event: BatchCallback) -> None:
    """Run `jobs` in this process, and report them in their order.

    While the main thread restores one image, two threads load the next and write the previous one.
    """
    if len(jobs) == 1:
        on_event(jobs[0], run_job(config, jobs[0], partial(on_event, jobs[0])))
        return
    writes: deque[tuple[Job, Future[JobReport]]] = deque()

    def report_write(block: bool) -> None:
        if writes and (block or writes[0][1].done()):
            # The entry is removed only after the wait, so that it survives Ctrl-C.
            report = writes[0][1].result()
            on_event(writes.popleft()[0], report)

    def forward_event(job: Job, event: Event) -> None:
        report_write(block=False)
        on_event(job, event)

    with ThreadPoolExecutor(2, "dpe-io") as pool:
        loads = deque(pool.submit(load_input, job, config) for job in jobs[:1])
        try:
            for next_index, job in enumerate(jobs, start=1):
                loaded = loads.popleft().result()
                if next_index < len(jobs):
                    loads.append(pool.submit(load_input, jobs[next_index], config))
                restored = restore_image(loaded, partial(forward_event, job))
                report_write(block=True)
                writes.append((job, pool.submit(write_outputs, restored)))
                del loaded, restored
        finally:
            # An image that is already restored is written and reported, even after Ctrl-C.
            report_write(block=True)


def run_in_processes(
    config: BatchConfig, jobs: Sequence[Job], on_event: BatchCallback, process_count: int
) -> None:
    """Run `jobs` in a process pool. A process that crashes fails its own job, and is replaced."""
    queue, process_count = deque(jobs), min(process_count, len(jobs))
    if sys.platform == "win32" and sys.version_info < (3, 13):
        process_count = min(process_count, _MAX_WINDOWS_PROCESS_COUNT)
    workers: list[_WorkerProcess] = []
    try:
        for index in range(process_count):
            workers.append(_WorkerProcess(config, index, process_count))
        while True:
            for index, worker in enumerate(workers):
                if queue and not worker.job:
                    if not worker.process.is_alive():
                        workers[index] = _WorkerProcess(config, index, process_count)
                    workers[index].submit_job(queue.popleft())
            busy_workers = [worker for worker in workers if worker.job]
            if not busy_workers:
                return
            ready_connections = wait([worker.connection for worker in busy_workers])
            for worker in busy_workers:
                if worker.connection in ready_connections:
                    on_event(*worker.receive_event())
    finally:
        for worker in workers:
            worker.kill_process()


class _WorkerProcess:
    """The parent's handle of one pool process. `job` is None while the process is idle."""

    def __init__(self, config: BatchConfig, index: int, process_count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.job: Job | None = None
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(
            target=_serve_jobs, args=(child_connection, config, index, process_count)
        )
        # Ctrl-C signals the whole process group. On POSIX the child inherits SIG_IGN, so that only
        # the parent handles it.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, previous_handler)
        child_connection.close()

    def submit_job(self, job: Job) -> None:
        self.job = job
        with suppress(OSError):  # `receive_event` reports a process that has exited.
            self.connection.send(job)

    def receive_event(self) -> tuple[Job, Event]:
        """Return the current job and its next event, which is a failure if the process exited."""
        job = self.job
        assert job
        try:
            event: Event = self.connection.recv()
        except (EOFError, OSError):
            self.kill_process()
            event = JobReport.from_error(
                "its worker process crashed, probably out of memory; use fewer ",
                Parameter("jobs"),
                ", with ",
                Parameter("resume", True),
            )
        if isinstance(event, JobReport):
            self.job = None
        return job, event

    def kill_process(self) -> None:
        self.process.kill()
        self.process.join()


def _serve_jobs(connection: _Pipe, config: BatchConfig, index: int, process_count: int) -> None:
    """Run the jobs from `connection` on this process's fraction of the cores, and on one GPU."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A process on Windows does not inherit this.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_allocator()
    import_pipeline()
    torch.set_num_threads(max(torch.get_num_threads() // process_count, 1))
    if config.settings.device in ("auto", "cuda") and (gpu_count := torch.cuda.device_count()) > 1:
        with suppress(RuntimeError):  # The first job reports an unusable GPU.
            torch.cuda.set_device(index % gpu_count)
    with suppress(EOFError, OSError):
        while True:
            connection.send(run_job(config, connection.recv(), connection.send))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
