"""The execution of jobs on a Dask cluster. Importing this module requires the optional Dask."""

__lazy_modules__ = ["torch"]

import logging
import os
import secrets
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import distributed
import psutil  # type: ignore[import-untyped]  # It is a dependency of Dask.
import torch
from dask.system import CPU_COUNT
from distributed.comm.addressing import get_address_host

from dpe_cli.batch.jobs import BatchCallback, BatchConfig, Job, JobReport
from dpe_cli.batch.publication import AttemptLog
from dpe_cli.batch.worker import run_job
from dpe_cli.errors import DpeError, Parameter, format_exception
from dpe_cli.runtime import configure_allocator

CONNECT_TIMEOUT_SECONDS = 10

WORKER_FLAGS = "--nthreads 1 --memory-limit 0"
"""One job at a time. Dask's default memory limit is the machine's × `nthreads` / cores."""


def run_on_cluster(
    config: BatchConfig,
    jobs: Sequence[Job],
    on_event: BatchCallback,
    address: str,
    print_status: Callable[[str], object],
    timeout: float = CONNECT_TIMEOUT_SECONDS,
) -> None:
    """Run `jobs` on Dask workers that have the same files under the same absolute paths.

    The scheduler reassigns the jobs of a lost worker. A job's stage records are delivered when the
    job ends.

    Args:
        config: The shared settings.
        jobs: The runnable jobs.
        on_event: Receives the stage records and the report of each job.
        address: The scheduler's address.
        print_status: Receives a notice if the cluster has no worker yet.
        timeout: The time limit for the connection, in seconds.

    Raises:
        DpeError: The scheduler does not respond.
    """
    for name in ("distributed", "distributed.client"):  # Dask sets the second's level explicitly.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise DpeError(
            f"no scheduler responds at {address}; pass the address that `dask scheduler` prints"
        ) from error

    if weights := config.settings.weights:
        config = replace(config, settings=replace(config.settings, weights=weights.absolute()))
    expected_version, run_key = version("dpe-cli"), f"dpe-{secrets.token_hex(16)}"
    with client:
        if not client.nthreads():
            command = f"dask worker {address} {WORKER_FLAGS}"
            print_status(f"waiting for a worker; start one with `{command}`")
        jobs_by_future = {
            client.submit(
                _run_worker_job,
                expected_version,
                run_key,
                config,
                job.with_absolute_paths(),
                pure=False,
            ): job
            for job in jobs
        }
        for future in distributed.as_completed(jobs_by_future, client.loop, raise_errors=False):
            job, report = jobs_by_future.pop(future), _fetch_report(future)
            for record in report.result.solver_result.records if report.result else ():
                on_event(job, record)
            on_event(job, report)
        if client.status == "running":
            with suppress(OSError):
                client.set_metadata(run_key, {})  # Dask cannot delete metadata.


def _fetch_report(future: "distributed.Future[JobReport]") -> JobReport:
    try:
        report: JobReport = future.result()
    except distributed.KilledWorker:
        report = JobReport.from_error(
            f"every worker that ran it crashed; start the workers with `{WORKER_FLAGS}`, "
            "or give them more memory"
        )
    except Exception as error:  # Dask re-raises any error of the client or the worker.
        report = JobReport.from_error(
            f"the cluster failed ({format_exception(error)}); check it, then use ",
            Parameter("resume", True),
        )
    # Dask would recompute a result that is still referenced if its worker crashed.
    future.release()
    return report


class SchedulerAttemptLog(AttemptLog):
    """One attempt's view of the digests in the scheduler's metadata, under the key of its run."""

    def __init__(self, client: distributed.Client, run_key: str) -> None:
        self._client, self._run_key, self._attempt_key = client, run_key, secrets.token_hex(8)

    def record_digest(self, path: Path, digest: str) -> None:
        self._client.set_metadata([self._run_key, ascii(str(path)), self._attempt_key], digest)

    def get_other_digests(self, path: Path) -> Collection[str]:
        digests = self._client.get_metadata([self._run_key, ascii(str(path))], {})
        return [digest for key, digest in digests.items() if key != self._attempt_key]


def _run_worker_job(
    expected_version: str, run_key: str, config: BatchConfig, job: Job
) -> JobReport:
    """Run `job` on a Dask worker, after checking its dpe version and its access to the input."""
    if (worker_version := version("dpe-cli")) != expected_version:
        return JobReport.from_error(
            f"a worker has dpe {worker_version}; install {expected_version} on all workers"
        )
    if not job.input_path.parent.is_dir():
        return JobReport.from_error(
            f"a worker cannot access {job.input_path.parent}; mount it at that path"
        )
    client = distributed.get_client()
    _configure_worker(distributed.get_worker(), client)
    return run_job(config, job, attempt_log=SchedulerAttemptLog(client, run_key))


def _configure_worker(worker: distributed.Worker, client: distributed.Client) -> None:
    """Override the environment in which Dask's nanny starts a worker, which suits small tasks."""
    # A worker with a memory limit would count the allocator's free blocks, and pause.
    if not worker.memory_manager.memory_limit:
        configure_allocator()
    if worker.nanny and os.environ.get("OMP_NUM_THREADS") == "1":
        host, job_counts = get_address_host(worker.address), client.nthreads()
        host_job_count = sum(
            count for address, count in job_counts.items() if get_address_host(address) == host
        )
        # `CPU_COUNT` respects the process's affinity and its cgroup, but includes SMT siblings.
        thread_count = min(
            CPU_COUNT // worker.state.nthreads,
            (psutil.cpu_count(logical=False) or CPU_COUNT) // max(host_job_count, 1),
        )
        torch.set_num_threads(max(thread_count, 1))
