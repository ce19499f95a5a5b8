"""The JPEG codec."""

import re
import struct
from dataclasses import replace
from typing import IO

from PIL.JpegImagePlugin import JpegImageFile

from dpe_cli.imaging.image import validate_size
from dpe_cli.io.codecs.jpeg_pixels import decode_pixels
from dpe_cli.io.codecs.jpeg_stream import (
    APP0,
    COM,
    MAX_PAYLOAD_BYTES,
    JpegStream,
    Segment,
    parse_stream,
)
from dpe_cli.io.codecs.jpeg_trailer import find_appended_parts
from dpe_cli.io.codecs.pillow import encode_with_pillow, read_header
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import extended_xmp, photoshop
from dpe_cli.io.metadata.exif import EXIF_PREFIX

_DEFAULT_QUALITY = 97

_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_ICC_PREFIX = b"ICC_PROFILE\0"
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"

_HANDLED_PAYLOAD_PATTERN = re.compile(
    b"|".join(map(re.escape, (_XMP_PREFIX, _EXTENDED_XMP_PREFIX, _ICC_PREFIX, _PHOTOSHOP_PREFIX)))
    + rb"|Exif\0|JFIF|JFXX|AVI1|Adobe|Ducky|MPF\0|AMPF|urn:iso:std:iso:ts:21496|Written by dpe"
    + rb"|[\0\xff]*\Z"
)
"""Application segments that are copied, that describe the file's structure, or are padding."""


def is_cmyk(file: IO[bytes]) -> bool:
    """Return whether the JPEG `file` is CMYK, reading only its header."""
    return read_header(_JpegWithoutExifDpi, file).mode == "CMYK"


class _JpegWithoutExifDpi(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Do nothing. Pillow would fail on corrupt tags."""


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a JPEG file, with its extended XMP, IPTC records and comments."""
    stream = parse_stream(content)
    frame = stream.frame
    validate_size(frame.width, frame.height, scale)
    pixels = decode_pixels(stream)
    resources = b"".join(stream.find_payloads(APP0 + 13, _PHOTOSHOP_PREFIX))
    xmp, dropped_xmp = extended_xmp.merge_packets(
        stream.find_payloads(APP0 + 1, _XMP_PREFIX),
        stream.find_payloads(APP0 + 1, _EXTENDED_XMP_PREFIX),
    )
    # Each part of a profile starts with its index and the number of parts.
    icc_parts = {part[:1]: part[2:] for part in stream.find_payloads(APP0 + 2, _ICC_PREFIX)}
    return ImageFile(
        pixels,
        icc=b"".join(part for _, part in sorted(icc_parts.items())) or None,
        exif=b"".join(stream.find_payloads(APP0 + 1, EXIF_PREFIX)),
        xmp=xmp,
        dpi=_read_jfif_dpi(stream),
        iptc=photoshop.extract_iptc(resources),
        comments=tuple(filter(None, stream.find_payloads(COM))),
        is_cmyk=frame.component_count == 4,
        bit_depth=frame.bit_depth if 8 < frame.bit_depth < 16 else None,
        dropped_parts=(
            *find_appended_parts(content, stream),
            *dropped_xmp,
            *photoshop.name_dropped_resources(resources),
            *_name_dropped_segments(stream),
        ),
    )


def encode_image(image_file: ImageFile, quality: int | None) -> bytes:
    """Encode a JPEG file without chroma subsampling."""
    segments = []
    if image_file.xmp:
        packet, extension_parts = extended_xmp.split_packet(image_file.xmp)
        segments.append(Segment(APP0 + 1, _XMP_PREFIX + packet))
        segments += [Segment(APP0 + 1, _EXTENDED_XMP_PREFIX + part) for part in extension_parts]
    if image_file.iptc:
        segments += _split_block(APP0 + 13, photoshop.wrap_iptc(image_file.iptc), _PHOTOSHOP_PREFIX)
    for comment in image_file.comments:
        segments += _split_block(COM, comment)
    return encode_with_pillow(
        replace(image_file, xmp=None),
        "JPEG",
        extra=b"".join(map(Segment.encode, segments)),
        quality=quality or _DEFAULT_QUALITY,
        subsampling="4:4:4",
    )


def _split_block(marker: int, block: bytes, prefix: bytes = b"") -> list[Segment]:
    size = MAX_PAYLOAD_BYTES - len(prefix)
    return [
        Segment(marker, prefix + block[start : start + size])
        for start in range(0, len(block), size)
    ]


def _read_jfif_dpi(stream: JpegStream) -> tuple[float, float] | None:
    header = b"".join(stream.find_payloads(APP0, b"JFIF\0")[:1])
    unit, x_density, y_density = struct.unpack_from(">2xBHH", header.ljust(7, b"\0"))
    units_per_inch = {1: 1, 2: 2.54}.get(unit)
    return (x_density * units_per_inch, y_density * units_per_inch) if units_per_inch else None


def _name_dropped_segments(stream: JpegStream) -> list[str]:
    return [
        "C2PA manifest" if marker == APP0 + 11 and payload[:2] == b"JP" else "vendor metadata"
        for marker, payload, _ in stream.segments
        if marker in range(APP0, APP0 + 16) and not _HANDLED_PAYLOAD_PATTERN.match(payload)
    ]
