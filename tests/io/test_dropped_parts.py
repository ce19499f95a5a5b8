"""Parts of an input that its output lacks are named in a warning. Concatenations are rejected."""

import itertools
import struct

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.jpeg_stream import APP0, Segment
from dpe_cli.io.formats import JPEG, PNG, WEBP, WRITABLE_FORMATS
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image
from dpe_cli.io.metadata.ifd import UNDEFINED, Entry, TiffLayout
from tests.io.encoding import encode_with_pillow

PIXELS = np.full((32, 48, 3), 99, np.uint8)
FRAME, SMALL_FRAME = (encode_with_pillow(each, "JPEG") for each in (PIXELS, PIXELS[::2, ::2]))
GAIN_MAP = encode_with_pillow(PIXELS, "JPEG", xmp=b'<a b="http://ns.adobe.com/hdr-gain-map/1.0/"/>')
VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0" + struct.pack(">I4s", 8 + len(FRAME), b"mdat") + FRAME


def insert_segment(content, index, payload):
    return content[:2] + Segment(APP0 + index, payload).encode() + content[2:]


def encode_mpf(image_type, appended_image, primary_type=0x030000):
    entries = struct.pack("<I12xI12x", primary_type, image_type)
    index = TiffLayout("<").encode_block({0xB002: Entry(UNDEFINED, len(entries), entries)})
    return insert_segment(FRAME, 2, b"MPF\0" + index) + appended_image


def encode_camera_jpeg(time="2020:01:01 00:00:00"):
    exif = Image.Exif()
    exif[Tag.Make] = "Acme"
    exif.get_ifd(IFD.Exif)[Tag.DateTimeOriginal] = time
    return encode_with_pillow(PIXELS, "JPEG", exif=exif)


def encode_png_with_chunk(chunk_type, data):
    info = PngImagePlugin.PngInfo()
    info.add(chunk_type, data)
    return encode_with_pillow(PIXELS, "PNG", pnginfo=info)


FILES_WITH_TRAILERS = {
    "gain map": (encode_mpf(0, GAIN_MAP), "gain map"),
    "MPF preview": (encode_mpf(0x010002, SMALL_FRAME), "preview image"),
    "MPF image": (encode_mpf(0, FRAME), "appended image"),
    "motion photo": (FRAME + VIDEO, "motion photo video"),
    "preview without MPF": (encode_camera_jpeg() + bytes(99) + SMALL_FRAME, "appended image"),
    "Samsung trailer": (FRAME + b"\0\0\1\x0aDualShot" + FRAME + b"SEFH....SEFT", "trailing data"),
    "container directory": (
        encode_with_pillow(PIXELS, "JPEG", xmp=b'<a Item:Mime="image/jpeg"/>' * 2) + FRAME,
        "appended image",
    ),
}
FILES_WITH_PARTS = FILES_WITH_TRAILERS | {
    "C2PA": (insert_segment(FRAME, 11, b"JP\0\1jumb"), "C2PA manifest"),
    "thermal data": (insert_segment(FRAME, 1, b"FLIR\0data"), "vendor metadata"),
    "clipping path": (
        insert_segment(FRAME, 13, b"Photoshop 3.0\08BIM\x07\xd0\0\0\0\0\0\2ab"),
        "Photoshop paths",
    ),
    "depth map": (encode_with_pillow(PIXELS, "JPEG", xmp=b'<a GDepth:Data="A"/>'), "depth map"),
    "PNG chunk": (encode_png_with_chunk(b"mkBF", b"layers"), "mkBF chunk"),
    "PNG trailer": (encode_with_pillow(PIXELS, "PNG") + b"data", "trailing data"),
    "TIFF layers": (
        encode_with_pillow(PIXELS, "TIFF", tiffinfo={37724: b"ab"}),
        "Photoshop layers",
    ),
}


def test_warning_names_each_dropped_part_once():
    image_file = ImageFile(PIXELS, dropped_parts=("gain map", "depth map", "gain map"))
    assert encode_image(image_file.with_pixels(PIXELS + 1), PNG)[1] == [
        "the output does not keep the input's gain map or depth map"
    ]


@pytest.mark.parametrize("kind", FILES_WITH_PARTS)
def test_file_is_decoded_and_its_dropped_part_is_named(kind):
    content, expected_name = FILES_WITH_PARTS[kind]
    image_file = decode_image(content)
    np.testing.assert_array_equal(image_file.pixels, PIXELS)
    (warning,) = encode_image(image_file, JPEG)[1]
    assert expected_name in warning


@pytest.mark.parametrize("image_format", WRITABLE_FORMATS, ids=lambda each: each.name)
def test_output_has_no_parts_to_drop(image_format):
    content, warnings = encode_image(ImageFile(PIXELS), image_format)
    assert (decode_image(content).dropped_parts, warnings) == ((), [])


def test_warning_names_text_that_the_format_cannot_store():
    image_file = decode_image(encode_png_with_chunk(b"tEXt", b"Author\0Ada"))
    assert encode_image(image_file, JPEG)[1] == ["JPEG does not keep the image's text chunks"]
    assert "comments" in encode_image(ImageFile(PIXELS, comments=(b"a",)), WEBP)[1][0]


@pytest.mark.parametrize("separator", [b"", b"\r\n", bytes(99)])
@pytest.mark.parametrize("format_names", list(itertools.product(["JPEG", "PNG", "WEBP"], repeat=2)))
def test_concatenated_files_are_rejected(format_names, separator):
    first_name, second_name = format_names
    files = encode_with_pillow(PIXELS, first_name), encode_with_pillow(PIXELS[:9], second_name)
    with pytest.raises(DpeError, match="concatenated images"):
        decode_image(separator.join(files))


@pytest.mark.parametrize(
    "content",
    [
        *(content * 2 for content, _ in FILES_WITH_TRAILERS.values()),
        FRAME[:-2] * 2,
        encode_camera_jpeg() * 2,
        encode_camera_jpeg() + b"vendor data" + encode_camera_jpeg("2021:01:01 00:00:00"),
        encode_with_pillow(PIXELS, "TIFF") * 2,
    ],
    ids=[*FILES_WITH_TRAILERS, "no end marker", "camera", "unknown trailer", "TIFF"],
)
def test_concatenation_is_detected_after_any_trailer(content):
    with pytest.raises(DpeError, match="concatenated images"):
        decode_image(content)


def test_stereo_pair_is_rejected():
    with pytest.raises(DpeError, match="2 views"):
        decode_image(encode_mpf(0x020002, FRAME, primary_type=0x020002))
