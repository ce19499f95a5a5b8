"""Updates to the XMP properties that restoration invalidates.

Simple properties are edited in place, so a packet without regions keeps all its other bytes.
"""

__lazy_modules__ = ["dpe_cli.io.metadata.xmp_regions"]

import re
from collections.abc import Callable
from decimal import Decimal

from dpe_cli.io.metadata.geometry import PixelTransform
from dpe_cli.io.metadata.xmp_regions import transform_regions

_PREVIEW_PROPERTIES = (
    rb"(?:xmp|xap):Thumbnails|\w*Container:Directory|xmpNote:HasExtendedXMP|hdrgm:\w+"
    rb"|(?:GCamera|Camera):(?:MotionPhoto|MicroVideo)\w*|G(?:Image|Depth):\w+"
)
"""Previews of the input, and references to appended data that is not copied to the output."""

_EMBEDDED_IMAGE_NAMES = {b"GDepth:Data": "depth map", b"GImage:Data": "embedded image"}

_SCALED_PROPERTIES = (
    rb"(?:tiff|exif):(?:FocalPlane)?[XY]Resolution|GPano:\w+Pixels|GPano:LargestValidInteriorRect\w+"
    rb"|drone-dji:Calibrated(?:FocalLength|OpticalCenter[XY])"
)
"""Properties whose values are proportional to the image's size in pixels."""

_REGION_PATTERN = re.compile(
    rb":(?:Regions|Rectangle|RegionBoundary|SubjectArea|SubjectLocation)\b"
)
_VALUE_TEMPLATE = rb"((?:%s)(?:\s*=\s*[\"']|>)\s*)([-+]?\d+(?:\.\d+)?)"
"""Matches an attribute or element up to its value, and then the number at the start of that."""


def get_orientation(xmp: bytes | None) -> int:
    """Return the value of the orientation property, or 1 if it is absent."""
    match = re.search(_VALUE_TEMPLATE % b"tiff:Orientation", xmp or b"")
    return int(float(match[2])) if match else 1


def update_geometry(xmp: bytes, transform: PixelTransform) -> bytes:
    """Update the sizes, resolutions and regions, and reset an orientation that is applied.

    >>> packet = b'<a tiff:ImageWidth="30" tiff:XResolution="72/1"/>'
    >>> update_geometry(packet, PixelTransform(60, 40, scale=2))
    b'<a tiff:ImageWidth="60" tiff:XResolution="144/1"/>'
    """
    if transform.orientation != 1:
        xmp = _replace_numbers(xmp, b"(?:tiff|exif):Orientation", lambda _: 1)
    if transform.is_transposed:
        axis_pattern = rb"(tiff:|exif:FocalPlane)([XY])(?=Resolution)"
        xmp = re.sub(axis_pattern, lambda match: match[1] + b"XY".replace(match[2], b""), xmp)
    xmp = _replace_numbers(xmp, b"tiff:ImageWidth|exif:PixelXDimension", lambda _: transform.width)
    xmp = _replace_numbers(
        xmp, b"tiff:ImageLength|exif:PixelYDimension", lambda _: transform.height
    )
    xmp = _replace_numbers(xmp, _SCALED_PROPERTIES, lambda value: value * transform.scale)
    return transform_regions(xmp, transform) if _REGION_PATTERN.search(xmp) else xmp


def name_embedded_images(xmp: bytes) -> list[str]:
    """Name the images, other than thumbnails, that `remove_previews` removes."""
    return [name for key, name in _EMBEDDED_IMAGE_NAMES.items() if key in xmp]


def remove_previews(xmp: bytes) -> bytes:
    """Remove embedded images, and references to gain maps, depth maps and motion photo videos."""
    element = rb"<(%s)\b(?:[^>]*/>|.*?</\1>)" % _PREVIEW_PROPERTIES
    attribute = rb"\s(?:%s)\s*=\s*(?:\"[^\"]*\"|'[^']*')" % _PREVIEW_PROPERTIES
    return re.sub(element + b"|" + attribute, b"", xmp, flags=re.DOTALL)


def _replace_numbers(
    xmp: bytes, name_pattern: bytes, function: Callable[[Decimal], Decimal | int]
) -> bytes:
    """Apply `function` to the leading number of each attribute or element of a matching name."""
    return re.sub(
        _VALUE_TEMPLATE % name_pattern,
        lambda match: match[1] + str(function(Decimal(match[2].decode()))).encode(),
        xmp,
    )
