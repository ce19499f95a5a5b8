"""Conversion between the ancillary chunks of a PNG file and the metadata of an `ImageFile`."""

import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, get_color_channels
from dpe_cli.io.codecs.png_chunks import Chunk
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import photoshop
from dpe_cli.io.metadata.color_profiles import (
    SRGB_CHROMATICITIES,
    create_icc_profile,
    interpret_color_codes,
)

MAX_METADATA_MEGABYTES = 256
"""The limit on the total size of the decompressed text and profile."""

_TEXT_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD, _COMMENT_KEYWORD = b"XML:com.adobe.xmp", b"Comment"
_RAW_PROFILE_PREFIX = b"Raw profile type "
"""The prefix of the keywords under which ImageMagick and exiv2 store hexadecimal metadata."""

_RAW_PROFILE_PATTERN = re.compile(rb"\s*[^\n]*\n\s*\d+\s([\s0-9a-fA-F]*)")
_CONVERTED_KEYWORD_PATTERN = re.compile(
    rb"XML:com\.adobe\.xmp$|Comment$|exif$|exif:|tiff:"
    rb"|Raw profile type (?i:exif|app1|xmp|iptc|8bim|icc|icm)$"
)
"""Keywords that become other fields, or that duplicate EXIF and would retain its stale values."""

_METERS_PER_INCH = 0.0254


def read_metadata(pixels: Array, chunks: Sequence[Chunk]) -> ImageFile:
    """Combine `pixels` with the metadata in the intact ancillary `chunks`."""
    texts, dropped_parts = _decompress_chunks(chunks)
    values = {keyword: value for _, keyword, value in reversed(texts)}
    profiles = {
        keyword.removeprefix(_RAW_PROFILE_PREFIX).lower(): _decode_raw_profile(value)
        for keyword, value in values.items()
        if keyword.startswith(_RAW_PROFILE_PREFIX)
    }
    data = {chunk.chunk_type: chunk.data for chunk in reversed(chunks)}
    icc = next((value for chunk, _, value in texts if chunk.chunk_type == b"iCCP"), None)
    # ImageMagick stores both EXIF and XMP as APP1, if it found them in such a JPEG segment.
    app1_prefix, _, app1_data = profiles.get(b"app1", b"").partition(b"\0")
    app1_xmp = app1_data if app1_prefix.startswith(b"http:") else None
    resources = profiles.get(b"8bim", b"")
    image_file = ImageFile(
        pixels,
        icc=icc or profiles.get(b"icc") or profiles.get(b"icm"),
        exif=data.get(b"eXIf")
        or values.get(b"exif")
        or profiles.get(b"exif", profiles.get(b"app1")),
        xmp=values.get(_XMP_KEYWORD) or profiles.get(b"xmp") or app1_xmp,
        dpi=_decode_dpi(data.get(b"pHYs", b"")),
        iptc=photoshop.extract_iptc(profiles.get(b"iptc") or resources),
        comments=tuple(
            value if chunk.chunk_type == b"iTXt" else value.decode("latin-1").encode()
            for chunk, keyword, value in texts
            if keyword == _COMMENT_KEYWORD
        ),
        png_text=tuple(
            (chunk.chunk_type, chunk.data)
            for chunk, keyword, _ in texts
            if chunk.chunk_type in _TEXT_TYPES and not _CONVERTED_KEYWORD_PATTERN.match(keyword)
        ),
        dropped_parts=(*dropped_parts, *photoshop.name_dropped_resources(resources)),
    )
    return _apply_color_chunks(image_file, data)


def encode_metadata(image_file: ImageFile) -> list[Chunk]:
    """Return the chunks that store the metadata of `image_file`."""
    chunks = []
    if image_file.hdr_codes:
        chunks.append(Chunk(b"cICP", bytes([*image_file.hdr_codes, 0, 1])))
    if image_file.icc:
        chunks.append(Chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(image_file.icc)))
    if image_file.dpi:
        densities = (round(value / _METERS_PER_INCH) for value in image_file.dpi)
        chunks.append(Chunk(b"pHYs", struct.pack(">IIB", *densities, 1)))
    if image_file.exif:
        chunks.append(Chunk(b"eXIf", image_file.exif))
    if image_file.xmp:
        chunks.append(_encode_utf8_text(_XMP_KEYWORD, image_file.xmp))
    if image_file.iptc:
        resource = photoshop.wrap_iptc(image_file.iptc)
        profile = f"iptc\0\nIPTC profile\n{len(resource):8}\n{resource.hex()}\n"
        chunks.append(Chunk(b"tEXt", _RAW_PROFILE_PREFIX + profile.encode()))
    chunks += map(_encode_comment, image_file.comments)
    return chunks + [Chunk(*chunk) for chunk in image_file.png_text]


def _decompress_chunks(
    chunks: Sequence[Chunk],
) -> tuple[list[tuple[Chunk, bytes, bytes]], list[str]]:
    """Return each text or iCCP chunk with its keyword and value, and the names of corrupt ones."""
    texts, corrupt_names, remaining_size = [], [], MAX_METADATA_MEGABYTES * 10**6
    for chunk in chunks:
        if chunk.chunk_type not in (*_TEXT_TYPES, b"iCCP"):
            continue
        keyword, _, value = chunk.data.partition(b"\0")
        is_compressed = chunk.chunk_type != b"tEXt"
        if chunk.chunk_type == b"iTXt":
            # The compression flag and method precede a language tag and a translated keyword.
            is_compressed, value = any(value[:1]), value[2:].split(b"\0", 2)[-1]
        elif is_compressed:
            value = value[1:]
        try:
            if is_compressed:
                value = zlib.decompressobj().decompress(value, remaining_size)
        except zlib.error:
            corrupt_names.append(f"corrupt {chunk.chunk_type.decode()} chunk")
            continue
        if (remaining_size := remaining_size - len(value)) <= 0:
            raise DpeError(
                f"the metadata is over the limit of {MAX_METADATA_MEGABYTES} MB; remove it"
            )
        texts.append((chunk, keyword, value))
    return texts, corrupt_names


def _decode_raw_profile(text: bytes) -> bytes:
    """Decode the hexadecimal digits after a name and a size, ignoring any garbage after them."""
    match = _RAW_PROFILE_PATTERN.match(text)
    digits = b"".join(match[1].split()) if match else b""
    return bytes.fromhex(digits[: len(digits) // 2 * 2].decode())


def _decode_dpi(data: bytes) -> tuple[float, float] | None:
    x_density, y_density, unit = struct.unpack_from(">IIB", data.ljust(9, b"\0"))
    return (x_density * _METERS_PER_INCH, y_density * _METERS_PER_INCH) if unit == 1 else None


def _encode_comment(comment: bytes) -> Chunk:
    """Store UTF-8 as such, and any other bytes unchanged in the Latin-1 chunk type."""
    comment = comment.rstrip(b"\0")
    if not comment.isascii() and comment.decode(errors="ignore").encode() == comment:
        return _encode_utf8_text(_COMMENT_KEYWORD, comment)
    return Chunk(b"tEXt", _COMMENT_KEYWORD + b"\0" + comment)


def _encode_utf8_text(keyword: bytes, value: bytes) -> Chunk:
    return Chunk(b"iTXt", keyword + bytes(5) + value)


def _apply_color_chunks(image_file: ImageFile, chunks: Mapping[bytes, bytes]) -> ImageFile:
    """Convert a cICP chunk, or else the cHRM and gAMA chunks, to an ICC profile or HDR codes."""
    is_gray = get_color_channels(image_file.pixels).shape[2] == 1
    if len(codes := chunks.get(b"cICP", b"")) > 1:
        icc, hdr_codes = interpret_color_codes(codes[0], codes[1], is_gray)
        return replace(image_file, icc=image_file.icc or icc, hdr_codes=hdr_codes)
    if image_file.icc or b"sRGB" in chunks:
        return image_file
    chromaticities = (
        np.frombuffer(chunks.get(b"cHRM", b"").ljust(32, b"\0"), ">u4", 8) / 1e5
    ).tolist()
    if not all(chromaticities[1::2]):
        chromaticities = SRGB_CHROMATICITIES
    exponent = int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5
    # Encoders write an exponent of 1/2.2 for sRGB.
    gamma = 1 / exponent if exponent and abs(exponent - 1 / 2.2) > 0.01 else None
    return replace(image_file, icc=create_icc_profile(chromaticities, gamma, is_gray))
