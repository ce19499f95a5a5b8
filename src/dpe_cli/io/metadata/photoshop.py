"""Photoshop image resources, which contain the IPTC records in JPEG and often in PNG and TIFF."""

import struct

_SIGNATURE = b"8BIM"
_IPTC_ID = 0x0404
_PATH_IDS = range(2000, 2998)


def extract_iptc(block: bytes) -> bytes | None:
    """Return the IPTC records of `block`, which is either image resources or the records alone.

    >>> extract_iptc(wrap_iptc(b"odd")), extract_iptc(b"")
    (b'odd', None)
    """
    if block.startswith(b"\x1c"):
        return block
    return _parse_resources(block).get(_IPTC_ID) or None


def wrap_iptc(iptc: bytes) -> bytes:
    """Return an image resource that contains the records `iptc`."""
    return struct.pack(">4sHHI", _SIGNATURE, _IPTC_ID, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def name_dropped_resources(block: bytes) -> list[str]:
    """Name the user's content in `block`. The other resources are application settings."""
    return ["Photoshop paths"] if any(key in _PATH_IDS for key in _parse_resources(block)) else []


def _parse_resources(block: bytes) -> dict[int, bytes]:
    """Return the data of each resource by its identifier. Names and data have even sizes."""
    resources, offset = {}, 0
    while block.startswith(_SIGNATURE, offset) and offset + 12 <= len(block):
        resource_id, name_size = struct.unpack_from(">HB", block, offset + 4)
        start = offset + 12 + name_size // 2 * 2
        size = int.from_bytes(block[start - 4 : start])
        resources[resource_id] = block[start : start + size]
        offset = start + size + size % 2
    return resources
