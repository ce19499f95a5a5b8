"""The AVIF codec, for 8, 10 and 12 bits.

imagecodecs codes the pixels, but handles neither EXIF, XMP nor transformations.
"""

import os
import re
import struct
from dataclasses import replace

import imagecodecs
import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import validate_size
from dpe_cli.io.codecs import heif
from dpe_cli.io.codecs.heif_container import (
    Container,
    Item,
    Property,
    encode_container,
    parse_container,
)
from dpe_cli.io.image_file import ImageFile

_DEFAULT_QUALITY = 92
_ENCODER_SPEED = 8

_CODEC = "aom"
"""libaom checks that each tile ends where its data does. dav1d decodes most corrupt tiles."""

_BRANDS = b"avif\0\0\0\0avifmif1miaf"
_SUPPORTED_ITEM_TYPES = (b"av01", b"grid")
_XMP_CONTENT_TYPE = b"application/rdf+xml"

_SRGB_CODES, _UNSPECIFIED_CODES = (1, 13), (2, 2)
"""The ITU-T H.273 codes of the color primaries and the transfer function."""

_SUPPORTED_MATRIX_CODES = (0, 1, 2, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17)
"""The H.273 matrices that libavif converts to RGB. The others are nonlinear or reserved."""


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode an AVIF file, with its crop, rotation and mirroring. Over 8 bits become uint16."""
    container = heif.open_container(content, _SUPPORTED_ITEM_TYPES)
    item = container.primary_item
    width, height = struct.unpack(">4xII", item.get_property(b"ispe") or b"")
    validate_size(width, height)
    output_shape = heif.apply_transforms(np.broadcast_to(0, (height, width)), item.properties).shape
    validate_size(output_shape[1], output_shape[0], scale)

    content = _extract_primary_image(container)
    info = imagecodecs.avif_info(content)
    if (matrix_code := int(info["matrix"])) not in _SUPPORTED_MATRIX_CODES:
        raise DpeError(f"unsupported color matrix (code {matrix_code}); convert the image to PNG")
    pixels = imagecodecs.avif_decode(content, codec=_CODEC)
    # An offset precedes the TIFF header, but some encoders miscount it.
    exif = re.search(rb"(II\*\0|MM\0\*).*", _get_metadata(container, b"Exif") or b"", re.DOTALL)
    image_file = ImageFile(
        np.ascontiguousarray(heif.apply_transforms(pixels, item.properties)),
        info["iccprofile"],
        exif[0] if exif else None,
        _get_metadata(container, b"mime", _XMP_CONTENT_TYPE),
        dropped_parts=heif.find_dropped_parts(container),
    )
    color_codes = int(info["primaries"]), int(info["transfer"])
    image_file = heif.apply_color_properties(image_file, info["bitspersample"], color_codes)
    return heif.update_geometry(image_file, item)


def encode_image(image_file: ImageFile, quality: int | None) -> bytes:
    """Encode a 4:4:4 or gray AVIF file."""
    samples, bit_depth = image_file.pixels, 8
    if samples.dtype == np.uint16:
        bit_depth = 10 if image_file.bit_depth == 10 else 12
        samples = np.rint(samples * np.float32((2**bit_depth - 1) / 65535)).astype(np.uint16)
    default_codes = _UNSPECIFIED_CODES if image_file.icc else _SRGB_CODES
    primaries_code, transfer_code = image_file.hdr_codes or default_codes
    content = imagecodecs.avif_encode(
        np.ascontiguousarray(samples),
        quality or _DEFAULT_QUALITY,
        speed=_ENCODER_SPEED,
        bitspersample=bit_depth,
        pixelformat="yuv444",
        codec=_CODEC,
        primaries=primaries_code,
        transfer=transfer_code,
        iccprofile=image_file.icc,
        numthreads=os.cpu_count(),
    )
    container = parse_container(bytes(content))
    metadata_items = (
        Item(b"Exif", bytes(4) + image_file.exif if image_file.exif else b""),
        Item(b"mime", image_file.xmp or b"", content_type=_XMP_CONTENT_TYPE),
    )
    for item_id, item in enumerate(metadata_items, start=max(container.items) + 1):
        if item.data:
            container.items[item_id] = replace(item, references={b"cdsc": [container.primary_id]})
    return encode_container(container)


def _extract_primary_image(container: Container) -> bytes:
    """Return a conforming file that has only the primary image, without its transformations.

    libavif rejects a whole file for a deviation that other decoders accept, or one in a gain map.
    """
    ids = heif.find_displayed_ids(container)
    items = {}
    for item_id in sorted(ids):
        item = container.items[item_id]
        properties = [each for each in item.properties if each.box_type not in heif.TRANSFORM_TYPES]
        if b"auxl" in item.references and not item.get_property(b"ispe"):
            color_item = container.items[item.references[b"auxl"][0]]
            properties.append(Property(b"ispe", color_item.get_property(b"ispe") or b""))
        references = {key: each for key, each in item.references.items() if set(each) <= set(ids)}
        items[item_id] = replace(item, properties=properties, references=references)
    return encode_container(Container(_BRANDS, container.primary_id, items))


def _get_metadata(
    container: Container, item_type: bytes, content_type: bytes = b""
) -> bytes | None:
    """Return the first item of a type that describes the primary image, or no image at all."""
    for item in container.items.values():
        described_ids = item.references.get(b"cdsc", [container.primary_id])
        has_type = item.item_type == item_type and item.content_type.startswith(content_type)
        if has_type and container.primary_id in described_ids:
            return item.data
    return None
