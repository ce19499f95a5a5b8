"""The classification of a file that is already at an output's path."""

# The marker and the last bytes classify nearly every file, without decoding it.
__lazy_modules__ = ["dpe_cli.io.images", "dpe_cli.io.tables"]

import os
from enum import Enum, auto
from pathlib import Path

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import FORMATS_BY_SUFFIX
from dpe_cli.io.images import read_image
from dpe_cli.io.output_marker import OUTPUT_MARKER, has_output_marker
from dpe_cli.io.tables import read_array, read_table

_FINAL_BYTES = (OUTPUT_MARKER, b"\xff\xd9", b"IEND\xaeB`\x82")
"""The ends of an output without a trailer: the marker, JPEG's EOI and PNG's IEND chunk."""


class OutputState(Enum):
    """What `--resume` finds at an output's path."""

    MISSING = auto()
    COMPLETE = auto()
    INCOMPLETE = auto()
    """An empty file or a truncated output, which holds nothing that must be kept."""
    FOREIGN = auto()
    """A file that dpe did not write, or that was edited or is unreadable."""


def classify_output(path: Path) -> OutputState:
    """Return the state of `path`. A numeric table has no marker, and is complete if it parses."""
    if not os.path.isfile(path):
        return OutputState.MISSING
    if is_empty_file(path):
        return OutputState.INCOMPLETE
    if path.suffix.lower() not in FORMATS_BY_SUFFIX:
        return OutputState.COMPLETE if _is_numeric_table(path) else OutputState.FOREIGN
    if not has_output_marker(path):
        return OutputState.FOREIGN
    return OutputState.INCOMPLETE if _is_truncated(path) else OutputState.COMPLETE


def is_empty_file(path: Path) -> bool:
    """Return whether `path` is a regular file of size 0."""
    try:
        return path.is_file() and path.stat().st_size == 0
    except OSError:
        return False


def _is_numeric_table(path: Path) -> bool:
    try:
        return (read_array if path.suffix.lower() == ".npy" else read_table)(path).size > 0
    except DpeError:
        return False


def _is_truncated(path: Path) -> bool:
    """Return whether a marked image has none of `_FINAL_BYTES` and fails to decode."""
    try:
        with path.open("rb") as file:
            file.seek(-len(OUTPUT_MARKER), os.SEEK_END)
            if not file.read().endswith(_FINAL_BYTES):
                read_image(path)
    except (OSError, DpeError):
        return True
    return False
