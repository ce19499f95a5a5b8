"""The selection of each input's output paths and output format."""

__lazy_modules__ = ["dpe_cli.io.codecs.jpeg"]

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from dpe_cli.batch.discovery import InputEntry
from dpe_cli.batch.jobs import STANDARD_STREAM, Job
from dpe_cli.io.codecs.jpeg import is_cmyk
from dpe_cli.io.formats import (
    AVIF,
    FORMATS_BY_SUFFIX,
    JPEG,
    PNG,
    SIGNATURE_BYTE_COUNT,
    TIFF,
    WEBP,
    ImageFormat,
    detect_format,
)
from dpe_cli.plugin.registry import AnyTask


@dataclass(frozen=True)
class OutputNaming:
    """The rules that map an input to its outputs.

    In an output directory, the restored image keeps the input's stem, and an auxiliary output is
    named STEM_NAME.png.

    Attributes:
        task: The task.
        destination: A file, a directory or `-`. None selects STEM_TASK.ext beside the input.
        suffix: The output's suffix, with its period. None derives it from the input.
        auxiliary_destinations: A file or a directory for each requested auxiliary output.
        has_single_input: Whether the only input is a file. A destination is then a file too,
            unless it is an existing directory or ends in a separator.
        stdin_content: The content of standard input, if that is the input.
    """

    task: AnyTask
    destination: str | None = None
    suffix: str | None = None
    auxiliary_destinations: Mapping[str, str] = field(default_factory=dict)
    has_single_input: bool = False
    stdin_content: bytes | None = None

    def create_job(self, entry: InputEntry) -> Job:
        """Return the job of `entry` with its paths and its format, but without options."""
        path, output_format = entry.path, None
        is_piped = path == STANDARD_STREAM
        content, stem = (self.stdin_content, "stdin") if is_piped else (None, path.stem)
        suffix = self.suffix or self._select_suffix(path, content)
        if self.destination == str(STANDARD_STREAM) or (self.destination is None and is_piped):
            output_path, output_format = STANDARD_STREAM, FORMATS_BY_SUFFIX[suffix.lower()]
        elif self.destination is None:
            output_path = path.parent / f"{stem}_{self.task.name}{suffix}"
        else:
            output_path = self._resolve_destination(self.destination, entry, stem + suffix)
        auxiliary_paths = {
            name: self._resolve_destination(destination, entry, f"{stem}_{name}.png")
            for name, destination in self.auxiliary_destinations.items()
        }
        return Job(
            path,
            output_path,
            auxiliary_paths=auxiliary_paths,
            output_format=output_format,
            input_content=content,
        )

    def _resolve_destination(self, destination: str, entry: InputEntry, file_name: str) -> Path:
        is_directory = destination.endswith(("/", os.sep)) or os.path.isdir(destination)
        if self.has_single_input and not is_directory:
            return Path(destination)
        return Path(destination, entry.subdirectory, file_name)

    def _select_suffix(self, path: Path, content: bytes | None) -> str:
        """Return the input's suffix, unless its format is read-only or too lossy for the task."""
        requires_lossless = self.task.requires_lossless_output
        image_format = suffix_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
        # A named pipe can be read only once, so only regular files are opened here.
        if (not suffix_format or requires_lossless) and (content or os.path.isfile(path)):
            # The worker reports an unreadable or corrupt file when it decodes it.
            with suppress(Exception), io.BytesIO(content) if content else path.open("rb") as file:
                image_format = suffix_format or detect_format(file.read(SIGNATURE_BYTE_COUNT))
                file.seek(0)
                if requires_lossless:
                    image_format = _select_lossless_format(image_format, file)
        elif requires_lossless:
            image_format = PNG
        if not (image_format and image_format.is_writable):
            return PNG.suffixes[0]
        return path.suffix if image_format == suffix_format else image_format.suffixes[0]


def _select_lossless_format(image_format: ImageFormat, file: IO[bytes]) -> ImageFormat:
    """Return `image_format` if `file` is lossless, TIFF for a CMYK JPEG, and otherwise PNG."""
    if image_format == JPEG:
        with suppress(Exception):
            return TIFF if is_cmyk(file) else PNG
    is_lossy = image_format in (JPEG, AVIF) or (image_format == WEBP and b"VP8L" not in file.read())
    return PNG if is_lossy else image_format
