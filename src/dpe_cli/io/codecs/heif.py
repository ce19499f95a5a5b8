"""The interpretation of a HEIF container that the AVIF and HEIC codecs share."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, expand_bit_depth, get_color_channels
from dpe_cli.io.codecs.heif_container import Container, Item, Property, parse_container
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import exif, xmp
from dpe_cli.io.metadata.color_profiles import interpret_color_codes

TRANSFORM_TYPES = (b"clap", b"irot", b"imir")

_CORNER_ORDERS = ("abcd", "badc", "dcba", "cdab", "acbd", "cadb", "dbca", "bdac")
"""The pixels of the 2×2 image `abcd` after each EXIF orientation, from 1 to 8."""

_ALPHA_TYPES = (b"auxiliary:alpha", b"hevc:2015:auxid:1")
_PART_NAMES_BY_AUXILIARY_TYPE = {
    b"gainmap": "gain map",
    b"depth": "depth map",
    b"hevc:2015:auxid:2": "depth map",
    b"matte": "segmentation matte",
}
"""The keys are substrings of the URN in an `auxC` property."""

_PART_NAMES_BY_ITEM_TYPE = {b"tmap": "gain map", b"sato": "bit depth extension"}
_HDR_PROPERTY_TYPES = (b"clli", b"mdcv")


def open_container(content: bytes, supported_item_types: Collection[bytes]) -> Container:
    """Parse a HEIF container, and reject an unsupported image type or several independent images.

    Tiles, which some encoders do not hide, and other layers of the primary image do not count.
    """
    container = parse_container(content)
    # If the primary image is a thumbnail, viewers display its source.
    container.primary_id, *_ = container.primary_item.references.get(
        b"thmb", [container.primary_id]
    )
    if any(not item.is_hidden for item in _find_independent_images(container)):
        raise DpeError("the file contains multiple images; save each as a separate file")
    for item_id in find_displayed_ids(container):
        if (item_type := container.items[item_id].item_type) not in supported_item_types:
            name = item_type.decode("latin-1")
            raise DpeError(f"unsupported HEIF item type {name!r}; convert the image to PNG")
    return container


def find_input_ids(container: Container, item_id: int) -> list[int]:
    """Return `item_id` and the IDs of all items from which it is derived, such as its tiles."""
    ids = [item_id]
    for each in ids:  # The list grows during the loop.
        input_ids = dict.fromkeys(container.items[each].references.get(b"dimg", ()))
        ids += [input_id for input_id in input_ids if input_id not in ids]
    return ids


def find_displayed_ids(container: Container) -> list[int]:
    """Return the IDs of the primary image, of its alpha channel and of their tiles."""
    color_ids = find_input_ids(container, container.primary_id)
    alpha_ids = [
        input_id
        for item_id, item in container.items.items()
        if _is_alpha(item) and not set(item.references.get(b"auxl", ())).isdisjoint(color_ids)
        for input_id in find_input_ids(container, item_id)
    ]
    return color_ids + alpha_ids


def find_dropped_parts(container: Container) -> tuple[str, ...]:
    """Return `ImageFile.dropped_parts`. Thumbnails are not listed, since they add no content."""
    names = []
    for item in container.items.values():
        if item.item_type in _PART_NAMES_BY_ITEM_TYPE:
            names.append(_PART_NAMES_BY_ITEM_TYPE[item.item_type])
        elif b"auxl" in item.references and not _is_alpha(item):
            urn = item.get_property(b"auxC") or b""
            matches = (name for key, name in _PART_NAMES_BY_AUXILIARY_TYPE.items() if key in urn)
            names.append(next(matches, "auxiliary image"))
    if _find_independent_images(container):
        names.append("hidden images")
    if any(container.primary_item.get_property(each) for each in _HDR_PROPERTY_TYPES):
        names.append("HDR light levels")
    if container.has_video:
        names.append("motion photo video")
    return tuple(dict.fromkeys(names))


def apply_color_properties(
    image_file: ImageFile, bit_depth: int, color_codes: tuple[int, int] | None
) -> ImageFile:
    """Expand pixels of over 8 bits to uint16, and set the color space unless there is a profile.

    Args:
        image_file: The decoded samples, with any ICC profile.
        bit_depth: The number of bits in each sample.
        color_codes: The ITU-T H.273 codes of the color primaries and the transfer function.
    """
    if bit_depth > 8:
        pixels = expand_bit_depth(image_file.pixels, bit_depth)
        image_file = replace(image_file, pixels=pixels, bit_depth=bit_depth)
    if image_file.icc or not color_codes:
        return image_file
    is_gray = get_color_channels(image_file.pixels).shape[2] == 1
    icc, hdr_codes = interpret_color_codes(*color_codes, is_gray)
    return replace(image_file, icc=icc, hdr_codes=hdr_codes)


def apply_transforms(pixels: Array, properties: Iterable[Property]) -> Array:
    """Return a view of `pixels` that is cropped, rotated and mirrored by `properties`."""
    for box_type, payload, _ in properties:
        match box_type:
            case b"clap":
                terms = np.frombuffer(payload, ">i4").tolist()
                width, height, x_offset, y_offset = (terms[i] / terms[i + 1] for i in (0, 2, 4, 6))
                rows = _compute_crop(pixels.shape[0], height, y_offset)
                pixels = pixels[rows, _compute_crop(pixels.shape[1], width, x_offset)]
            case b"irot":
                pixels = np.rot90(pixels, payload[0] % 4)
            case b"imir":
                pixels = np.flip(pixels, payload[0] % 2)
    return pixels


def update_geometry(image_file: ImageFile, item: Item) -> ImageFile:
    """Update the metadata for pixels to which the transformations of `item` are already applied.

    Those override any orientation in EXIF or XMP, which is reset.
    """
    transforms = [each for each in item.properties if each.box_type in TRANSFORM_TYPES]
    orientations = {exif.get_orientation(image_file.exif), xmp.get_orientation(image_file.xmp)}
    if not transforms and orientations == {1}:
        return image_file
    transforms = [each for each in transforms if each.box_type != b"clap"]
    corners = apply_transforms(np.array([["a", "b"], ["c", "d"]]), transforms)
    return image_file.update_geometry(orientation=_CORNER_ORDERS.index("".join(corners.flat)) + 1)


def _compute_crop(size: int, crop_size: float, center_offset: float) -> slice:
    """Return the pixels of one axis that are in a crop box, which is clipped to the image.

    >>> _compute_crop(10, 4, -1)
    slice(2, 6, None)
    """
    start = int((size - crop_size) / 2 + center_offset)
    start, stop = max(start, 0), min(start + round(crop_size), size)
    if start >= stop:
        raise ValueError("the crop box is outside the image")
    return slice(start, stop)


def _is_alpha(item: Item) -> bool:
    return any(each in (item.get_property(b"auxC") or b"") for each in _ALPHA_TYPES)


def _find_independent_images(container: Container) -> list[Item]:
    """Return the images that are neither a part nor another rendition of the primary one."""
    items = container.items

    def find_layered_data(item_id: int) -> set[bytes]:
        """Return the bitstreams of which an image shows one layer."""
        inputs = [items[each] for each in find_input_ids(container, item_id)]
        return {item.data for item in inputs if item.get_property(b"lsel")}

    input_ids = {each for item in items.values() for each in item.references.get(b"dimg", ())}
    primary_data = {items[each].data for each in find_input_ids(container, container.primary_id)}
    return [
        item
        for item_id, item in items.items()
        if item.get_property(b"ispe")
        and item_id not in input_ids
        and item_id not in (container.primary_id, *container.alternative_ids)
        and item.item_type not in _PART_NAMES_BY_ITEM_TYPE
        and not item.references.keys() & {b"thmb", b"auxl"}
        and find_layered_data(item_id).isdisjoint(primary_data)
    ]
