"""TIFF files with unusual sample types, compressions and pages."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from skimage.util import img_as_ubyte

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import PNG, TIFF
from dpe_cli.io.images import decode_image, encode_image
from dpe_cli.io.metadata.ifd import LONG, SHORT, Entry, TiffLayout
from tests.io.encoding import encode_with_pillow

PIXELS = np.arange(12 * 16 * 3).reshape(12, 16, 3).astype(np.uint8)


def encode_pages(*pages):
    """Encode pairs of an array and the options of `TiffWriter.write`."""
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for samples, options in pages:
            writer.write(samples, metadata=None, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32"])
@pytest.mark.parametrize("channel_count", [1, 4])
def test_integer_samples_keep_their_values_and_type(rng, dtype, channel_count):
    limits = np.iinfo(dtype)
    samples = rng.integers(limits.min, limits.max, (9, 7, channel_count), dtype, endpoint=True)
    samples[0, :2, 0] = limits.min, limits.max
    options = {"photometric": "rgb", "extrasamples": [2]} if channel_count > 1 else {}
    image_file = decode_image(encode_pages((samples.squeeze(), options)))
    np.testing.assert_array_equal(np.atleast_3d(image_file.pixels)[..., 0], samples[..., 0])
    content, warnings = encode_image(image_file, TIFF)
    np.testing.assert_array_equal(
        tifffile.imread(io.BytesIO(content)), samples.squeeze(), strict=True
    )
    assert not warnings


def test_signed_output_is_rounded_and_clipped():
    image_file = decode_image(encode_pages((np.zeros((1, 3), np.int16), {})))
    image_file = image_file.with_pixels(np.float32([[-4e4, 16383.6, 4e4]]))
    content, _ = encode_image(image_file, TIFF)
    assert tifffile.imread(io.BytesIO(content)).tolist() == [[-32768, 16384, 32767]]
    with pytest.raises(DpeError, match=r"int16 values.*\.tif"):
        encode_image(image_file, PNG)
    content, _ = encode_image(image_file, PNG, convert=True)
    assert decode_image(content).pixels.tolist() == [[0, 32768, 65535]]


def test_mask_page_is_alpha_and_is_written_as_a_page(rng):
    mask = rng.random(PIXELS.shape[:2]) > 0.5
    image_file = decode_image(
        encode_pages(
            (PIXELS, {}),
            (mask, {"photometric": "mask", "subfiletype": 4}),
            (PIXELS[::2, ::2], {"subfiletype": 1}),
        )
    )
    np.testing.assert_array_equal(image_file.pixels, np.dstack([PIXELS, mask * 255]))
    content, (warning,) = encode_image(image_file, TIFF)
    assert "reduced-resolution images" in warning
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        np.testing.assert_array_equal(file.pages[0].asarray(), PIXELS)
        np.testing.assert_array_equal(file.pages[1].asarray(), mask)
        assert file.pages[1].is_mask


def test_thumbnail_page_may_precede_the_image():
    content = encode_pages((PIXELS[::2, ::2], {"subfiletype": 1}), (PIXELS, {}))
    np.testing.assert_array_equal(decode_image(content).pixels, PIXELS)


def test_exif_thumbnail_is_not_a_second_page():
    pixels, exif = np.tile(PIXELS, (20, 20, 1)), Image.Exif()
    exif.get_ifd(Tag.ExifOffset)[Tag.ExposureTime] = 0.5
    thumbnail = Image.fromarray(PIXELS)
    content = encode_with_pillow(
        pixels, "TIFF", exif=exif.tobytes(), save_all=True, append_images=[thumbnail]
    )
    np.testing.assert_array_equal(decode_image(content).pixels, pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_old_style_jpeg_is_decoded(image, orientation):
    jpeg = encode_with_pillow(img_as_ubyte(image[:48, :64]), "JPEG", subsampling=0)
    shorts = {Tag.Compression: 6, Tag.PhotometricInterpretation: 6, Tag.Orientation: orientation}
    shorts |= {
        Tag.ImageWidth: 64,
        Tag.ImageLength: 48,
        Tag.SamplesPerPixel: 3,
        Tag.BitsPerSample: 8,
    }
    longs = dict.fromkeys((Tag.JpegIFOffset, Tag.StripOffsets), 512)
    longs |= dict.fromkeys((Tag.JpegIFByteCount, Tag.StripByteCounts), len(jpeg))
    tags = {tag: Entry(SHORT, 1, struct.pack("<H", value)) for tag, value in shorts.items()}
    tags |= {tag: Entry(LONG, 1, struct.pack("<I", value)) for tag, value in longs.items()}
    pixels = decode_image(TiffLayout("<").encode_block(tags).ljust(512, b"\0") + jpeg).pixels
    with Image.open(io.BytesIO(jpeg)) as source:
        source.getexif()[Tag.Orientation] = orientation
        np.testing.assert_allclose(pixels, np.asarray(ImageOps.exif_transpose(source), int), atol=2)


@pytest.mark.parametrize("compression", ["tiff_ccitt", "group3", "group4"])
@pytest.mark.parametrize("photometric", [0, 1])
def test_ccitt_is_decoded(rng, compression, photometric):
    bits = rng.random((20, 30)) > 0.7
    tags = {Tag.PhotometricInterpretation: photometric}
    content = encode_with_pillow(bits, "TIFF", compression=compression, tiffinfo=tags)
    np.testing.assert_array_equal(decode_image(content).pixels, bits * 255)


@pytest.mark.parametrize(
    "content",
    [
        encode_pages((PIXELS[..., 0], {"photometric": "cfa"})),
        encode_pages((PIXELS, {"subifds": 1}), (PIXELS[..., 0], {"photometric": "cfa"})),
        encode_pages((PIXELS, {"subifds": 1}), (PIXELS[..., 0], {"photometric": "cfa"}))[:-99],
        encode_pages((PIXELS, {"extratags": [(Tag.DNGVersion, "B", 4, (1, 4, 0, 0))]})),
        encode_pages((PIXELS, {"subfiletype": 1, "extratags": [(Tag.Make, "s", 0, "Acme")]})),
        b"II*\0\x10\0\0\0CR\2\0" + bytes(99),
    ],
    ids=["CFA page", "CFA subdirectory", "truncated", "DNG", "only a preview", "CR2"],
)
def test_camera_raw_is_recognized(content):
    with pytest.raises(DpeError, match="camera raw"):
        decode_image(content)
