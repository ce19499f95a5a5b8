"""The PNG codec, for up to 16 bits."""

__lazy_modules__ = ["imagecodecs"]

import zlib
from collections.abc import Sequence
from dataclasses import replace

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array
from dpe_cli.io.codecs.pillow import (
    decode_pixels,
    encode_with_pillow,
    open_image,
)
from dpe_cli.io.codecs.png_chunks import (
    HEADER_SIZE,
    SIGNATURE,
    Chunk,
    encode_chunks,
    parse_chunks,
    validate_pixel_data,
)
from dpe_cli.io.codecs.png_metadata import encode_metadata, read_metadata
from dpe_cli.io.codecs.trailer import inspect_trailer
from dpe_cli.io.formats import ANIMATION_MESSAGE, PNG_MARKER_CHUNK_TYPE
from dpe_cli.io.image_file import ImageFile

_PIXEL_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_HANDLED_TYPES = {
    *(*_PIXEL_TYPES, PNG_MARKER_CHUNK_TYPE),
    *(b"tEXt", b"zTXt", b"iTXt", b"eXIf", b"pHYs", b"iCCP", b"cICP", b"sRGB", b"cHRM", b"gAMA"),
    *(b"sBIT", b"hIST", b"sPLT", b"bKGD", b"tIME", b"iDOT", b"acTL", b"fcTL", b"orNT", b"vpAg"),
}
"""The chunks that are converted, and those that are only hints about the input's encoding."""

_PART_NAMES = {b"caBX": "C2PA manifest", b"gmAP": "gain map", b"gdAT": "gain map"}

_BIT_DEPTH_OFFSET = 8
"""The size of the signature and the IHDR chunk, in bytes."""


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a PNG file, with its text chunks and color space."""
    chunks, end_offset = parse_chunks(content)
    if _is_animation(chunks):
        raise DpeError(ANIMATION_MESSAGE)
    pixel_chunks = [chunk for kind in _PIXEL_TYPES for chunk in chunks if chunk.chunk_type == kind]
    pixels = _decode_pixel_chunks(pixel_chunks, scale)
    dropped_parts = inspect_trailer(content[end_offset:])
    for chunk_type, _, is_intact in chunks:
        if chunk_type not in _HANDLED_TYPES:
            dropped_parts.append(_PART_NAMES.get(chunk_type, f"{chunk_type.decode()} chunk"))
        elif not is_intact and chunk_type not in _PIXEL_TYPES:
            dropped_parts.append(f"corrupt {chunk_type.decode()} chunk")
    image_file = read_metadata(pixels, [chunk for chunk in chunks if chunk.is_intact])
    return replace(image_file, dropped_parts=(*dropped_parts, *image_file.dropped_parts))


def encode_image(image_file: ImageFile, _quality: int | None) -> bytes:
    """Encode a PNG file."""
    pixels = image_file.pixels
    if pixels.dtype == np.uint8:
        # Run-length encoding compresses photos as well as zlib's default, several times faster.
        content = encode_with_pillow(ImageFile(pixels), "PNG", compress_type=zlib.Z_RLE)
    else:
        content = bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))
    metadata = encode_chunks(encode_metadata(image_file))
    return b"".join([content[:HEADER_SIZE], metadata, memoryview(content)[HEADER_SIZE:]])


def _is_animation(chunks: Sequence[Chunk]) -> bool:
    """Return whether there is a frame besides the default image. Without acTL, none is shown."""
    data = {chunk.chunk_type: chunk.data for chunk in chunks}
    return b"acTL" in data and (b"fdAT" in data or int.from_bytes(data[b"acTL"][:4]) > 1)


def _decode_pixel_chunks(chunks: Sequence[Chunk], scale: int) -> Array:
    """Decode the chunks that determine the pixels, so that no metadata can fail the decoder."""
    for chunk in chunks:
        if not chunk.is_intact and chunk.chunk_type != b"IDAT":
            raise ValueError(f"wrong checksum in the {chunk.chunk_type.decode()} chunk")
    content = SIGNATURE + encode_chunks([*chunks, Chunk(b"IEND", b"")])
    image, header = open_image(PngImageFile, content, scale), chunks[0].data
    is_16_bit = header[_BIT_DEPTH_OFFSET] == 16
    pixels = imagecodecs.png_decode(content) if is_16_bit else decode_pixels(image)
    # Pillow verifies no checksum of the pixels, and fills missing rows with a constant. Data with a
    # wrong CRC is still intact if its zlib checksum matches.
    has_wrong_crc = not all(chunk.is_intact for chunk in chunks)
    if has_wrong_crc or any((row == row[0]).all() for row in pixels[-2:]):
        compressed = b"".join(chunk.data for chunk in chunks if chunk.chunk_type == b"IDAT")
        validate_pixel_data(header, compressed, requires_checksum=has_wrong_crc)
    return pixels
