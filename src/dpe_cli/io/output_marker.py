"""The marker in every image that dpe writes, by which a later run tells outputs from originals.

It is stored where decoders ignore it and editors discard it, so an edited output counts as an
original.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from dpe_cli.io.codecs.heif_container import encode_box
from dpe_cli.io.codecs.jpeg_stream import APP0, MPF_ENTRY_TAG, MPF_PREFIX, Segment
from dpe_cli.io.codecs.png_chunks import HEADER_SIZE, Chunk, encode_chunks
from dpe_cli.io.formats import PNG_MARKER_CHUNK_TYPE, WEBP_MARKER_CHUNK_TYPE, detect_format
from dpe_cli.io.metadata.ifd import Entry, TiffLayout

OUTPUT_MARKER = b"Written by dpe-cli\0\0"


_HEAD_BYTE_COUNT = 2**17
_TAIL_BYTE_COUNT = 64


_JPEG_SEGMENT_PATTERN = re.compile(rb"\xff+([^\xff\xda\xd9])(..)", re.DOTALL)
"""Any fill bytes, then the type and the size of a segment that precedes the first scan."""


def has_output_marker(path: Path) -> bool:
    """Return whether the marker is near either end of the file, or False if it is unreadable."""
    with suppress(OSError), path.open("rb") as file:
        return _contains_marker(file)
    return False


def add_output_marker(content: bytes) -> bytes:
    """Return an encoded image with the marker, keeping its compressed data, metadata and trailers.

    Only the size fields that cover the marker change.
    """
    if _contains_marker(io.BytesIO(content)):
        return content
    match detect_format(content).name:
        case "JPEG":
            return _add_jpeg_segment(content)
        case "PNG":
            chunk = encode_chunks([Chunk(PNG_MARKER_CHUNK_TYPE, OUTPUT_MARKER)])
            return _insert_bytes(content, HEADER_SIZE, chunk)
        case "WebP":
            chunk = struct.pack("<4sI", WEBP_MARKER_CHUNK_TYPE, len(OUTPUT_MARKER)) + OUTPUT_MARKER
            return _append_and_resize(content, chunk, size_offset=4, excluded_byte_count=8)
        case "BMP":
            return _append_and_resize(content, OUTPUT_MARKER, size_offset=2, excluded_byte_count=0)
        case "AVIF" | "HEIC":
            return content + encode_box(b"free", OUTPUT_MARKER)
        case "TIFF":
            return content + OUTPUT_MARKER


def _contains_marker(file: IO[bytes]) -> bool:
    head = file.read(_HEAD_BYTE_COUNT)
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTE_COUNT, 0))
    return OUTPUT_MARKER in head or OUTPUT_MARKER in file.read()


def _insert_bytes(content: bytes | bytearray, offset: int, inserted: bytes) -> bytes:
    view = memoryview(content)
    return b"".join([view[:offset], inserted, view[offset:]])


def _append_and_resize(
    content: bytes, suffix: bytes, size_offset: int, excluded_byte_count: int
) -> bytes:
    """Append `suffix`, and add it to the 32-bit size in the header if that covers the file."""
    (size,) = struct.unpack_from("<I", content, size_offset)
    if size + excluded_byte_count == len(content):
        size += len(suffix)
    view = memoryview(content)
    return b"".join([view[:size_offset], struct.pack("<I", size), view[size_offset + 4 :], suffix])


def _add_jpeg_segment(content: bytes) -> bytes:
    """Insert an APP15 segment after the JFIF and EXIF segments, which must come first.

    That is before any multi-picture (MPF) segment, so its relative offsets of a gain map or a
    preview stay valid. So do those of a motion photo's video, which count from the file's end.
    """
    segment = Segment(APP0 + 15, OUTPUT_MARKER).encode()
    segments = list(_iterate_jpeg_segments(content))
    offset = 2
    for segment_type, start, stop in segments:
        is_exif = segment_type == APP0 + 1 and content.startswith(b"Exif", start)
        if not (segment_type == APP0 or is_exif) or stop + len(segment) > _HEAD_BYTE_COUNT:
            break
        offset = stop

    patched = bytearray(content)
    for segment_type, start, stop in segments:
        if segment_type == APP0 + 2 and content.startswith(MPF_PREFIX, start):
            block = memoryview(patched)[start + len(MPF_PREFIX) : stop]
            _increase_primary_image_size(block, len(segment))
    return _insert_bytes(patched, offset, segment)


def _iterate_jpeg_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the type of each segment before the first scan, and the bounds of its payload."""
    offset = 2
    while match := _JPEG_SEGMENT_PATTERN.match(content, offset):
        offset = match.start(2) + max(int.from_bytes(match[2]), 2)
        yield match[1][0], match.end(), offset


def _increase_primary_image_size(block: memoryview, byte_count: int) -> None:
    """Add `byte_count` to the size in the first entry of the MPF index `block`, if it has one."""
    layout = TiffLayout.from_header(bytes(block))
    entries = layout.read_directory(bytes(block))[0].get(MPF_ENTRY_TAG)
    if isinstance(entries, Entry):
        size_struct = struct.Struct(layout.byte_order + "I")
        with suppress(struct.error):
            (size,) = size_struct.unpack_from(entries.data, 4)
            offset = entries.data_offset + 4
            block[offset : offset + 4] = size_struct.pack(size and size + byte_count)
