"""Extended XMP, by which JPEG stores a packet that exceeds one segment.

The standard packet names the extension by its MD5 digest. Each part of the extension starts with
that digest, the extension's size and the part's offset.
"""

__lazy_modules__ = ["hashlib", "xml.dom.minidom", "dpe_cli.io.metadata.xmp_document"]

import hashlib
import struct
from collections.abc import Sequence
from xml.dom.minidom import Attr, Document, Element, parseString

from dpe_cli.io.metadata.xmp_document import (
    RDF_NAMESPACE,
    iterate_properties,
    parse_packet,
    serialize_packet,
)

_MAX_PACKET_BYTES = 65502
_PART_BYTES = 65400
_PART_HEADER = struct.Struct(">32sII")

_EMPTY_PACKET = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="%s"></rdf:RDF></x:xmpmeta>'
    % RDF_NAMESPACE.encode()
)
_MAX_REFERENCE_BYTES = 256


def merge_packets(
    packets: Sequence[bytes], parts: Sequence[bytes]
) -> tuple[bytes | None, list[str]]:
    """Merge a file's standard `packets` and the extension `parts` into one packet.

    Returns:
        The packet or None, and the name of any XMP that is malformed and therefore dropped.
    """
    if len(packets) < 2 and not parts:
        return (packets[0] if packets else None), []
    first_packet, *other_packets = [*packets] or [_EMPTY_PACKET]
    # Parts with another digest remain from an earlier version of the metadata.
    current_parts = [part for part in parts if part[:32] in first_packet] or parts
    if current_parts:
        sorted_parts = sorted(set(current_parts), key=lambda part: part[36 : _PART_HEADER.size])
        other_packets.append(b"".join(part[_PART_HEADER.size :] for part in sorted_parts))
    document, *others = map(parse_packet, [first_packet, *other_packets])
    if not document or not (roots := document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")):
        return first_packet, ["malformed XMP"]
    for other in filter(None, others):
        for description in _find_descriptions(other):
            roots[0].appendChild(_declare_inherited_namespaces(description))
    return serialize_packet(document), [] if all(others) else ["malformed XMP"]


def split_packet(packet: bytes) -> tuple[bytes, list[bytes]]:
    """Return the standard packet, and the parts of an extension with the largest properties."""
    if len(packet) <= _MAX_PACKET_BYTES:
        return packet, []
    standard, extension = parse_packet(packet), parse_packet(packet)
    if standard and extension and _move_largest_properties(standard, extension):
        packet = serialize_packet(extension)
    else:
        standard = parseString(_EMPTY_PACKET)
    digest = hashlib.md5(packet, usedforsecurity=False).hexdigest().upper().encode()
    root = standard.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")[0]
    reference = root.appendChild(standard.createElement(f"{root.prefix}:Description"))
    reference.setAttribute(f"{root.prefix}:about", "")
    reference.setAttribute("xmlns:xmpNote", "http://ns.adobe.com/xmp/note/")
    reference.setAttribute("xmpNote:HasExtendedXMP", digest.decode())
    return serialize_packet(standard), [
        _PART_HEADER.pack(digest, len(packet), offset) + packet[offset : offset + _PART_BYTES]
        for offset in range(0, len(packet), _PART_BYTES)
    ]


def _move_largest_properties(standard: Document, extension: Document) -> bool:
    """Leave each property in one of two equal documents, and return whether `standard` fits."""
    standard_properties, extension_properties = (
        [
            (parent, node)
            for parent in _find_descriptions(each)
            for node in iterate_properties(parent)
        ]
        for each in (standard, extension)
    )
    sizes = [
        len((node.value if isinstance(node, Attr) else node.toxml()).encode())
        for _, node in standard_properties
    ]
    excess = len(serialize_packet(standard)) + _MAX_REFERENCE_BYTES - _MAX_PACKET_BYTES
    for index in sorted(range(len(sizes)), key=lambda each: -sizes[each]):
        parent, node = (standard_properties if excess > 0 else extension_properties)[index]
        excess -= sizes[index]
        if isinstance(node, Attr):
            parent.removeAttributeNode(node)
        else:
            parent.removeChild(node)
    # The extension has no packet wrapper.
    for child in list(extension.childNodes):
        if not isinstance(child, Element):
            extension.removeChild(child)
    return bool(sizes) and excess <= 0


def _find_descriptions(document: Document) -> list[Element]:
    """Return the top-level `rdf:Description` elements, which contain the properties."""
    roots = document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")
    return [child for root in roots for child in root.childNodes if isinstance(child, Element)]


def _declare_inherited_namespaces(element: Element) -> Element:
    ancestor = element.parentNode
    while isinstance(ancestor, Element):
        for name, value in ancestor.attributes.items():
            if name.startswith("xmlns:") and not element.hasAttribute(name):
                element.setAttribute(name, value)
        ancestor = ancestor.parentNode
    return element
