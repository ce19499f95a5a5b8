"""Updates to the EXIF tags that restoration invalidates.

Blocks are edited in place, so all other values keep their bytes and offsets. Each `exif` argument
starts at its TIFF header, except that of `strip_exif_prefix`.
"""

import re
import struct

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from dpe_cli.io.metadata.geometry import PixelTransform
from dpe_cli.io.metadata.ifd import LONG, RATIONAL, SHORT, Directory, Entry, TiffLayout

EXIF_PREFIX = b"Exif\0\0"
"""The identifier before the TIFF header in JPEG. Some encoders write it in other formats too."""

_RESOLUTION_TAGS = (Tag.XResolution, Tag.YResolution)
_FOCAL_PLANE_RESOLUTION_TAGS = (Tag.FocalPlaneXResolution, Tag.FocalPlaneYResolution)
_SUBJECT_TAGS = (0x9214, 0xA214)
"""SubjectArea and SubjectLocation."""

_INCH_UNIT, _CENTIMETER_UNIT = 2, 3
_UNITS_PER_INCH = {_INCH_UNIT: 1.0, _CENTIMETER_UNIT: 2.54}

_POINTER_SIZE = 4

_EMBEDDED_JPEG_PATTERN = re.compile(
    rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0\xe1\xee].*?(\xff\xd9|\Z)", re.DOTALL
)


def strip_exif_prefix(exif: bytes | None) -> bytes | None:
    """Return the block from its TIFF header on, or None if it has no header and is unreadable."""
    exif = (exif or b"").removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)
    return exif if exif.startswith((b"II*\0", b"MM\0*")) and len(exif) > 8 else None


def get_orientation(exif: bytes | None) -> int:
    """Return the value of the orientation tag, or 1 if it is absent."""
    layout, tags = _read_tags(exif or b"")
    values = layout.decode_values(tags.get(Tag.Orientation))
    return int(values[0]) if values else 1


def get_field(exif: bytes, tag: int) -> bytes:
    """Return the encoded value of `tag`, or no bytes if it is absent."""
    entry = _read_tags(exif)[1].get(tag)
    return entry.data if isinstance(entry, Entry) else b""


def get_dpi(exif: bytes | None) -> tuple[float, float] | None:
    """Return the horizontal and vertical dots per inch, or None if either is absent or invalid."""
    layout, tags = _read_tags(exif or b"")
    x_ratio, y_ratio = (layout.decode_values(tags.get(tag)) for tag in _RESOLUTION_TAGS)
    unit, *_ = layout.decode_values(tags.get(Tag.ResolutionUnit)) or (_INCH_UNIT,)
    terms = x_ratio + y_ratio
    if len(x_ratio) != 2 or len(y_ratio) != 2 or not all(terms) or unit not in _UNITS_PER_INCH:
        return None
    factor = _UNITS_PER_INCH[unit]
    return x_ratio[0] / x_ratio[1] * factor, y_ratio[0] / y_ratio[1] * factor


def create_dpi_block(dpi: tuple[float, float]) -> bytes:
    """Return an EXIF block that contains only the resolution.

    >>> get_dpi(create_dpi_block((300, 72.5)))
    (300.0, 72.5)
    """
    tags: Directory = {
        tag: Entry(RATIONAL, 1, struct.pack("<II", *_limit_rational(round(value * 10**4), 10**4)))
        for tag, value in zip(_RESOLUTION_TAGS, dpi, strict=True)
    }
    tags[Tag.ResolutionUnit] = Entry(SHORT, 1, struct.pack("<H", _INCH_UNIT))
    return TiffLayout("<").encode_block(tags)


def update_geometry(exif: bytes, transform: PixelTransform) -> bytes:
    """Reset the orientation, and update any size, resolution and subject area tags."""
    width, height = transform.width, transform.height
    layout, tags = _read_tags(exif)
    updated = bytearray(exif)
    values_by_tag = {
        Tag.Orientation: 1,
        Tag.ImageWidth: width,
        Tag.ExifImageWidth: width,
        Tag.ImageLength: height,
        Tag.ExifImageHeight: height,
        Tag.RelatedImageWidth: width,
        Tag.RelatedImageLength: height,
    }
    for tag, value in values_by_tag.items():
        if isinstance(entry := tags.get(tag), Entry):
            field_type, code = (SHORT, "H2x") if value < 2**16 else (LONG, "I")
            entry_format = f"{layout.byte_order}HI{code}"
            struct.pack_into(entry_format, updated, entry.entry_offset + 2, field_type, 1, value)
    for tag_pair in (_RESOLUTION_TAGS, _FOCAL_PLANE_RESOLUTION_TAGS):
        targets = [
            entry
            for entry in map(tags.get, tag_pair)
            if isinstance(entry, Entry) and (entry.field_type, entry.value_count) == (RATIONAL, 1)
        ]
        sources = targets[::-1] if transform.is_transposed else targets
        for target, source in zip(targets, sources, strict=True):
            numerator, denominator = layout.decode_values(source)
            ratio = _limit_rational(numerator * transform.scale, denominator)
            struct.pack_into(f"{layout.byte_order}II", updated, target.data_offset, *ratio)
    for entry in map(tags.get, _SUBJECT_TAGS):
        if isinstance(entry, Entry) and entry.field_type == SHORT and entry.value_count > 1:
            area = transform.map_subject_area(layout.decode_values(entry))
            data = layout.replace_values(
                entry, [min(max(each, 0), 2**16 - 1) for each in area]
            ).data
            updated[entry.data_offset : entry.data_offset + len(data)] = data
    return bytes(updated)


def remove_previews(exif: bytes) -> bytes:
    """Zero and unlink the thumbnails, which would reveal content that inpainting removes."""
    layout = TiffLayout.from_header(exif)
    updated = bytearray(_EMBEDDED_JPEG_PATTERN.sub(lambda match: bytes(len(match[0])), exif))
    if pointer_offset := layout.read_directory(exif)[1]:
        thumbnail_tags, _ = layout.read_directory(exif, pointer_offset)
        strip_offsets = layout.decode_values(thumbnail_tags.get(Tag.StripOffsets))
        strip_sizes = layout.decode_values(thumbnail_tags.get(Tag.StripByteCounts))
        for start, size in zip(strip_offsets, strip_sizes, strict=False):
            updated[start : start + size] = bytes(len(exif[start : start + size]))
        updated[pointer_offset : pointer_offset + _POINTER_SIZE] = bytes(_POINTER_SIZE)
    return bytes(updated)


def _limit_rational(numerator: int, denominator: int) -> tuple[int, int]:
    """Approximate a ratio by one whose numerator fits in 32 bits."""
    divisor = numerator // 2**32 + 1
    return numerator // divisor, max(denominator // divisor, min(denominator, 1))


def _read_tags(exif: bytes) -> tuple[TiffLayout, Directory]:
    """Return the layout, and the first directory merged with its non-GPS subdirectories."""
    layout = TiffLayout.from_header(exif)
    tags, _ = layout.read_directory(exif)
    for pointer_tag in (IFD.Exif, IFD.Interop):
        if isinstance(subdirectory := tags.get(pointer_tag), dict):
            tags = subdirectory | tags
    return layout, tags
