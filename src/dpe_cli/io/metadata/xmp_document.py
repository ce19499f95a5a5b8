"""XMP as a DOM tree, for the edits that depend on its structure. Namespace prefixes are kept."""

import re
from collections.abc import Iterator
from xml.dom import minidom
from xml.dom.minidom import Attr, Document, Element, Text
from xml.parsers.expat import ExpatError

RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"


def parse_packet(packet: bytes) -> Document | None:
    """Return the tree of `packet`, or None if it is not well-formed XML."""
    try:
        return minidom.parseString(packet.strip(b"\0 \t\r\n"))
    except (ExpatError, LookupError, ValueError):
        return None


def serialize_packet(document: Document) -> bytes:
    """Return `document` as UTF-8, without an XML declaration."""
    text = "".join(node.toxml() for node in document.childNodes)
    # Python 3.12 does not escape the line breaks in attributes, which a parser turns into spaces.
    return re.sub('="[^"<]*"', lambda match: match[0].replace("\n", "&#10;"), text).encode()


def iterate_properties(element: Element) -> Iterator[Attr | Element]:
    """Yield the properties or structure fields of `element`: its attributes and children."""
    for attribute in element.attributes.values():
        if attribute.prefix not in (None, "xmlns", "xml", "rdf"):
            yield attribute
    yield from (child for child in element.childNodes if isinstance(child, Element))


def get_value(node: Attr | Element) -> str:
    """Return the text of a simple property, in either of its two forms."""
    return "".join(child.data for child in node.childNodes if isinstance(child, Text)).strip()


def set_value(node: Attr | Element, value: str) -> None:
    """Replace the text of a simple property that is not empty."""
    if isinstance(node, Attr):
        node.value = value
    else:
        next(child for child in node.childNodes if isinstance(child, Text)).replaceWholeText(value)
