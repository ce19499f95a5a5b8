"""The files that options refer to: a kernel for all inputs, or a directory of masks by stem."""

import os
from dataclasses import replace
from pathlib import Path

from dpe_cli.batch.discovery import InputEntry
from dpe_cli.batch.jobs import Job, get_text_options
from dpe_cli.errors import DpeError
from dpe_cli.io.formats import FORMATS_BY_SUFFIX
from dpe_cli.options import Options

_REFERENCE = "reference"
_SIDECAR_SUFFIXES = (*FORMATS_BY_SUFFIX, ".npy")


class SidecarFiles:
    """The paths among a task's options and the reference.

    In a sidecar directory, the file for the input STEM.ext is named STEM or STEM_OPTION.

    Attributes:
        options: The task's options, as the user gave them.
        reference: The path of the ground truth, as the user gave it.
        shared_files: The files that apply to every input.
        directories: The sidecar directories, by option name.
    """

    def __init__(self, options: Options, reference: str | None) -> None:
        self.options, self.reference = options, reference
        values = get_text_options(options) | ({_REFERENCE: reference} if reference else {})
        specs = options.get_specs()
        self.shared_files = [Path(value) for value in values.values() if os.path.isfile(value)]
        self.directories = {
            name: Path(value)
            for name, value in values.items()
            if (name == _REFERENCE or specs[name].is_sidecar) and os.path.isdir(value)
        }
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_files(self, entry: InputEntry) -> list[Path]:
        """Return the files that match `entry` in all sidecar directories."""
        return [path for name in self.directories for path in self._find_matches(name, entry)]

    def resolve_directories(self, job: Job, entry: InputEntry) -> Job:
        """Return `job` with each sidecar directory replaced by its file for `entry`.

        Raises:
            DpeError: A directory has no matching file, or several.
        """
        paths = {name: str(self._find_only_match(name, entry)) for name in self.directories}
        reference = paths.pop(_REFERENCE, job.reference)
        return replace(job, options=replace(job.options, **paths), reference=reference)

    def _find_only_match(self, name: str, entry: InputEntry) -> Path:
        matches = self._find_matches(name, entry)
        if not matches:
            directory = self._select_directory(name, entry)
            raise DpeError(f"{directory} has no {name} for it; add one named {entry.path.stem}.png")
        if len(matches) > 1:
            raise DpeError(f"both {matches[0]} and {matches[1]} match as its {name}; remove one")
        return matches[0]

    def _find_matches(self, name: str, entry: InputEntry) -> list[Path]:
        """Return the candidates for the option `name`. An input is never its own sidecar file."""
        input_path = os.path.realpath(entry.path)
        paths_by_stem = self._list_directory(self._select_directory(name, entry))
        for stem in (entry.path.stem, f"{entry.path.stem}_{name}"):
            candidates = paths_by_stem.get(stem, [])
            if matches := [path for path in candidates if os.path.realpath(path) != input_path]:
                return matches
        return []

    def _select_directory(self, name: str, entry: InputEntry) -> Path:
        """Return the subdirectory that mirrors that of `entry` if it exists, or else the root."""
        mirrored = self.directories[name] / entry.subdirectory
        return mirrored if os.path.isdir(mirrored) else self.directories[name]

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        """Return the images and .npy files in `directory` by stem. The listing is cached."""
        if directory not in self._listings:
            paths_by_stem = self._listings[directory] = {}
            for path in sorted(directory.glob("*")):
                if path.suffix.lower() in _SIDECAR_SUFFIXES:
                    paths_by_stem.setdefault(path.stem, []).append(path)
        return self._listings[directory]
