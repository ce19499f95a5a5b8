"""The marker structure of a JPEG stream, which shows where an image ends and if it is complete."""

import math
import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

DHT, EOI, SOS, DQT, DNL, DRI, APP0, COM = 0xC4, 0xD9, 0xDA, 0xDB, 0xDC, 0xDD, 0xE0, 0xFE
"""The second bytes of markers. APPn is `APP0 + n`."""

MAX_PAYLOAD_BYTES = 2**16 - 3

MPF_PREFIX, MPF_ENTRY_TAG = b"MPF\0", 0xB002
"""The prefix of the Multi-Picture Format segment, and the tag of its list of images."""

_DAC = 0xCC
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {DHT, _DAC}
_CODING_MARKERS = _FRAME_MARKERS | {DHT, _DAC, SOS, DQT, DRI}
_METADATA_MARKERS = frozenset(range(APP0, APP0 + 16)) | {COM}

_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
"""Any marker but the restart markers, which are part of the entropy-coded data."""

_COEFFICIENT_COUNT = 64
_JFIF_PAYLOAD = b"JFIF\0\1\1\0\0\1\0\1\0\0"


class Segment(NamedTuple):
    """A marker segment, with the entropy-coded data that follows it if it is a scan header."""

    marker: int
    payload: bytes
    scan_data: bytes = b""

    def encode(self) -> bytes:
        """Return the marker, the length, `payload` and `scan_data`."""
        header = struct.pack(">BBH", 0xFF, self.marker, len(self.payload) + 2)
        return header + self.payload + self.scan_data


class Frame(NamedTuple):
    """The fields of a frame header, with each component's sampling factors by its identifier."""

    marker: int
    bit_depth: int
    height: int
    width: int
    component_count: int
    sampling_factors: dict[int, tuple[int, int]]

    @property
    def is_sequential(self) -> bool:
        """Whether each scan codes all DCT coefficients of its components."""
        return self.marker & 3 < 2

    @property
    def is_progressive(self) -> bool:
        """Whether each scan codes a range of coefficients, or one more bit of them."""
        return self.marker & 3 == 2

    @property
    def is_arithmetic(self) -> bool:
        """Whether the entropy coding is arithmetic instead of Huffman."""
        return bool(self.marker & 8)

    def count_units(self, scan_header: bytes) -> int:
        """Return the number of minimum coded units (MCUs) in the scan with `scan_header`."""
        first_component, *other_components = scan_header[1:-3:2]
        factors = (1, 1) if other_components else self.sampling_factors[first_component]
        max_factors = map(max, zip(*self.sampling_factors.values(), strict=True))
        block_side = 8 if self.is_sequential or self.is_progressive else 1
        axes = zip((self.width, self.height), factors, max_factors, strict=True)
        return math.prod(math.ceil(side * own / (block_side * top)) for side, own, top in axes)


@dataclass(frozen=True)
class JpegStream:
    """One JPEG image.

    Attributes:
        frame: The frame header.
        segments: All segments in file order, without the extraneous bytes between them.
        end_offset: The offset of the first byte after the image.
        has_end_marker: Whether the image ends with EOI, which some cameras omit.
    """

    frame: Frame
    segments: list[Segment]
    end_offset: int
    has_end_marker: bool

    def find_payloads(self, marker: int, prefix: bytes = b"") -> list[bytes]:
        """Return the payloads of the `marker` segments that start with `prefix`, without it."""
        return [
            segment.payload[len(prefix) :]
            for segment in self.segments
            if segment.marker == marker and segment.payload.startswith(prefix)
        ]

    def encode_without_metadata(self) -> bytes:
        """Return a stream of the same pixels, with conforming values in the unused header fields.

        libjpeg reports only its first warning, so one about those fields would hide corrupt data.
        """
        # The presence of JFIF and Adobe segments selects the color space.
        segments = [Segment(APP0, _JFIF_PAYLOAD)] if self.find_payloads(APP0, b"JFIF\0") else []
        for segment in self.segments:
            marker, payload, _ = segment
            if marker == SOS and self.frame.is_sequential:
                segments.append(segment._replace(payload=payload[:-3] + b"\0\x3f\0"))
            elif marker == self.frame.marker:
                height = self.frame.height.to_bytes(2)
                segments.append(Segment(marker, payload[:1] + height + payload[3:]))
            elif marker in _CODING_MARKERS or (marker, payload[:5]) == (APP0 + 14, b"Adobe"):
                segments.append(segment)
        return b"".join([b"\xff\xd8", *map(Segment.encode, segments), b"\xff\xd9"])


def parse_stream(content: bytes, start: int = 0) -> JpegStream:
    """Parse the image whose SOI marker is at offset `start`.

    Raises:
        ValueError: A header or a scan is missing, or a marker is invalid.
    """
    segments: list[Segment] = []
    frame, offset, has_end_marker = None, start + 2, False
    missing_coefficients: set[tuple[int, int]] = set()
    missing_components: set[int] = set()
    while match := _MARKER_PATTERN.search(content, offset):
        marker, payload_start = match[0][1], match.end() + 2
        if has_end_marker := marker == EOI:
            offset = match.end()
            break
        stop = match.end() + int.from_bytes(content[match.end() : payload_start])
        is_valid = marker in _CODING_MARKERS | _METADATA_MARKERS | {DNL} and stop <= len(content)
        if frame and not missing_coefficients:
            # If EOI is missing, this may be trailing data that resembles a marker.
            if not is_valid or marker in _CODING_MARKERS or content[stop : stop + 1] != b"\xff":
                break
        elif not is_valid:
            raise ValueError(f"invalid or incomplete segment 0x{marker:02X} at offset {offset}")
        payload, scan_data, offset = content[payload_start:stop], b"", stop
        if marker in _FRAME_MARKERS and len(payload) > 6:
            frame, missing_components = _parse_frame(marker, payload), set(payload[6::3])
            missing_coefficients = _list_coefficients(payload[6::3], 0, _COEFFICIENT_COUNT - 1)
        elif marker == DNL and frame and not frame.height:
            frame = frame._replace(height=int.from_bytes(payload))
        elif marker == SOS and frame and len(payload) > 5:
            next_match = _MARKER_PATTERN.search(content, stop)
            offset = next_match.start() if next_match else len(content)
            scan_data = content[stop:offset].rstrip(b"\xff")
            missing_components -= set(payload[1:-3:2])
            missing_coefficients -= _find_completed_coefficients(frame, payload)
        segments.append(Segment(marker, payload, scan_data))
    if not frame:
        raise ValueError("no frame header")
    # A progressive encoder may omit refinements, but arithmetic coding cannot reveal truncation.
    if missing_components or (not has_end_marker and (missing_coefficients or frame.is_arithmetic)):
        raise ValueError("the file ends before its last scan")
    return JpegStream(frame, segments, offset, has_end_marker)


def _parse_frame(marker: int, payload: bytes) -> Frame:
    bit_depth, height, width, component_count = struct.unpack_from(">BHHB", payload)
    components = zip(payload[6::3], payload[7::3], strict=False)
    factors = {component: divmod(factor_pair, 16) for component, factor_pair in components}
    return Frame(marker, bit_depth, height, width, component_count, factors)


def _find_completed_coefficients(frame: Frame, scan_header: bytes) -> set[tuple[int, int]]:
    """Return the coefficients whose least significant bit a scan codes."""
    components, (first_index, last_index, bit_positions) = scan_header[1:-3:2], scan_header[-3:]
    if not frame.is_progressive:
        return _list_coefficients(components, 0, _COEFFICIENT_COUNT - 1)
    return set() if bit_positions & 15 else _list_coefficients(components, first_index, last_index)


def _list_coefficients(
    components: bytes, first_index: int, last_index: int
) -> set[tuple[int, int]]:
    return {(each, index) for each in components for index in range(first_index, last_index + 1)}
