"""The chunk structure of a PNG file, and its checksums."""

import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

SIGNATURE = b"\x89PNG\r\n\x1a\n"

HEADER_SIZE = 33
"""The size of the signature and the IHDR chunk, in bytes."""

_CHUNK_OVERHEAD_BYTES = 12
_INFLATE_INPUT_BYTES = 2**14

_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ADAM7_PASSES = (
    *((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4)),
    *((0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)),
)
"""The first column and row of each interlacing pass, and its column and row strides."""


class Chunk(NamedTuple):
    """A chunk's four-letter type and its data, and whether its CRC matched."""

    chunk_type: bytes
    data: bytes
    is_intact: bool = True


def parse_chunks(content: bytes) -> tuple[list[Chunk], int]:
    """Return the chunks before IEND, and the offset of the first byte after the image.

    Parsing also ends at the first invalid chunk header, since some encoders omit IEND.
    """
    if not content.startswith(SIGNATURE):
        raise ValueError("invalid PNG signature")
    chunks, offset = [], len(SIGNATURE)
    while (chunk_type := content[offset + 4 : offset + 8]).isalpha() and len(chunk_type) == 4:
        size = int.from_bytes(content[offset : offset + 4])
        data = content[offset + 8 : offset + 8 + size]
        offset += size + _CHUNK_OVERHEAD_BYTES
        if chunk_type == b"IEND":
            break
        is_intact = content[offset - 4 : offset] == _compute_crc(chunk_type, data)
        chunks.append(Chunk(chunk_type, data, is_intact))
    return chunks, offset


def encode_chunks(chunks: Iterable[Chunk]) -> bytes:
    """Return the concatenation of `chunks`, each with its size and CRC."""
    return b"".join(
        part
        for chunk_type, data, _ in chunks
        for part in (len(data).to_bytes(4), chunk_type, data, _compute_crc(chunk_type, data))
    )


def validate_pixel_data(header: bytes, compressed: bytes, requires_checksum: bool) -> None:
    """Check that the zlib stream `compressed` has every row that the IHDR data `header` declares.

    Raises:
        ValueError: Rows are missing, or the Adler-32 checksum is and `requires_checksum` is true.
        zlib.error: The stream or its checksum is invalid.
    """
    width, height, bit_depth, color_type, is_interlaced = struct.unpack_from(">IIBB2xB", header)
    expected_size = 0
    for left, top, x_stride, y_stride in _ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]:
        if bit_count := len(range(left, width, x_stride)) * bit_depth * _CHANNEL_COUNTS[color_type]:
            expected_size += len(range(top, height, y_stride)) * (1 + (bit_count + 7) // 8)
    decompressor, size = zlib.decompressobj(), 0
    for start in range(0, len(compressed), _INFLATE_INPUT_BYTES):
        size += len(decompressor.decompress(compressed[start : start + _INFLATE_INPUT_BYTES]))
    if size < expected_size or (requires_checksum and not decompressor.eof):
        raise ValueError("the pixel data is incomplete")


def _compute_crc(chunk_type: bytes, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(chunk_type)).to_bytes(4)
