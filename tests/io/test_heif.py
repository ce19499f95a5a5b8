"""AVIF and HEIC. Pillow and pillow-heif are the independent encoders and decoders."""

import io
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.heif_container import (
    Item,
    Property,
    encode_box,
    encode_container,
    parse_container,
)
from dpe_cli.io.formats import AVIF, PNG
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image
from support.files import encode_heic
from tests.helpers import to_uint8

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'


def encode_avif(pixels):
    """Encode losslessly."""
    return imagecodecs.avif_encode(np.ascontiguousarray(pixels), speed=10)


for_each_encoder = pytest.mark.parametrize("encode", [encode_avif, encode_heic])


@pytest.fixture
def pixels(image):
    return to_uint8(image[:64, :128])


def create_crop(width, height, x_offset, y_offset):
    terms = (width, 1, height, 1, round(2 * x_offset), 2, round(2 * y_offset), 2)
    return Property(b"clap", struct.pack(">8i", *terms), True)


def add_properties(content, *properties):
    container = parse_container(content)
    container.primary_item.properties += properties
    return encode_container(container)


@for_each_encoder
def test_grid_with_unhidden_tiles_is_one_image(pixels, encode):
    container, right = (parse_container(encode(half)) for half in np.hsplit(pixels, 2))
    size = Property(b"ispe", struct.pack(">4xII", 128, 64))
    grid = Item(b"grid", struct.pack(">3xBHH", 1, 128, 64), [size], {b"dimg": [1, 2]})
    items = {1: container.primary_item, 2: right.primary_item, 3: grid}
    image_file = decode_image(encode_container(replace(container, primary_id=3, items=items)))
    np.testing.assert_allclose(image_file.pixels, pixels, atol=3)
    assert image_file.dropped_parts == ()


@for_each_encoder
def test_second_image_is_rejected_unless_it_is_hidden(pixels, encode):
    container = parse_container(encode(pixels))
    container.items[9] = parse_container(encode(~pixels)).primary_item
    with pytest.raises(DpeError, match="multiple images"):
        decode_image(encode_container(container))
    container.items[9].is_hidden = True
    assert decode_image(encode_container(container)).dropped_parts == ("hidden images",)


def test_alpha_without_a_size_property_is_decoded(pixels):
    rgba = np.dstack([pixels, pixels[::-1, :, 0]])
    container = parse_container(encode_avif(rgba))
    alpha = container.items[2]
    alpha.properties = [each for each in alpha.properties if each.box_type != b"ispe"]
    np.testing.assert_array_equal(decode_image(encode_container(container)).pixels, rgba)


def test_one_association_box_for_each_item_is_accepted(pixels):
    rgba = np.dstack([pixels, pixels[::-1, :, 0]])
    container = parse_container(encode_avif(rgba))
    # The 16 bytes of 8 associations make room for a second box header, so no offset changes.
    container.items[2].properties += container.items[2].properties[:1] * 8
    content = encode_container(container)
    start, stop = content.index(b"ipma") - 4, content.index(b"mdat") - 4
    middle = start + 16 + 3 + 2 * len(container.primary_item.properties)
    alpha_entry = bytearray(content[middle : stop - 16])
    alpha_entry[2] -= 8
    boxes = [
        encode_box(b"ipma", struct.pack(">II", 1, 1), entry)
        for entry in (content[start + 16 : middle], alpha_entry)
    ]
    content = b"".join([content[:start], *boxes, content[stop:]])
    with pytest.raises(imagecodecs.AvifError):
        imagecodecs.avif_decode(content)
    np.testing.assert_array_equal(decode_image(content).pixels, rgba)


@for_each_encoder
@pytest.mark.parametrize("mirror_axis", [None, 0, 1])
@pytest.mark.parametrize("quarter_turn_count", range(4))
def test_crop_precedes_rotation_and_mirroring(pixels, encode, quarter_turn_count, mirror_axis):
    properties = [
        create_crop(41, 30, -33.5, 5),
        Property(b"irot", bytes([quarter_turn_count]), True),
    ]
    expected = Image.fromarray(pixels).crop((10, 22, 51, 52))
    expected = expected.rotate(90 * quarter_turn_count, expand=True)
    if mirror_axis is not None:
        properties.append(Property(b"imir", bytes([mirror_axis]), True))
        flips = Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT
        expected = expected.transpose(flips[mirror_axis])
    content = add_properties(encode(pixels), *properties)
    np.testing.assert_allclose(decode_image(content).pixels, expected, atol=3)


@for_each_encoder
@pytest.mark.parametrize("orientation", range(1, 9))
def test_metadata_follows_the_container_transformations(pixels, encode, orientation):
    """Pillow converts the orientation to properties. The EXIF block itself has none."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "AVIF", exif=exif, speed=10)
    properties = parse_container(buffer.getvalue()).primary_item.properties
    container = parse_container(encode(pixels))
    container.primary_item.properties += [
        each for each in properties if each.box_type in (b"irot", b"imir")
    ]
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.SubjectLocation: (100, 20)}
    references = {b"cdsc": [container.primary_id]}
    container.items[9] = Item(b"Exif", bytes(4) + exif.tobytes()[6:], references=references)
    image_file = decode_image(encode_container(container))
    (exif := Image.Exif()).load(image_file.exif)
    x, y = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.SubjectLocation]
    np.testing.assert_allclose(image_file.pixels[y, x], pixels[20, 100], atol=3)


@for_each_encoder
def test_concatenated_files_are_rejected(pixels, encode):
    with pytest.raises(DpeError, match="concatenated"):
        decode_image(encode(pixels) + encode(~pixels))


def test_crop_box_outside_the_image_is_rejected(pixels):
    with pytest.raises(DpeError, match="crop box is outside"):
        decode_image(add_properties(encode_avif(pixels), create_crop(10, 10, 200, 0)))


def test_size_limit_applies_to_the_cropped_avif(pixels):
    content = encode_avif(pixels)
    with pytest.raises(DpeError, match="over the limit"):
        decode_image(content, scale=300)
    cropped = add_properties(content, create_crop(8, 8, 0, 0))
    assert decode_image(cropped, scale=300).pixels.shape == (8, 8, 3)


@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_avif_is_written_without_chroma_subsampling_and_with_metadata(bit_depth):
    stripes = np.tile([[0.9, 0.1, 0.1], [0.1, 0.1, 0.9]], (32, 16, 1))
    dtype = np.uint8 if bit_depth == 8 else np.uint16
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Ada"
    block = exif.tobytes()[6:]
    samples = (stripes * np.iinfo(dtype).max).astype(dtype)
    content, _ = encode_image(ImageFile(samples, ICC, block, XMP, bit_depth=bit_depth), AVIF)
    info = pillow_heif.open_heif(content).info
    assert (info["chroma"], info["bit_depth"]) == (444, bit_depth)
    with Image.open(io.BytesIO(content)) as output:
        np.testing.assert_allclose(output, stripes * 255, atol=6)
        assert (output.info["icc_profile"], output.info["xmp"]) == (ICC, XMP)
        assert output.getexif()[ExifTags.Base.Artist] == "Ada"
    assert decode_image(content).exif == block


@for_each_encoder
@pytest.mark.parametrize(
    ("urn", "expected_name"),
    [
        (b"urn:com:apple:photo:2020:aux:hdrgainmap", "gain map"),
        (b"urn:mpeg:mpegB:cicp:systems:auxiliary:depth", "depth map"),
        (b"urn:mpeg:hevc:2015:auxid:2", "depth map"),
        (b"urn:com:apple:photo:2018:aux:portraiteffectsmatte", "segmentation matte"),
        (b"urn:example", "auxiliary image"),
    ],
)
def test_dropped_auxiliary_image_is_named(pixels, encode, urn, expected_name):
    container = parse_container(encode(pixels))
    container.items[9] = item = parse_container(encode(pixels[..., 0])).primary_item
    item.properties.append(Property(b"auxC", bytes(4) + urn + b"\0", True))
    item.references[b"auxl"] = [container.primary_id]
    image_file = decode_image(encode_container(container))
    np.testing.assert_allclose(image_file.pixels, pixels, atol=3)
    (warning,) = encode_image(image_file, PNG)[1]
    assert warning.endswith(expected_name)


@for_each_encoder
def test_iso_gain_map_is_named_and_is_not_a_second_image(pixels, encode):
    container = parse_container(encode(pixels))
    container.items[8] = gain_map = parse_container(encode(pixels[..., 0])).primary_item
    sizes = [each for each in gain_map.properties if each.box_type == b"ispe"]
    container.items[9] = Item(b"tmap", bytes(62), sizes, {b"dimg": [container.primary_id, 8]})
    image_file = decode_image(encode_container(container))
    np.testing.assert_allclose(image_file.pixels, pixels, atol=3)
    assert image_file.dropped_parts == ("gain map",)


@for_each_encoder
def test_trailing_data_is_ignored_and_a_motion_photo_video_is_named(pixels, encode):
    content = encode(pixels) + encode_box(b"mpvd", bytes(50)) + b"\xff" * 30
    image_file = decode_image(content)
    np.testing.assert_allclose(image_file.pixels, pixels, atol=3)
    assert image_file.dropped_parts == ("motion photo video",)


@for_each_encoder
@pytest.mark.parametrize("replacement", [b"", bytes(512)], ids=["missing", "zeroed"])
def test_missing_or_zeroed_sector_is_rejected(pixels, encode, replacement):
    content = encode(pixels)
    for offset in range(1024, len(content) - 512, 1024):
        with pytest.raises(DpeError, match="corrupt or truncated"):
            decode_image(content[:offset] + replacement + content[offset + 512 :])


def test_avif_with_a_flipped_bit_is_rejected(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "AVIF", quality=90)
    for offset in range(600, len(buffer.getvalue()) - 200, 200):
        content = bytearray(buffer.getvalue())
        content[offset] ^= 4
        with pytest.raises(DpeError, match="corrupt or truncated"):
            decode_image(bytes(content))


def test_heic_with_an_incomplete_nal_unit_is_rejected(pixels):
    container = parse_container(encode_heic(pixels))
    container.primary_item.data = container.primary_item.data[:-100]
    with pytest.raises(DpeError, match="NAL unit ends at byte"):
        decode_image(encode_container(container))


@for_each_encoder
def test_unsupported_item_type_is_named(pixels, encode):
    container = parse_container(encode(pixels))
    container.primary_item.item_type = b"vvc1"
    with pytest.raises(DpeError, match="unsupported HEIF item type 'vvc1'"):
        decode_image(encode_container(container))
