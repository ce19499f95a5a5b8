"""Corrupt pixel data is rejected, and complete data from nonconforming encoders is decoded."""

import io
import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.util import img_as_ubyte

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.png_chunks import SIGNATURE, Chunk, encode_chunks, parse_chunks
from dpe_cli.io.images import decode_image
from tests.io.encoding import encode_with_pillow

EOI = b"\xff\xd9"
JPEG_VARIANTS = {
    "baseline": ("RGB", {}),
    "optimized": ("RGB", {"optimize": True, "subsampling": 0}),
    "progressive": ("RGB", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_rows": 1}),
    "progressive restarts": ("RGB", {"progressive": True, "restart_marker_rows": 2}),
    "gray": ("L", {}),
    "CMYK": ("CMYK", {}),
}


@pytest.fixture
def pixels(image, rng):
    """Noise makes each scan longer than the corrupted ranges."""
    return img_as_ubyte((image + rng.normal(0, 0.05, image.shape)).clip(0, 1))


@pytest.fixture(params=JPEG_VARIANTS)
def jpeg(request, pixels):
    mode, options = JPEG_VARIANTS[request.param]
    Image.fromarray(pixels).convert(mode).save(
        buffer := io.BytesIO(), "JPEG", quality=95, **options
    )
    return buffer.getvalue()


def corrupt_content(content, kind):
    start = len(content) * 3 // 4
    return {
        "truncated": content[:start],
        "truncated with end marker": content[:start] + EOI,
        "deleted range": content[:start] + content[start + 1024 :],
        "repeated range": content[: start + 1024] + content[start:],
        "zeroed sector": content[:start] + bytes(512) + content[start + 512 :],
        "zeroed tail": content[:start].ljust(len(content), b"\0"),
    }[kind]


def assert_rejected(content):
    with pytest.raises(DpeError, match="corrupt or truncated"):
        decode_image(content)


def assert_decodes_like(content, conforming_content):
    with Image.open(io.BytesIO(conforming_content)) as expected:
        np.testing.assert_array_equal(decode_image(content).pixels, expected)


@pytest.mark.parametrize(
    "kind",
    [
        "truncated",
        "truncated with end marker",
        "deleted range",
        "repeated range",
        "zeroed sector",
        "zeroed tail",
    ],
)
def test_corrupt_jpeg_is_rejected(jpeg, kind):
    assert_rejected(corrupt_content(jpeg, kind))


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content,
        lambda content: content[:-2],
        lambda content: content[:-2] + b"\0\0\1\x0aImage_UTC_Data" * 9 + b"\xff\x3f\1SEFT",
        lambda content: content[:-2] + bytes(5000) + EOI,
        lambda content: content[:-2] + b"\x55" * 99 + b"\xff\xff" + EOI,
        lambda content: content[:-2] + b"extraneous" + EOI,
        lambda content: content + bytes(5000),
        lambda content: content.replace(b"\xff\xdb", b"extraneous\xff\xff\xdb", 1),
        lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\7"),
        lambda content: re.sub(rb"(?=\xff[\xd0-\xd7])", b"\0" * 12, content),
    ],
    ids=[
        "conforming",
        "no end marker",
        "trailer without end marker",
        "zero padding",
        "other padding",
        "extraneous bytes after scan",
        "padding after end marker",
        "extraneous bytes in header",
        "unknown JFIF version",
        "padded restart intervals",
    ],
)
def test_complete_jpeg_is_decoded(jpeg, edit):
    assert_decodes_like(edit(jpeg), jpeg)


def test_harmless_warning_does_not_hide_corruption(pixels):
    content = encode_with_pillow(pixels, "JPEG", quality=95, restart_marker_rows=1)
    content = content.replace(b"\xff\xd0", bytes(12) + b"\xff\xd0", 1)
    markers = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", content)]
    assert_rejected(content[: markers[3] - 100] + content[markers[3] :])
    assert_rejected(content[: markers[2]] + content[markers[3] :])


def test_progressive_jpeg_truncated_between_scans_is_rejected(pixels):
    content = encode_with_pillow(pixels, "JPEG", progressive=True)
    assert_rejected(content[: content.rindex(b"\xff\xc4")])


def test_zeros_that_code_flat_blocks_are_accepted():
    pixels = np.full((512, 512), 255, np.uint8)
    pixels[:8, :8] = 0
    content = encode_with_pillow(pixels, "JPEG", optimize=True)
    assert bytes(512) in content
    assert_decodes_like(content, content)
    assert_decodes_like(content[:-2], content)


def test_restart_intervals_after_the_last_row_are_ignored(pixels):
    content = encode_with_pillow(pixels, "JPEG", restart_marker_rows=1)
    height, width = pixels.shape[:2]
    content = content.replace(
        struct.pack(">BHH", 8, height, width), struct.pack(">BHH", 8, 32, width)
    )
    assert_decodes_like(content, content)


def test_12_bit_jpeg_is_decoded_and_validated(image):
    samples = np.rint(image * 4095).astype(np.uint16)
    content = bytes(imagecodecs.jpeg8_encode(samples, 99, bitspersample=12, subsampling="444"))
    image_file = decode_image(content)
    assert image_file.bit_depth == 12
    np.testing.assert_allclose(image_file.pixels / 65535, image, atol=0.005)
    assert_rejected(corrupt_content(content, "truncated with end marker"))


@pytest.mark.parametrize("compression", ["jpeg", "tiff_adobe_deflate", "tiff_lzw"])
def test_zeroed_sector_in_tiff_is_rejected(pixels, compression):
    content = encode_with_pillow(pixels, "TIFF", compression=compression)
    assert_decodes_like(content, content)
    assert_rejected(corrupt_content(content, "zeroed sector"))


def test_jpeg_tile_that_ends_early_is_rejected(pixels):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, compression="jpeg", tile=(64, 64))
    content = buffer.getvalue()
    assert decode_image(content).pixels.shape == pixels.shape
    assert_rejected(content[:-100] + EOI + content[-98:])


@pytest.mark.parametrize("kind", ["truncated", "deleted range", "zeroed sector", "zeroed tail"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("level", [0, 6])
def test_corrupt_png_is_rejected(pixels, kind, dtype, level):
    content = bytes(imagecodecs.png_encode(pixels.astype(dtype), level=level))
    assert_rejected(corrupt_content(content, kind))


def test_png_with_missing_rows_is_rejected(pixels):
    header, *data_chunks = parse_chunks(encode_with_pillow(pixels, "PNG"))[0]
    rows = zlib.decompress(b"".join(chunk.data for chunk in data_chunks))
    data_chunk = Chunk(b"IDAT", zlib.compress(rows[: len(rows) // len(pixels) * 9]))
    assert_rejected(SIGNATURE + encode_chunks([header, data_chunk, Chunk(b"IEND", b"")]))


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content[:-12],
        lambda content: content[:-16] + bytes(4) + content[-12:],
        lambda content: content[:33] + b"\0\0\0\3tEXta\0b" + bytes(4) + content[33:],
        lambda content: content[:33] + encode_chunks([Chunk(b"zTXt", b"a\0\7b")]) + content[33:],
    ],
    ids=["no IEND", "wrong IDAT CRC", "wrong text CRC", "invalid text"],
)
def test_complete_png_is_decoded(pixels, edit):
    pixels[-2:] = 0
    content = encode_with_pillow(pixels, "PNG")
    assert_decodes_like(edit(content), content)


@pytest.mark.parametrize("is_lossless", [False, True])
def test_webp_is_decoded_only_if_its_chunks_are_complete(pixels, is_lossless):
    content = encode_with_pillow(pixels, "WEBP", lossless=is_lossless, quality=95)
    for size_error in (-8, 8):
        size_field = struct.pack("<I", len(content) - 8 + size_error)
        assert_decodes_like(content[:4] + size_field + content[8:], content)
    assert_rejected(corrupt_content(content, "deleted range"))
