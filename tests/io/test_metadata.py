import io
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import AVIF, BMP, JPEG, PNG, TIFF, WEBP
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image
from dpe_cli.io.metadata.exif import EXIF_PREFIX
from dpe_cli.io.metadata.ifd import LONG, SHORT, Entry, TiffLayout
from support.files import encode_heic

PIXELS = np.full((20, 30, 3), (200, 100, 50), np.uint8)
MAKER_NOTE = b"a maker note with absolute offsets"
IPTC = b"\x1c\x02\x78\x00\x07Caption"
ASCII_FIELD_TYPE = 2


def encode_test_image(format_name, **save_options):
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), format_name, **save_options)
    return buffer.getvalue()


def encode_png_with_chunk(chunk_type, data):
    info = PngImagePlugin.PngInfo()
    info.add(chunk_type, data)
    return encode_test_image("PNG", pnginfo=info)


def create_camera_exif(byte_order="<", orientation=1):
    """Return an EXIF block without its prefix."""
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({Tag.Make: "Acme", Tag.Orientation: orientation, Tag.ResolutionUnit: 2})
    exif.update({Tag.XResolution: 100, Tag.YResolution: 200})
    exif.get_ifd(IFD.Exif).update(
        {
            Tag.ExposureTime: 0.004,
            Tag.MakerNote: MAKER_NOTE,
            Tag.ExifImageWidth: 30,
            Tag.ExifImageHeight: 20,
        }
    )
    exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] = (48.0, 51.0, 30.5)
    return exif.tobytes().removeprefix(EXIF_PREFIX)


def decode_jpeg_with_exif(exif, **save_options):
    return decode_image(encode_test_image("JPEG", exif=EXIF_PREFIX + exif, **save_options))


def read_tags_with_pillow(content):
    with Image.open(io.BytesIO(content)) as image:
        exif = image.getexif()
        return {**exif, **exif.get_ifd(IFD.Exif), **exif.get_ifd(IFD.GPSInfo)}


def round_trip(image_file, image_format):
    return decode_image(encode_image(image_file, image_format)[0])


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("first_format", [JPEG, TIFF, PNG, WEBP, AVIF], ids=lambda each: each.name)
def test_exif_is_preserved_and_updated_after_rotation_and_upscaling(first_format, byte_order):
    image_file = decode_jpeg_with_exif(create_camera_exif(byte_order, orientation=6))
    image_file = image_file.with_pixels(np.zeros((90, 60, 3), np.uint8))
    for image_format in (first_format, JPEG):
        content, _ = encode_image(image_file, image_format)
        tags, image_file = read_tags_with_pillow(content), decode_image(content)
        assert (tags[Tag.Make], tags[Tag.MakerNote]) == ("Acme", MAKER_NOTE)
        assert float(tags[Tag.ExposureTime]) == 0.004
        assert tags[GPS.GPSLatitude] == (48, 51, 30.5)
        assert (tags[Tag.ExifImageWidth], tags[Tag.ExifImageHeight]) == (60, 90)
        assert (tags[Tag.XResolution], tags[Tag.YResolution]) == (600, 300)
        assert tags.get(Tag.Orientation, 1) == 1


def test_maker_note_keeps_its_offset():
    original = create_camera_exif(orientation=8)
    expected_offset = original.index(MAKER_NOTE)
    updated = decode_jpeg_with_exif(original).exif
    assert (len(updated), updated.index(MAKER_NOTE)) == (len(original), expected_offset)
    avif_exif = round_trip(ImageFile(PIXELS, exif=updated), AVIF).exif
    assert avif_exif.index(MAKER_NOTE) == expected_offset


def test_size_tag_widens_beyond_16_bits():
    image_file = ImageFile(np.zeros((1, 20000), np.uint8), exif=create_camera_exif())
    content, _ = encode_image(image_file.with_pixels(np.zeros((4, 80000), np.uint8)), PNG)
    assert read_tags_with_pillow(content)[Tag.ExifImageWidth] == 80000


def test_embedded_previews_are_removed():
    layout, thumbnail = TiffLayout("<"), encode_test_image("JPEG")
    main_block = layout.encode_block({Tag.Make: Entry(ASCII_FIELD_TYPE, 4, b"Abc\0")})
    thumbnail_tags = {
        Tag.JpegIFOffset: Entry(LONG, 1, layout.encode_offset(56)),
        Tag.JpegIFByteCount: Entry(LONG, 1, layout.encode_offset(len(thumbnail))),
    }
    # The last 4 bytes of a directory point to the next one.
    exif = main_block[:-4] + layout.encode_offset(len(main_block))
    exif += layout.encode_directory(thumbnail_tags, len(main_block)) + thumbnail
    xmp = b'<a hdrgm:Version="1.0" xmp:Rating="5"><xmp:Thumbnails>/9j/\nAA</xmp:Thumbnails></a>'
    content, _ = encode_image(decode_jpeg_with_exif(exif, xmp=xmp), PNG)
    assert b"JFIF" in exif
    assert b"JFIF" not in content
    with Image.open(io.BytesIO(content)) as image:
        assert (image.getexif()[Tag.Make], image.getexif().get_ifd(IFD.IFD1)) == ("Abc", {})
        assert image.info["xmp"] == b'<a xmp:Rating="5"></a>'


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_corrupt_exif_does_not_prevent_decoding_or_encoding(rng):
    intact = np.frombuffer(create_camera_exif(orientation=3), np.uint8)
    for _ in range(150):
        corrupt = intact[: rng.integers(1, 2 * len(intact))].copy()
        corrupt[rng.integers(len(corrupt), size=4)] = rng.integers(256, size=4)
        image_file = decode_image(encode_test_image("PNG", exif=corrupt.tobytes()))
        upscaled = image_file.with_pixels(image_file.pixels.repeat(2, axis=0).repeat(2, axis=1))
        for image_format in (TIFF, JPEG, PNG):
            assert round_trip(upscaled, image_format).pixels.size == 4 * PIXELS.size


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_nested_directory_round_trips(is_bigtiff):
    layout = TiffLayout(">", is_bigtiff)
    directory = {
        Tag.Make: Entry(ASCII_FIELD_TYPE, 9, b"12345678\0"),
        IFD.Exif: {Tag.ISOSpeedRatings: Entry(SHORT, 1, b"\0\7")},
    }
    block = layout.encode_block(directory)
    decoded, _ = layout.read_directory(block)
    assert TiffLayout.from_header(block) == layout
    assert decoded[Tag.Make].data == b"12345678\0"
    assert layout.decode_values(decoded[IFD.Exif][Tag.ISOSpeedRatings]) == (7,)


def test_iptc_comment_and_dpi_are_preserved():
    image_file = ImageFile(PIXELS, iptc=IPTC, comments=("Grüße".encode(),), dpi=(300, 300))
    for image_format in (JPEG, PNG, JPEG):
        image_file = round_trip(image_file, image_format)
        assert (image_file.iptc, image_file.comments) == (IPTC, ("Grüße".encode(),))
    assert round_trip(image_file, TIFF).iptc == IPTC
    content, (warning,) = encode_image(image_file, WEBP)
    assert decode_image(content).dpi == pytest.approx((300, 300), abs=0.01)
    assert "IPTC" in warning


def test_warning_names_the_metadata_that_bmp_discards():
    _, (warning,) = encode_image(ImageFile(PIXELS, icc=b"icc", xmp=b"<a/>"), BMP)
    assert warning.startswith("BMP")
    assert warning.endswith("image's XMP")


@pytest.mark.parametrize(
    ("encode_input", "expected_srgb"),
    [
        (lambda: encode_png_with_chunk(b"cICP", bytes([12, 13, 0, 1])), (215, 93, 31)),
        (lambda: imagecodecs.avif_encode(PIXELS, primaries=12, transfer=13), (215, 93, 31)),
        (
            lambda: encode_heic(PIXELS, color_primaries=12, transfer_characteristics=13),
            (215, 93, 31),
        ),
        (lambda: encode_png_with_chunk(b"gAMA", struct.pack(">I", 100000)), (229, 168, 122)),
    ],
    ids=["P3 in PNG", "P3 in AVIF", "P3 in HEIC", "linear PNG"],
)
def test_numeric_color_space_becomes_an_icc_profile(encode_input, expected_srgb):
    image_file = round_trip(decode_image(encode_input()), TIFF)
    srgb_image = ImageCms.profileToProfile(
        Image.fromarray(image_file.pixels),
        ImageCms.ImageCmsProfile(io.BytesIO(image_file.icc)),
        ImageCms.createProfile("sRGB"),
    )
    np.testing.assert_allclose(srgb_image.getpixel((9, 9)), expected_srgb, atol=2)


def test_hdr_codes_are_preserved_or_the_format_is_rejected():
    file_8_bit = decode_image(encode_png_with_chunk(b"cICP", bytes([9, 16, 0, 1])))
    file_10_bit = replace(file_8_bit, pixels=file_8_bit.pixels * np.uint16(257), bit_depth=10)
    for image_file, image_format in ((file_8_bit, PNG), (file_8_bit, AVIF), (file_10_bit, AVIF)):
        assert round_trip(image_file, image_format).hdr_codes == (9, 16)
    with pytest.raises(DpeError, match="HDR"):
        encode_image(file_8_bit, JPEG, convert=True)
