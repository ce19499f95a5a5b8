"""Data after the end of an image, in any format."""

import re

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import FORMATS

PADDING_BYTES = b"\0\xff \t\r\n"

_SIGNATURE_PATTERN = re.compile(b"|".join(each.signature for each in FORMATS), re.DOTALL)


def inspect_trailer(trailer: bytes) -> list[str]:
    """Return the name of `trailer` for `ImageFile.dropped_parts`, or no name if it is padding.

    Raises:
        DpeError: `trailer` is an image file.
    """
    if not (data := trailer.lstrip(PADDING_BYTES)):
        return []
    # A JPEG signature starts with a padding byte.
    start = len(trailer) - len(data)
    if any(_SIGNATURE_PATTERN.match(trailer, offset) for offset in (0, start, start - 1)):
        raise create_concatenation_error()
    return ["motion photo video" if b"ftyp" in data else "trailing data"]


def create_concatenation_error() -> DpeError:
    """Return the error for several files in one file or stream."""
    return DpeError("the file contains multiple concatenated images; pass each as a separate file")
