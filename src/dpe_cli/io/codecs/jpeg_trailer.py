"""Classification of the data after a JPEG image: a part of the same photo, or another file."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from PIL.ExifTags import Base as Tag

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.jpeg_stream import APP0, MPF_ENTRY_TAG, MPF_PREFIX, JpegStream, parse_stream
from dpe_cli.io.codecs.trailer import PADDING_BYTES, create_concatenation_error, inspect_trailer
from dpe_cli.io.metadata import exif
from dpe_cli.io.metadata.ifd import Entry, TiffLayout

_IMAGE_START_PATTERN = re.compile(rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]")
_GAIN_MAP_PATTERN = re.compile(rb"hdr-gain-map|HDRGainMap|hdrgainmap|iso:ts:21496")
_DEPTH_MAP_PATTERN = re.compile(rb"depth(map|data)|Semantic\W+Depth", re.IGNORECASE)
_SAMSUNG_TRAILER_END = b"SEFT"

_MP_ENTRY_SIZE = 16
_PREVIEW_CLASS, _VIEW_CLASS = 1, 2
"""The most significant bytes of image types in a Multi-Picture Format (MPF) index."""


def find_appended_parts(content: bytes, primary: JpegStream) -> list[str]:
    """Return the names of the parts that follow `primary`, the first image in `content`.

    Raises:
        DpeError: The content is a concatenation of files, or has multiple views.
    """
    image_classes = _read_mpf_classes(primary)
    if (view_count := image_classes.count(_VIEW_CLASS)) > 1:
        raise DpeError(
            f"the file contains multiple images ({view_count} views); save each as a separate file"
        )
    part_names, offset = [], primary.end_offset
    for index, (start, image) in enumerate(_iterate_images(content, offset), 1):
        preceding_data, offset = content[offset:start], image.end_offset
        if _is_separate_file(image, index, primary, preceding_data):
            raise create_concatenation_error()
        part_names += inspect_trailer(preceding_data)
        part_names.append(_name_image(image, image_classes[index : index + 1] == [_PREVIEW_CLASS]))
    return part_names + inspect_trailer(content[offset:])


def _iterate_images(content: bytes, offset: int) -> Iterator[tuple[int, JpegStream]]:
    """Yield each JPEG image from `offset` on, after its start offset."""
    while match := _IMAGE_START_PATTERN.search(content, offset):
        offset = match.end()
        with suppress(ValueError):
            image = parse_stream(content, match.start())
            offset = image.end_offset
            yield match.start(), image


def _is_separate_file(
    image: JpegStream, index: int, primary: JpegStream, preceding_data: bytes
) -> bool:
    """Return whether `image`, which follows `index` images and `preceding_data`, is a file."""
    if _count_declared_images(image) > 1:
        return True
    if index < _count_declared_images(primary):
        return False
    if not _ends_at_file_boundary(preceding_data):
        # Vendor trailers embed versions of the same photo.
        times = {_read_exif_field(each, Tag.DateTimeOriginal) for each in (image, primary)}
        return image.has_end_marker and len(times - {b""}) > 1
    if image.frame.width * image.frame.height >= primary.frame.width * primary.frame.height:
        return True
    # Cameras that predate MPF append a preview without EXIF, which only the maker note declares.
    is_preview = _read_exif_field(primary, Tag.Make) and not _read_exif_field(image, Tag.Make)
    return not (is_preview or _GAIN_MAP_PATTERN.search(_join_metadata(image)))


def _ends_at_file_boundary(data: bytes) -> bool:
    """Return whether `data` is only padding, or ends with a whole video or Samsung trailer."""
    offset = data.find(b"ftyp") - 4
    while 0 <= offset < len(data) - 8 and (size := int.from_bytes(data[offset : offset + 4])) >= 8:
        offset += size
    remainder = data[offset:] if 0 < offset <= len(data) else data
    return not remainder.strip(PADDING_BYTES) or data.endswith(_SAMSUNG_TRAILER_END)


def _count_declared_images(image: JpegStream) -> int:
    """Count the images, including `image`, that its MPF index or its XMP lists."""
    xmp = b"".join(image.find_payloads(APP0 + 1, b"http://ns.adobe.com/"))
    item_count = len(re.findall(rb"Item:Mime\W+image/", xmp))
    # Xiaomi appends the unblurred version of a portrait, and its depth map.
    xiaomi_count = 3 if b"MiCamera" in xmp and _DEPTH_MAP_PATTERN.search(xmp) else 0
    return max(len(_read_mpf_classes(image)), item_count, xiaomi_count)


def _read_mpf_classes(image: JpegStream) -> list[int]:
    """Return the most significant type byte of each image in the MPF index of `image`."""
    block = b"".join(image.find_payloads(APP0 + 2, MPF_PREFIX)[:1])
    layout = TiffLayout.from_header(block)
    entry = layout.read_directory(block)[0].get(MPF_ENTRY_TAG)
    if not isinstance(entry, Entry) or len(entry.data) % _MP_ENTRY_SIZE:
        return []
    entries = struct.iter_unpack(f"{layout.byte_order}I12x", entry.data)
    return [attributes >> 16 & 0xFF for (attributes,) in entries]


def _read_exif_field(image: JpegStream, tag: int) -> bytes:
    return exif.get_field(b"".join(image.find_payloads(APP0 + 1, exif.EXIF_PREFIX)), tag)


def _join_metadata(image: JpegStream) -> bytes:
    return b"".join(segment.payload for segment in image.segments)


def _name_image(image: JpegStream, is_preview: bool) -> str:
    metadata = _join_metadata(image)
    if _GAIN_MAP_PATTERN.search(metadata):
        return "gain map"
    if _DEPTH_MAP_PATTERN.search(metadata):
        return "depth map"
    return "preview image" if is_preview else "appended image"
