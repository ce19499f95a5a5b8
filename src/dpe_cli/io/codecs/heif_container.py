"""Reading and writing of the item structure of HEIF (ISO/IEC 23008-12), used by AVIF and HEIC.

The codec libraries expose neither the relations between items nor all of their properties.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.trailer import create_concatenation_error
from dpe_cli.io.formats import ANIMATION_MESSAGE

_SEQUENCE_BRANDS = (b"avis", b"msf1", b"hevc", b"hevx", b"hevm", b"hevs")
_BOX_HEADER = struct.Struct(">I4s")


class Property(NamedTuple):
    """An item property box. A decoder may ignore it unless it is essential."""

    box_type: bytes
    payload: bytes
    is_essential: bool = False


@dataclass
class Item:
    """A coded image, a derived image such as a grid of tiles, or a metadata block.

    Attributes:
        item_type: The four-character code, such as `av01`, `grid` or `Exif`.
        data: The concatenated extents.
        properties: The properties, in the order in which transformations apply.
        references: The IDs of the items that this one refers to, by the type of reference.
        content_type: The media type of a `mime` item.
        is_hidden: Whether viewers must not display the item by itself.
    """

    item_type: bytes
    data: bytes = b""
    properties: list[Property] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)
    content_type: bytes = b""
    is_hidden: bool = False

    def get_property(self, box_type: bytes, prefix: bytes = b"") -> bytes | None:
        """Return what follows `prefix` in the first `box_type` property that starts with it."""
        for each in self.properties:
            if each.box_type == box_type and each.payload.startswith(prefix):
                return each.payload.removeprefix(prefix)
        return None


@dataclass
class Container:
    """The still images of a file.

    Attributes:
        brands: The payload of the `ftyp` box.
        primary_id: The ID of the image that viewers display.
        items: The items by ID.
        alternative_ids: The items that are other renditions of the primary one.
        has_video: Whether the file has a video too, as a motion photo does.
    """

    brands: bytes
    primary_id: int
    items: dict[int, Item]
    alternative_ids: set[int] = field(default_factory=set)
    has_video: bool = False

    @property
    def primary_item(self) -> Item:
        """The image that viewers display."""
        return self.items[self.primary_id]


class _Reader:
    """A cursor over big-endian fields, which raises `EOFError` instead of reading past the end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.remaining = memoryview(data)

    def read_bytes(self, size: int) -> bytes:
        if size > len(self.remaining):
            raise EOFError("a box ends within a field")
        result, self.remaining = self.remaining[:size], self.remaining[size:]
        return bytes(result)

    def read_integer(self, size: int) -> int:
        return int.from_bytes(self.read_bytes(size))

    def read_version_and_flags(self) -> tuple[int, int]:
        return self.read_integer(1), self.read_integer(3)

    def read_boxes(self) -> Iterator[tuple[bytes, "_Reader"]]:
        """Yield the type and the payload of each remaining box, up to any invalid trailer."""
        while (available_size := len(self.remaining)) >= _BOX_HEADER.size:
            size, box_type = _BOX_HEADER.unpack(self.read_bytes(_BOX_HEADER.size))
            size = self.read_integer(8) if size == 1 else size or available_size
            payload_size = size - (available_size - len(self.remaining))
            if payload_size < 0:
                return
            payload, self.remaining = self.remaining[:payload_size], self.remaining[payload_size:]
            yield box_type, _Reader(payload)


def parse_container(content: bytes) -> Container:
    """Parse the items of a file, or raise `DpeError` for a sequence or concatenated files."""
    top_level: dict[bytes, _Reader] = {}
    for box_type, box in _Reader(content).read_boxes():
        if top_level.setdefault(box_type, box) is not box and box_type == b"meta":
            raise create_concatenation_error()
    brands = bytes(top_level[b"ftyp"].remaining)
    has_sequence = b"moov" in top_level
    meta = _Reader(top_level[b"meta"].remaining[4:] if b"meta" in top_level else b"")
    boxes = dict(meta.read_boxes())
    if has_sequence and (brands.startswith(_SEQUENCE_BRANDS) or b"pitm" not in boxes):
        raise DpeError(ANIMATION_MESSAGE)
    if b"mini" in top_level:
        raise DpeError("unsupported low-overhead HEIF container; convert the image to PNG")
    if not boxes.keys() >= {b"pitm", b"iinf", b"iloc", b"iprp"}:
        raise ValueError("the meta box is missing or incomplete")

    version, _ = boxes[b"pitm"].read_version_and_flags()
    primary_id = boxes[b"pitm"].read_integer(4 if version else 2)
    declared_items = dict(_read_items(boxes[b"iinf"]))
    # Groups of items can have properties and references too. Those are discarded.
    items = defaultdict(lambda: Item(b""), declared_items)
    item_data = bytes(boxes[b"idat"].remaining) if b"idat" in boxes else b""
    for item_id, data in _read_extents(boxes[b"iloc"], content, item_data):
        items[item_id].data = data
    for item_id, item_property in _read_properties(boxes[b"iprp"]):
        items[item_id].properties.append(item_property)
    if b"iref" in boxes:
        for item_id, reference_type, target_ids in _read_references(boxes[b"iref"]):
            items[item_id].references.setdefault(reference_type, []).extend(target_ids)
    input_ids = {each for item in items.values() for each in item.references.get(b"dimg", ())}
    if missing_ids := {primary_id, *input_ids} - declared_items.keys():
        raise ValueError(f"item {min(missing_ids)} is not declared")
    groups = _read_alternative_groups(boxes[b"grpl"]) if b"grpl" in boxes else ()
    alternative_ids = {item_id for group in groups if primary_id in group for item_id in group}
    has_video = has_sequence or b"mpvd" in top_level
    return Container(brands, primary_id, declared_items, alternative_ids - {primary_id}, has_video)


def _read_items(iinf: _Reader) -> Iterator[tuple[int, Item]]:
    version, _ = iinf.read_version_and_flags()
    iinf.read_bytes(4 if version else 2)
    for _, entry in iinf.read_boxes():
        version, flags = entry.read_version_and_flags()
        item_id = entry.read_integer(4 if version > 2 else 2)
        entry.read_bytes(2)
        item_type = entry.read_bytes(4)
        _name, content_type, *_ = [*bytes(entry.remaining).split(b"\0"), b""]
        yield item_id, Item(item_type, content_type=content_type, is_hidden=bool(flags & 1))


def _read_extents(iloc: _Reader, content: bytes, item_data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each item's ID and data, from the file's `content` or the `idat` box's `item_data`."""
    version, _ = iloc.read_version_and_flags()
    offset_size, length_size = divmod(iloc.read_integer(1), 16)
    base_offset_size, index_size = divmod(iloc.read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    for _ in range(iloc.read_integer(id_size)):
        item_id = iloc.read_integer(id_size)
        source = item_data if version and iloc.read_integer(2) == 1 else content
        iloc.read_bytes(2)
        base_offset = iloc.read_integer(base_offset_size)
        data = bytearray()
        for _ in range(iloc.read_integer(2)):
            iloc.read_bytes(index_size if version else 0)
            start = base_offset + iloc.read_integer(offset_size)
            stop = start + length if (length := iloc.read_integer(length_size)) else len(source)
            if stop > len(source) or len(data) + stop - start > len(source):
                raise EOFError(f"item {item_id} ends at byte {stop} of {len(source)}")
            data += source[start:stop]
        yield item_id, bytes(data)


def _read_properties(iprp: _Reader) -> Iterator[tuple[int, Property]]:
    """Yield the associations of all `ipma` boxes. Some encoders write one for each item."""
    properties: list[Property] = []
    for box_type, box in iprp.read_boxes():
        if box_type == b"ipco":
            properties = [Property(name, bytes(each.remaining)) for name, each in box.read_boxes()]
        elif box_type == b"ipma":
            version, flags = box.read_version_and_flags()
            size = 2 if flags & 1 else 1
            for _ in range(box.read_integer(4)):
                item_id = box.read_integer(4 if version else 2)
                for _ in range(box.read_integer(1)):
                    is_essential, number = divmod(box.read_integer(size), 2 ** (8 * size - 1))
                    if number:
                        item_property = properties[number - 1]
                        yield item_id, item_property._replace(is_essential=bool(is_essential))


def _read_references(iref: _Reader) -> Iterator[tuple[int, bytes, list[int]]]:
    id_size = 4 if iref.read_version_and_flags()[0] else 2
    for reference_type, box in iref.read_boxes():
        item_id, target_count = box.read_integer(id_size), box.read_integer(2)
        yield item_id, reference_type, [box.read_integer(id_size) for _ in range(target_count)]


def _read_alternative_groups(grpl: _Reader) -> Iterator[list[int]]:
    for group_type, box in grpl.read_boxes():
        if group_type == b"altr":
            box.read_bytes(8)
            yield [box.read_integer(4) for _ in range(box.read_integer(4))]


def encode_container(container: Container) -> bytes:
    """Serialize the brands and the items. Item IDs must fit in 16 bits."""
    file_type = encode_box(b"ftyp", container.brands)
    data_offset = len(file_type) + len(_encode_meta(container, 0)) + _BOX_HEADER.size
    media_data = encode_box(b"mdat", *(item.data for item in container.items.values()))
    return file_type + _encode_meta(container, data_offset) + media_data


def encode_box(box_type: bytes, *payload_parts: bytes) -> bytes:
    r"""Return a box whose payload is the concatenation of `payload_parts`.

    >>> encode_box(b"free", b"a", b"b")
    b'\x00\x00\x00\nfreeab'
    """
    payload = b"".join(payload_parts)
    return _BOX_HEADER.pack(_BOX_HEADER.size + len(payload), box_type) + payload


def _encode_meta(container: Container, data_offset: int) -> bytes:
    """Return the `meta` box for items whose data is contiguous from `data_offset` on."""
    locations, entries, references, associations = [], [], [], []
    numbers_by_box: dict[bytes, int] = {}
    for item_id, item in container.items.items():
        locations.append(struct.pack(">HHHII", item_id, 0, 1, data_offset, len(item.data)))
        data_offset += len(item.data)
        entry = struct.pack(">B2x?H2x4sx", 2, item.is_hidden, item_id, item.item_type)
        entries.append(encode_box(b"infe", entry, item.content_type and item.content_type + b"\0"))
        for reference_type, ids in item.references.items():
            payload = struct.pack(f">HH{len(ids)}H", item_id, len(ids), *ids)
            references.append(encode_box(reference_type, payload))
        numbers = [
            numbers_by_box.setdefault(encode_box(box_type, payload), len(numbers_by_box) + 1)
            | is_essential << 15
            for box_type, payload, is_essential in item.properties
        ]
        if numbers:
            associations.append(struct.pack(f">HB{len(numbers)}H", item_id, len(numbers), *numbers))
    return encode_box(
        b"meta",
        bytes(4),
        encode_box(b"hdlr", struct.pack(">8x4s13x", b"pict")),
        encode_box(b"pitm", struct.pack(">4xH", container.primary_id)),
        encode_box(b"iloc", struct.pack(">4xBxH", 0x44, len(locations)), *locations),
        encode_box(b"iinf", struct.pack(">4xH", len(entries)), *entries),
        encode_box(b"iref", bytes(4), *references) if references else b"",
        encode_box(
            b"iprp",
            encode_box(b"ipco", *numbers_by_box),
            encode_box(b"ipma", struct.pack(">II", 1, len(associations)), *associations),
        ),
    )
