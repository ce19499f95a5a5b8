"""The planning of a batch. Every job is validated before any file is written."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from dpe_cli.batch.collisions import (
    OVERWRITE_REMEDY,
    FileId,
    PathRegistry,
    get_file_id,
    validate_path_available,
)
from dpe_cli.batch.discovery import InputEntry
from dpe_cli.batch.existing_outputs import OutputState, classify_output, is_empty_file
from dpe_cli.batch.jobs import STANDARD_STREAM, BatchConfig, Job
from dpe_cli.batch.naming import OutputNaming
from dpe_cli.batch.sidecar_files import SidecarFiles
from dpe_cli.errors import DpeError, Message, Parameter, format_with_flags
from dpe_cli.io.formats import (
    FORMATS_BY_SUFFIX,
    SIGNATURE_BYTE_COUNT,
    TABLE_SUFFIXES,
    detect_format,
    get_output_format,
)
from dpe_cli.io.output_marker import has_output_marker
from dpe_cli.plugin.registry import TASK_GROUP, AnyTask, find_entry_points

_EXISTING_OUTPUT_REMEDY = Message(OVERWRITE_REMEDY, ", ", Parameter("resume", True), " skips it")


@dataclass(frozen=True)
class BatchPlan:
    """The result of `plan_batch`.

    Attributes:
        jobs: One job for each input, including those that are skipped or rejected.
        earlier_outputs: The images that are ignored as the outputs of an earlier run.
        unmarked_outputs: Those of `earlier_outputs` that have the name or the directory of an
            output, but no output marker, and are not empty.
        registry: The files of the batch, for the validation of further outputs.
    """

    jobs: Sequence[Job]
    earlier_outputs: Sequence[Path]
    unmarked_outputs: Sequence[Path]
    registry: PathRegistry


def plan_batch(
    config: BatchConfig, entries: Sequence[InputEntry], naming: OutputNaming, sidecars: SidecarFiles
) -> BatchPlan:
    """Create the job of each entry that is neither a sidecar file nor an earlier output.

    A job that fails validation gets an `error_message`, and does not affect the other jobs.
    """
    matched_files = [path for entry in entries for path in sidecars.find_files(entry)]
    jobs = {
        entry: replace(
            naming.create_job(entry), options=sidecars.options, reference=sidecars.reference
        )
        for entry in _exclude_sidecar_files(entries, sidecars, matched_files)
    }
    earlier_outputs = _find_earlier_outputs(jobs, naming)
    jobs = {entry: job for entry, job in jobs.items() if entry.path not in earlier_outputs}
    file_jobs = [job for entry, job in jobs.items() if not entry.error_message]
    read_paths = [*(job.input_path for job in file_jobs), *sidecars.shared_files, *matched_files]
    error_messages = {entry: entry.error_message or _find_format_error(entry) for entry in jobs}
    writing_jobs = [job for entry, job in jobs.items() if not error_messages[entry]]
    registry = PathRegistry(read_paths, earlier_outputs, writing_jobs)

    planned_jobs = []
    for entry, job in jobs.items():
        try:
            if error_message := error_messages[entry]:
                raise DpeError(error_message)
            valid_job = _validate_job(job, naming.task, config, registry)
            if valid_job.pending_paths:
                valid_job = sidecars.resolve_directories(valid_job, entry)
            planned_jobs.append(valid_job)
        except DpeError as error:
            planned_jobs.append(replace(job, error_message=format_with_flags(error.message)))
    unmarked_outputs = [
        path
        for path, is_marked in earlier_outputs.items()
        if not (is_marked or is_empty_file(path))
    ]
    return BatchPlan(planned_jobs, list(earlier_outputs), unmarked_outputs, registry)


def _find_format_error(entry: InputEntry) -> str | None:
    """Return why a file without an image suffix, such as camera raw, has no supported format.

    Such a file has no output, so it must not collide with an image of the same stem.
    """
    path = entry.path
    if path.suffix.lower() in FORMATS_BY_SUFFIX or path == STANDARD_STREAM:
        return None
    try:
        if os.path.isfile(path):  # A named pipe can be read only once.
            with suppress(OSError), path.open("rb") as file:
                detect_format(file.read(SIGNATURE_BYTE_COUNT))
    except DpeError as error:
        return error.message
    return None


def _validate_job(job: Job, task: AnyTask, config: BatchConfig, registry: PathRegistry) -> Job:
    """Check that each output of `job` may be written, and note those that already exist."""
    paths = [path for path in job.output_paths if path != STANDARD_STREAM]
    numeric_paths = [
        job.auxiliary_paths.get(output.name)
        for output in task.auxiliary_outputs
        if output.is_numeric
    ]
    paths_by_state = defaultdict(set)
    for path in paths:
        registry.validate_output(path, job)
        if not (path in numeric_paths and path.suffix.lower() in TABLE_SUFFIXES):
            get_output_format(path)
        registry.validate_replaceable(path)
        state = classify_output(path) if config.resume else None
        if state is OutputState.FOREIGN:
            raise DpeError(
                f"{path} exists, but is not an output of dpe; move it, or replace it with ",
                Parameter("overwrite", True),
            )
        validate_path_available(path, config.overwrite or config.resume, _EXISTING_OUTPUT_REMEDY)
        paths_by_state[state].add(path)
    return replace(
        job,
        existing_paths=frozenset(paths_by_state[OutputState.COMPLETE]),
        incomplete_paths=frozenset(paths_by_state[OutputState.INCOMPLETE]),
    )


def _exclude_sidecar_files(
    entries: Sequence[InputEntry], sidecars: SidecarFiles, matched_files: Sequence[Path]
) -> list[InputEntry]:
    """Remove the kernels, masks and references that the search of a directory found."""
    stem_suffixes = tuple(f"_{name}" for name in sidecars.directories)
    suffixed_files = [path for path in matched_files if path.stem.endswith(stem_suffixes)]
    sidecar_ids = set(map(get_file_id, [*sidecars.shared_files, *suffixed_files]))
    return [
        entry
        for entry in entries
        if entry.search_root is None
        or not (
            get_file_id(entry.path) in sidecar_ids
            or _was_found_inside(entry, sidecars.directories.values())
        )
    ]


def _find_earlier_outputs(jobs: Mapping[InputEntry, Job], naming: OutputNaming) -> dict[Path, bool]:
    """Return the inputs that are outputs of an earlier run, with whether each has the marker.

    The marker alone is not sufficient: one command's output directory may be the next one's input.
    """
    is_marked = cache(lambda path: os.path.isfile(path) and has_output_marker(path))
    paths_by_stem: dict[str, list[Path]] = defaultdict(list)
    producers: dict[FileId, InputEntry] = {}
    for entry, job in jobs.items():
        paths_by_stem[entry.path.stem].append(entry.path)
        producers |= dict.fromkeys(map(get_file_id, job.output_paths), entry)
    has_original = cache(lambda stem: not all(map(is_marked, paths_by_stem[stem])))
    auxiliary_names = [output.name for output in naming.task.auxiliary_outputs]
    stem_suffixes = [f"_{name}" for name in (*find_entry_points(TASK_GROUP), *auxiliary_names)]
    destinations = (naming.destination, *naming.auxiliary_destinations.values())
    output_directories = [Path(each) for each in destinations if each is not None]

    def is_earlier_output(entry: InputEntry) -> bool:
        path, stem = entry.path, entry.path.stem
        is_planned_output = producers.get(get_file_id(path), entry) != entry
        if entry.search_root is None:
            return is_planned_output and (is_marked(path) or is_empty_file(path))
        if _was_found_inside(entry, output_directories) or (
            is_planned_output and is_empty_file(path)
        ):
            return True
        has_derived_stem = any(
            stem.endswith(suffix) and stem.removesuffix(suffix) in paths_by_stem
            for suffix in stem_suffixes
        )
        if has_derived_stem:
            return is_planned_output or is_marked(path)
        return len(paths_by_stem[stem]) > 1 and is_marked(path) and has_original(stem)

    return {entry.path: is_marked(entry.path) for entry in jobs if is_earlier_output(entry)}


def _was_found_inside(entry: InputEntry, directories: Iterable[Path]) -> bool:
    """Return whether the search reached `entry` by descending into one of `directories`."""
    assert entry.search_root
    depth = len(entry.path.relative_to(entry.search_root).parts) - 1
    ancestor_ids = set(map(get_file_id, entry.path.parents[:depth]))
    return not ancestor_ids.isdisjoint(map(get_file_id, directories))
