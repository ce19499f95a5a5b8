"""Transformation of the image regions in XMP, such as tagged faces.

Regions refer to the stored pixels, before their orientation is applied.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from xml.dom.minidom import Attr, Element

from dpe_cli.io.metadata.geometry import PixelTransform
from dpe_cli.io.metadata.xmp_document import (
    RDF_NAMESPACE,
    get_value,
    iterate_properties,
    parse_packet,
    serialize_packet,
    set_value,
)

type _Fields = Mapping[str, Attr | Element]


def transform_regions(packet: bytes, transform: PixelTransform) -> bytes:
    """Transform the MWG, ACDSee, Microsoft and IPTC regions, and the EXIF subject area."""
    if not (document := parse_packet(packet)):
        return packet
    for structure in document.getElementsByTagName("*"):
        for node in iterate_properties(structure):
            # A region with missing or non-numeric coordinates is left as it is.
            with suppress(KeyError, ValueError, TypeError):
                _transform_property(node, transform)
    return serialize_packet(document)


def _transform_property(node: Attr | Element, transform: PixelTransform) -> None:
    match node.localName, node:
        case "Rectangle", _ if "microsoft.com/photo" in (node.namespaceURI or ""):
            left, top, width, height = map(float, get_value(node).split(","))
            rectangle = transform.map_rectangle(left, top, width, height, is_relative=True)
            set_value(node, ", ".join(map(_format_number, rectangle)))
        case "Regions", Element() as element:
            _transform_mwg_regions(element, transform)
        case "RegionBoundary", Element() as element:
            _transform_iptc_boundary(element, transform)
        case "SubjectArea" | "SubjectLocation", Element() as element:
            items = element.getElementsByTagNameNS(RDF_NAMESPACE, "li")
            values = transform.map_subject_area(tuple(int(get_value(item)) for item in items))
            for item, value in zip(items, values, strict=True):
                set_value(item, str(value))


def _transform_mwg_regions(regions: Element, transform: PixelTransform) -> None:
    """Transform areas that are given by their center, and the size that they apply to."""
    structures = list(_iterate_structures(regions))
    for fields in structures:
        if "x" not in fields and {"w", "h"} <= fields.keys():
            width, height = (float(get_value(fields[name])) for name in "wh")
            # Some writers refer to the displayed image instead, as a transposed size reveals.
            if (
                transform.is_transposed
                and (width - height) * (transform.width - transform.height) > 0
            ):
                transform = replace(transform, orientation=1)
            _update_fields(fields, ("w", "h"), transform.map_size)
    for fields in structures:
        if "x" in fields:
            is_relative = "unit" not in fields or get_value(fields["unit"]) != "pixel"
            _update_fields(
                fields, ("x", "y"), partial(transform.map_point, is_relative=is_relative)
            )
            if "w" in fields:
                _update_fields(
                    fields, ("w", "h"), partial(transform.map_size, is_relative=is_relative)
                )
            if "d" in fields and not is_relative:
                _update_fields(fields, ("d",), lambda diameter: [diameter * transform.scale])


def _transform_iptc_boundary(boundary: Element, transform: PixelTransform) -> None:
    """Transform a rectangle, a circle or the vertices of a polygon."""
    structures = list(_iterate_structures(boundary))
    is_relative = any(
        get_value(each["rbUnit"]) == "relative" for each in structures if "rbUnit" in each
    )
    # A relative radius is a fraction of the image's width.
    relative_factor = transform.height / transform.width if transform.is_transposed else 1
    radius_factor = relative_factor if is_relative else transform.scale
    for fields in structures:
        if "rbW" in fields:
            map_rectangle = partial(transform.map_rectangle, is_relative=is_relative)
            _update_fields(fields, ("rbX", "rbY", "rbW", "rbH"), map_rectangle)
        elif "rbX" in fields:
            _update_fields(
                fields, ("rbX", "rbY"), partial(transform.map_point, is_relative=is_relative)
            )
        if "rbRx" in fields:
            _update_fields(fields, ("rbRx",), lambda radius: [radius * radius_factor])


def _iterate_structures(root: Element) -> Iterator[_Fields]:
    """Yield the fields, by local name, of `root` and of each of its descendants."""
    for element in [root, *root.getElementsByTagName("*")]:
        yield {str(node.localName): node for node in iterate_properties(element)}


def _update_fields(
    fields: _Fields, names: Sequence[str], function: Callable[..., Sequence[float]]
) -> None:
    values = function(*(float(get_value(fields[name])) for name in names))
    for name, value in zip(names, values, strict=True):
        set_value(fields[name], _format_number(value))


def _format_number(value: float) -> str:
    return f"{value:.8f}".rstrip("0").rstrip(".")
