"""Decoding of a JPEG stream, with detection of corrupt entropy-coded data.

JPEG has no checksum. Lost or overwritten bytes almost always change the number of blocks that a
scan codes, so that its data ends early or has a surplus. libjpeg reports both only as warnings,
which simplejpeg raises and other libraries discard.
"""

__lazy_modules__ = ["imagecodecs"]

import math
import re
from collections.abc import Callable
from dataclasses import replace

import imagecodecs
import numpy as np
import simplejpeg

from dpe_cli.imaging.image import Array, expand_bit_depth
from dpe_cli.io.codecs.jpeg_stream import DHT, DRI, SOS, JpegStream

_CORRUPTION_PATTERN = re.compile(
    "premature end|bad Huffman|bad arithmetic|instead of RST|Inconsistent progression"
)
_SURPLUS_PATTERN = re.compile(r"(\d+) extraneous bytes")
_RESTART_PATTERN = re.compile(rb"\xff([\xd0-\xd7])")

_MAX_SURPLUS_BYTES = 16
"""The extraneous bytes, other than padding, that are accepted after entropy-coded data."""

_MAX_SURPLUS_BYTES_WITHOUT_END_MARKER = 4096
"""Without EOI, a trailer counts as surplus up to its first byte pair that resembles a marker."""

_MAX_FINAL_ZERO_BYTES = 16
_ZERO_RUN = bytes(128)
_SECTOR_PATTERN = re.compile(rb"(?<=[^\0])\0{512}(?:\0{512})*+\0?(?=[^\0])")
_PROBE_BYTES = bytes(range(101, 165))


def decode_pixels(stream: JpegStream) -> Array:
    """Return gray, RGB or CMYK pixels. More than 8 bits are expanded to uint16.

    Raises:
        ValueError: The entropy-coded data is corrupt.
    """
    try:
        pixels = _decode_strictly(stream)
    except ValueError:
        pixels = _decode_nonconforming(stream)
    else:
        _validate_zero_runs(stream)
    if stream.frame.bit_depth not in (8, 16):
        pixels = expand_bit_depth(pixels, stream.frame.bit_depth)
    # By Adobe's convention, the file stores inverted inks.
    return ~pixels if stream.frame.component_count == 4 else pixels


def _decode_strictly(stream: JpegStream) -> Array:
    """Decode `stream`, and raise libjpeg's first warning or error as `ValueError`."""
    color_space = {1: "GRAY", 4: "CMYK"}.get(stream.frame.component_count, "RGB")
    pixels: Array = simplejpeg.decode_jpeg(stream.encode_without_metadata(), color_space)
    return pixels[..., 0] if color_space == "GRAY" else pixels


def _decode_leniently(stream: JpegStream) -> Array:
    if stream.frame.component_count not in (1, 3, 4):
        raise ValueError(f"{stream.frame.component_count} color components")
    return np.asarray(imagecodecs.jpeg8_decode(stream.encode_without_metadata()))


def _decode_nonconforming(stream: JpegStream) -> Array:
    """Decode a stream that causes a warning, or whose sampling or bit depth simplejpeg rejects."""
    frame = stream.frame
    if max(frame.width, frame.height) <= 8:
        # Minimal placeholder files commonly omit the end of their only block.
        return _decode_leniently(stream)
    stream = _map_intervals(stream, lambda interval: interval)
    try:
        pixels, warning = _decode_strictly(stream), ""
    except ValueError as error:
        if _CORRUPTION_PATTERN.search(warning := str(error)):
            raise
        pixels = _decode_leniently(stream)
    if match := _SURPLUS_PATTERN.search(warning):
        _validate_surplus(stream, int(match[1]))
        stream = _map_intervals(stream, _strip_final_zeros)
    _validate_zero_runs(stream)
    # The first warning hides later ones. If data ends early, appended bytes change the pixels.
    if warning and not frame.is_arithmetic:
        extended = _map_intervals(stream, lambda interval: interval + _PROBE_BYTES)
        if not np.array_equal(pixels, _decode_leniently(extended)):
            raise ValueError("premature end of the entropy-coded data")
    return pixels


def _map_intervals(stream: JpegStream, transform: Callable[[bytes], bytes]) -> JpegStream:
    """Apply `transform` to each restart interval, and drop those that follow the last row.

    Raises:
        ValueError: A restart marker is missing or out of sequence.
    """
    segments, units_per_interval = [], 0
    for segment in stream.segments:
        if segment.marker == DRI:
            units_per_interval = int.from_bytes(segment.payload)
        elif segment.marker == SOS:
            unit_count = stream.frame.count_units(segment.payload)
            marker_count = math.ceil(unit_count / (units_per_interval or unit_count)) - 1
            parts = _RESTART_PATTERN.split(segment.scan_data)[: 2 * marker_count + 1]
            if parts[1::2] != [bytes([0xD0 + index % 8]) for index in range(marker_count)]:
                raise ValueError("a restart marker is missing")
            parts[::2] = [transform(interval.rstrip(b"\xff")) for interval in parts[::2]]
            parts[1::2] = [b"\xff" + marker for marker in parts[1::2]]
            segment = segment._replace(scan_data=b"".join(parts))
        segments.append(segment)
    return replace(stream, segments=segments)


def _strip_final_zeros(interval: bytes) -> bytes:
    """Remove zeros that are either padding or the unwritten part of a preallocated file."""
    return interval[: len(interval.rstrip(b"\0")) + _MAX_FINAL_ZERO_BYTES]


def _validate_surplus(stream: JpegStream, surplus_byte_count: int) -> None:
    """Reject more extraneous bytes than padding, a run of one byte value, accounts for."""
    padding_byte_count = max(
        len(interval) - len(interval.rstrip(interval[-1:]))
        for segment in stream.segments
        for interval in _RESTART_PATTERN.split(segment.scan_data)[::2]
    )
    limit = _MAX_SURPLUS_BYTES if stream.has_end_marker else _MAX_SURPLUS_BYTES_WITHOUT_END_MARKER
    if surplus_byte_count - padding_byte_count > limit:
        raise ValueError(f"{surplus_byte_count} bytes of entropy-coded data follow the last block")


def _validate_zero_runs(stream: JpegStream) -> None:
    """Reject a zeroed sector, even if it codes as many blocks as the data that it replaced."""
    scans = [segment for segment in stream.segments if segment.marker == SOS]
    for scan in (each for each in scans if _ZERO_RUN in each.scan_data):
        if stream.frame.is_progressive:
            is_corrupt = scan.payload[-3] > 0 and _has_isolated_zero_sector(scan.scan_data)
        else:
            is_corrupt = len(scans) == 1 and _zeros_code_coefficients(stream, scan.payload)
        if is_corrupt:
            raise ValueError("part of the entropy-coded data is overwritten with zeros")


def _has_isolated_zero_sector(scan_data: bytes) -> bool:
    """Return whether whole sectors of zeros interrupt high-entropy data.

    The AC coefficients of a periodic pattern can also code as zeros, but of an arbitrary length.
    """
    return any(
        len(set(scan_data[: match.start()][-32:] + scan_data[match.end() :][:32])) > 40
        for match in _SECTOR_PATTERN.finditer(scan_data)
    )


def _zeros_code_coefficients(stream: JpegStream, scan_header: bytes) -> bool:
    """Return whether zeros give all 63 AC coefficients one nonzero value, instead of a flat block.

    Zeros repeat the first symbol of each Huffman table, and the symbol 0 ends a block.
    """
    ac_table_id, tables = 0x10 | (scan_header[2] & 15), b"".join(stream.find_payloads(DHT))
    # A table has an identifier, 16 code counts and then its symbols.
    while len(tables) > 17:
        if tables[0] == ac_table_id:
            return tables[17] != 0
        tables = tables[17 + sum(tables[1:17]) :]
    return False
