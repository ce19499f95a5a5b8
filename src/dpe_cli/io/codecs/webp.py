"""The WebP codec."""

import re
import struct

from PIL.WebPImagePlugin import WebPImageFile

from dpe_cli.io.codecs.pillow import decode_pixels, encode_with_pillow, open_image
from dpe_cli.io.codecs.trailer import inspect_trailer
from dpe_cli.io.formats import WEBP_MARKER_CHUNK_TYPE
from dpe_cli.io.image_file import ImageFile

_PIXEL_TYPES = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF")
_METADATA_TYPES = (b"ICCP", b"EXIF", b"XMP ")
_HEADER_SIZE, _CHUNK_HEADER_SIZE = 12, 8


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a WebP file, even if its size, padding or metadata flags are wrong."""
    chunks, end_offset = _parse_chunks(content)
    pixel_chunks = b"".join(_encode_chunk(*chunk) for chunk in chunks if chunk[0] in _PIXEL_TYPES)
    image = open_image(WebPImageFile, _encode_chunk(b"RIFF", b"WEBP" + pixel_chunks), scale)
    icc, exif, xmp = map(dict(reversed(chunks)).get, _METADATA_TYPES)
    dropped_parts = inspect_trailer(content[end_offset:]) + [
        f"{chunk_type.decode().strip()} chunk"
        for chunk_type, _ in chunks
        if chunk_type not in (*_PIXEL_TYPES, *_METADATA_TYPES, WEBP_MARKER_CHUNK_TYPE)
    ]
    return ImageFile(decode_pixels(image), icc, exif, xmp, dropped_parts=tuple(dropped_parts))


def encode_image(image_file: ImageFile, quality: int | None) -> bytes:
    """Encode a WebP file, lossless if `quality` is None."""
    save_options = {"quality": quality} if quality else {"lossless": True, "method": 1}
    return encode_with_pillow(image_file, "WEBP", exact=True, **save_options)


def _parse_chunks(content: bytes) -> tuple[list[tuple[bytes, bytes]], int]:
    """Return the type and data of each chunk, and the offset of the first byte after them."""
    chunks, offset = [], _HEADER_SIZE
    riff_end = _CHUNK_HEADER_SIZE + int.from_bytes(content[4:8], "little")
    while offset < riff_end and re.fullmatch(
        rb"[\w ]{4}", chunk_type := content[offset : offset + 4]
    ):
        start = offset + _CHUNK_HEADER_SIZE
        size = int.from_bytes(content[offset + 4 : start], "little")
        if start + size > len(content):
            raise EOFError(f"the file ends inside its {chunk_type.decode().strip()} chunk")
        chunks.append((chunk_type, content[start : start + size]))
        offset = start + size
        offset += size % 2 and not content[offset : offset + 1].isupper()
    return chunks, offset


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return struct.pack("<4sI", chunk_type, len(data)) + data + bytes(len(data) % 2)
