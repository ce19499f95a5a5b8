"""The HEIC decoder."""

from dataclasses import replace

import numpy as np
import pillow_heif

from dpe_cli.imaging.image import unpremultiply_alpha, validate_size
from dpe_cli.io.codecs import heif
from dpe_cli.io.codecs.heif_container import Item
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.exif import strip_exif_prefix

_SUPPORTED_ITEM_TYPES = (b"hvc1", b"grid", b"iden", b"iovl", b"tmap")

_MAX_PADDING_SIZE = 127
"""The longest accepted run of zero bytes. HEVC escapes runs of three, so only padding has more."""

_LENGTH_SIZE_OFFSET = 21
"""The offset in `hvcC` of the byte whose low bits give the size of a NAL unit's length field."""


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a HEIC file, with its crop, rotation and mirroring. Over 8 bits become uint16."""
    container = heif.open_container(content, _SUPPORTED_ITEM_TYPES)
    for item_id in heif.find_displayed_ids(container):
        if (item := container.items[item_id]).item_type == b"hvc1":
            _validate_bitstream(item)
    image = pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    validate_size(image.size[0], image.size[1], scale)
    info = image.info
    image_file = ImageFile(
        np.array(image)[:, : image.size[0]],
        info.get("icc_profile"),
        strip_exif_prefix(info["exif"]),
        info.get("xmp"),
        dropped_parts=heif.find_dropped_parts(container),
    )
    nclx = info.get("nclx_profile")
    color_codes = nclx and (nclx["color_primaries"], nclx["transfer_characteristics"])
    image_file = heif.apply_color_properties(image_file, info["bit_depth"], color_codes)
    if image.premultiplied_alpha:
        image_file = replace(image_file, pixels=unpremultiply_alpha(image_file.pixels))
    return heif.update_geometry(image_file, container.primary_item)


def encode_image(_image_file: ImageFile, _quality: int | None) -> bytes:
    """Raise `ValueError`, because HEIC is not one of `WRITABLE_FORMATS`."""
    raise ValueError("the format is read-only")


def _validate_bitstream(item: Item) -> None:
    """Reject HEVC data with missing or zeroed bytes, which libheif decodes without an error."""
    if bytes(_MAX_PADDING_SIZE + 1) in item.data:
        raise ValueError("the HEVC data contains a block of zeros")
    if not (configuration := item.get_property(b"hvcC")):
        return
    length_size, offset = configuration[_LENGTH_SIZE_OFFSET] % 4 + 1, 0
    while (start := offset + length_size) < len(item.data):
        offset = start + int.from_bytes(item.data[offset:start])
    if offset > len(item.data):
        raise EOFError(f"an HEVC NAL unit ends at byte {offset} of {len(item.data)}")
