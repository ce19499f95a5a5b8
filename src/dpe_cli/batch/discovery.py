"""The expansion of input files and directories into a list of image files."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dpe_cli.errors import Message, Parameter
from dpe_cli.io.formats import FORMATS_BY_SUFFIX

_IGNORED_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "#recycle",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}
"""The lowercase names of files and directories that operating systems and file servers create."""


@dataclass(frozen=True)
class InputEntry:
    """An image file, or a directory that yielded none.

    Attributes:
        path: The file or the directory.
        subdirectory: The relative directory of its outputs inside an output directory.
        search_root: The input directory in which it was found, or None if it was an argument.
        error_message: The reason for which the directory at `path` yielded no image.
    """

    path: Path
    subdirectory: Path = Path()
    search_root: Path | None = None
    error_message: str | None = None


@dataclass
class DiscoveredInputs:
    """The result of `discover_inputs`.

    Attributes:
        entries: The inputs, in the order of the arguments, and by name within a directory.
        ignored_suffix_counts: The number of files of each suffix that is not an image format's.
    """

    entries: list[InputEntry] = field(default_factory=list)
    ignored_suffix_counts: Counter[str] = field(default_factory=Counter)


def discover_inputs(paths: Sequence[Path], recursive: bool) -> DiscoveredInputs:
    """List the files in `paths` and the images in its directories, each of them once."""
    inputs = DiscoveredInputs()
    directory_count = len({os.path.realpath(path) for path in paths if os.path.isdir(path)})
    for path in paths:
        if not os.path.isdir(path):
            inputs.entries.append(InputEntry(path))
            continue
        previous_count = len(inputs.entries)
        subdirectory = Path(Path(os.path.abspath(path)).name if directory_count > 1 else "")
        _scan_directory(path, subdirectory, path, recursive, inputs)
        if len(inputs.entries) == previous_count:
            remedy = Message("pass ", Parameter("recursive", True), " to search its subdirectories")
            message = Message(
                "the directory contains no images; ", "check the path" if recursive else remedy
            )
            inputs.entries.append(InputEntry(path, error_message=message))

    unique_entries: dict[tuple[str, str], InputEntry] = {}
    for entry in inputs.entries:
        unique_entries.setdefault((os.path.realpath(entry.path.parent), entry.path.name), entry)
    return DiscoveredInputs(list(unique_entries.values()), inputs.ignored_suffix_counts)


def _scan_directory(
    directory: Path,
    subdirectory: Path,
    search_root: Path,
    recursive: bool,
    inputs: DiscoveredInputs,
) -> None:
    """Add the images in `directory` to `inputs`. A broken link is added, so that it is reported."""
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        message = f"cannot be listed ({error.strerror}); check its permissions"
        inputs.entries.append(InputEntry(directory, error_message=message))
        return
    for name in names:
        if name.startswith(".") or name.lower() in _IGNORED_NAMES:
            continue
        path = directory / name
        suffix = path.suffix.lower()
        if os.path.isdir(path):
            # A symbolic link may form a cycle, or point outside the tree.
            if recursive and not os.path.islink(path):
                _scan_directory(path, subdirectory / name, search_root, recursive, inputs)
        elif suffix in FORMATS_BY_SUFFIX and (os.path.isfile(path) or not os.path.exists(path)):
            inputs.entries.append(InputEntry(path, subdirectory, search_root))
        else:
            inputs.ignored_suffix_counts[suffix] += 1
