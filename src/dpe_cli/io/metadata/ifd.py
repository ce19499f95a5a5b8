"""Reading and writing of image file directories (IFDs), the tag tables of TIFF and EXIF.

Libraries rewrite a directory from parsed values. That changes field types and relocates maker
notes, which invalidates the offsets inside them. Here values remain bytes, with their offsets.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
"""TIFF field types."""

_STRUCT_CODES = {1: "B", 2: "B", 3: "H", 4: "I", 5: "II", 6: "b", 7: "B", 8: "h", 9: "i", 10: "ii"}
_STRUCT_CODES |= {11: "f", 12: "d", 13: "I", 16: "Q", 18: "Q", 129: "B"}
"""The `struct` format of one value of each field type."""

_EXIF_POINTER_TAG, _MAKER_NOTE_TAG = 34665, 37500
_POINTER_TAGS = (_EXIF_POINTER_TAG, 34853, 40965)
"""The tags that point to the Exif, GPS and interoperability subdirectories."""

_MAX_PINNED_OFFSET, _MAX_PINNED_END_OFFSET = 16_000, 60_000
"""A maker note that exceeds both is moved, so that the block can still fit in a JPEG segment."""

_MAKER_NOTE_OVERRUN_BYTES = 16
"""Some Nikon cameras declare a size that excludes the end of their maker note."""


class Entry(NamedTuple):
    """One field of a directory.

    Attributes:
        field_type: The TIFF field type, such as `SHORT`.
        value_count: The number of values.
        data: The encoded values.
        entry_offset: The offset from which the entry was read.
        data_offset: The offset from which `data` was read.
        is_pinned: Whether `data` is written separately, at `data_offset`.
    """

    field_type: int
    value_count: int
    data: bytes
    entry_offset: int = 0
    data_offset: int = 0
    is_pinned: bool = False


type Directory = dict[int, Entry | Directory]
"""Entries and subdirectories by tag."""


def pin_maker_note(directory: Directory, source: bytes, start: int) -> tuple[Directory, bytes]:
    """Keep the maker note at its offset, since many contain offsets from the TIFF header.

    Args:
        directory: The first directory of `source`, or a subset of it.
        source: A TIFF file or an EXIF block.
        start: The even offset at which the returned bytes will be written.

    Returns:
        The directory to encode, and an even number of bytes that contain the maker note.
    """
    exif_tags = directory.get(_EXIF_POINTER_TAG)
    if not isinstance(exif_tags, dict) or not isinstance(
        note := exif_tags.get(_MAKER_NOTE_TAG), Entry
    ):
        return directory, b""
    offset, end_offset = note.data_offset, note.data_offset + len(note.data)
    is_too_distant = offset > _MAX_PINNED_OFFSET and end_offset > _MAX_PINNED_END_OFFSET
    if is_too_distant or offset < start or len(note.data) <= 8:
        return directory, b""
    exif_tags = exif_tags | {_MAKER_NOTE_TAG: note._replace(is_pinned=True)}
    data = bytes(offset - start) + source[offset : end_offset + _MAKER_NOTE_OVERRUN_BYTES]
    return directory | {_EXIF_POINTER_TAG: exif_tags}, data + bytes(len(data) % 2)


@dataclass(frozen=True)
class TiffLayout:
    """The byte order and offset width with which directories are encoded.

    Attributes:
        byte_order: `<` for little-endian or `>` for big-endian.
        is_bigtiff: Whether offsets have 64 bits instead of 32.
    """

    byte_order: Literal["<", ">"]
    is_bigtiff: bool = False

    @classmethod
    def from_header(cls, content: bytes) -> Self:
        """Return the layout that the TIFF header at the start of `content` declares."""
        return cls("<" if content[:2] == b"II" else ">", b"+" in content[2:4])

    @property
    def _offset_struct(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("Q" if self.is_bigtiff else "I"))

    @property
    def _count_struct(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("Q" if self.is_bigtiff else "H"))

    @property
    def _entry_struct(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("HHQ8s" if self.is_bigtiff else "HHI4s"))

    def encode_header(self, directory_offset: int) -> bytes:
        """Return a TIFF header whose first directory is at `directory_offset`."""
        byte_order_mark = b"II" if self.byte_order == "<" else b"MM"
        version_fields = (43, 8, 0) if self.is_bigtiff else (42,)
        version = struct.pack(self.byte_order + "H" * len(version_fields), *version_fields)
        return byte_order_mark + version + self.encode_offset(directory_offset)

    def encode_offset(self, offset: int) -> bytes:
        """Return `offset` as 4 bytes, or as 8 in BigTIFF."""
        return self._offset_struct.pack(offset)

    def decode_values(self, entry: Entry | Directory | None) -> tuple[int, ...]:
        """Return an entry's numbers, two for each rational. Other arguments give an empty tuple."""
        if not isinstance(entry, Entry):
            return ()
        codes = _STRUCT_CODES[entry.field_type] * entry.value_count
        return struct.unpack(self.byte_order + codes, entry.data)

    def replace_values(self, entry: Entry, values: Sequence[int]) -> Entry:
        """Return `entry` with `values`, which have the count and range of `decode_values`."""
        codes = _STRUCT_CODES[entry.field_type] * entry.value_count
        return entry._replace(data=struct.pack(self.byte_order + codes, *values))

    def read_directory(
        self, content: bytes, pointer_offset: int | None = None, max_depth: int = 2
    ) -> tuple[Directory, int]:
        """Parse a directory and its subdirectories.

        Entries that point outside `content` are skipped, so that an image with corrupt metadata
        can still be read.

        Args:
            content: A TIFF file or an EXIF block, starting at its header.
            pointer_offset: The offset of the pointer to the directory. None selects the first one.
            max_depth: The number of subdirectory levels to parse.

        Returns:
            The directory, and the offset of its pointer to the next one (0 if that is missing).
        """
        with suppress(struct.error, OverflowError):
            pointer_offset = pointer_offset or self._offset_struct.size
            if start := self._offset_struct.unpack_from(content, pointer_offset)[0]:
                return self.read_directory_at(content, start, max_depth)
        return {}, 0

    def read_directory_at(
        self, content: bytes, start: int, max_depth: int = 2
    ) -> tuple[Directory, int]:
        """Parse the directory at offset `start`, as `read_directory` does."""
        directory: Directory = {}
        pointer_size, entry_size = self._offset_struct.size, self._entry_struct.size
        with suppress(struct.error, OverflowError):
            (entry_count,) = self._count_struct.unpack_from(content, start)
            entries_start = start + self._count_struct.size
            entries_stop = entries_start + entry_size * entry_count
            for entry_offset in range(entries_start, entries_stop, entry_size):
                tag, entry = self._read_entry(content, entry_offset, max_depth)
                if entry:
                    directory[tag] = entry
            if entries_stop + pointer_size <= len(content):
                return directory, entries_stop
        return directory, 0

    def _read_entry(
        self, content: bytes, entry_offset: int, max_depth: int
    ) -> tuple[int, Entry | Directory | None]:
        """Return a tag with its entry or subdirectory, or with None if that is invalid."""
        tag, field_type, value_count, field = self._entry_struct.unpack_from(content, entry_offset)
        field_offset = entry_offset + self._entry_struct.size - len(field)
        if tag in _POINTER_TAGS:
            if not max_depth:
                return tag, None
            return tag, self.read_directory(content, field_offset, max_depth - 1)[0]
        size = value_count * struct.calcsize(self.byte_order + _STRUCT_CODES.get(field_type, ""))
        data_offset = field_offset if size <= len(field) else self._offset_struct.unpack(field)[0]
        if not size or data_offset + size > len(content):
            return tag, None
        data = content[data_offset : data_offset + size]
        return tag, Entry(field_type, value_count, data, entry_offset, data_offset)

    def encode_directory(self, directory: Directory, start: int, next_offset: int = 0) -> bytes:
        """Encode a directory, its values and subdirectories for the even offset `start`.

        `next_offset` is the offset of the next page's directory, or 0 if there is none.
        """
        table, heap = self._count_struct.pack(len(directory)), b""
        entries_size = len(directory) * self._entry_struct.size
        heap_start = start + len(table) + entries_size + self._offset_struct.size
        for tag, entry in sorted(directory.items()):
            field = self.encode_offset(heap_start + len(heap))
            if not isinstance(entry, Entry):
                heap += self.encode_directory(entry, heap_start + len(heap))
                entry = Entry(LONG8 if self.is_bigtiff else LONG, 1, field)
            elif entry.is_pinned:
                field = self.encode_offset(entry.data_offset)
            elif len(entry.data) > len(field):
                heap += entry.data + bytes(len(entry.data) % 2)
            else:
                field = entry.data
            table += self._entry_struct.pack(tag, entry.field_type, entry.value_count, field)
        return table + self.encode_offset(next_offset) + heap

    def encode_block(self, directory: Directory, source: bytes = b"") -> bytes:
        """Encode an EXIF block. `source` is required if `directory` has a maker note from it."""
        header_size = len(self.encode_header(0))
        directory, maker_note = pin_maker_note(directory, source, header_size)
        start = header_size + len(maker_note)
        return self.encode_header(start) + maker_note + self.encode_directory(directory, start)
