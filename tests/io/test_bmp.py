import io
import struct

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import BMP, PNG
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PALETTE = np.uint8([[10, 20, 30], [200, 0, 0], [0, 200, 0], [0, 0, 200]])
PALETTE_BYTES = np.pad(PALETTE[:, ::-1], [(0, 0), (0, 1)]).tobytes()


def create_bmp(size, bit_count, raster, compression=0, extension=b"", table=b"", trailer=b""):
    """`extension` follows the first 40 bytes of the header, and `table` follows the header."""
    color_count = len(table) // 4 if bit_count <= 8 else 0
    fields = (40 + len(extension), *size, 1, bit_count, compression, len(raster), color_count)
    header = struct.pack("<IiiHHII8xI4x", *fields) + extension + table
    body = header + raster + trailer
    return struct.pack("<2sI4xI", b"BM", 14 + len(body), 14 + len(header)) + body


def create_bmp_with_profile(pixels, icc):
    raster = pixels[::-1, :, ::-1].tobytes()
    extension = struct.pack("<16x4s48xIII4x", b"DEBM", 4, 124 + len(raster), len(icc))
    return create_bmp(pixels.shape[1::-1], 24, raster, extension=extension, trailer=icc)


@pytest.mark.parametrize("header_size", [40, 56, 108, 124])
@pytest.mark.parametrize(
    ("bit_count", "masks"),
    [
        (16, (0x7C00, 0x3E0, 0x1F, 0x8000)),
        (16, (0xF00, 0xF0, 0xF, 0xF000)),
        (16, (0xF800, 0x7E0, 0x1F)),
        (32, (0xFF00, 0xFF000000, 0xFF, 0xFF0000)),
        (32, (0x3FF00000, 0xFFC00, 0x3FF, 0xC0000000)),
    ],
)
def test_bit_fields_are_decoded_with_their_alpha(rng, bit_count, masks, header_size):
    words = rng.integers(2**bit_count, size=(5, 6)).astype(f"<u{bit_count // 8}")
    expected = np.dstack([(words & mask) / mask * 255 for mask in masks])
    packed_masks = struct.pack(f"<{len(masks)}I", *masks)
    if header_size == 40:
        fields = {"compression": 6 if len(masks) == 4 else 3, "table": packed_masks}
    else:
        fields = {"compression": 3, "extension": packed_masks.ljust(header_size - 40, b"\0")}
    image_file = decode_image(create_bmp((6, -5), bit_count, words.tobytes(), **fields))
    np.testing.assert_allclose(image_file.pixels, expected, atol=1)
    assert bool(image_file.dropped_parts) == (masks[0].bit_count() > 8)
    with Image.open(io.BytesIO(encode_image(image_file, BMP)[0])) as output:
        np.testing.assert_array_equal(output, image_file.pixels)


@pytest.mark.parametrize(("alpha", "expected"), [(0, [1, 2, 3]), (9, [1, 2, 3, 9])])
def test_alpha_that_only_its_mask_declares_is_kept_unless_it_is_all_zero(alpha, expected):
    extension = struct.pack("<12xI52x", 0xFF000000)
    content = create_bmp((1, 1), 32, bytes([3, 2, 1, alpha]), extension=extension)
    assert decode_image(content).pixels.tolist() == [[expected]]


def test_embedded_profile_is_read(rng):
    pixels = rng.integers(256, size=(3, 4, 3), dtype=np.uint8)
    image_file = decode_image(create_bmp_with_profile(pixels, ICC))
    np.testing.assert_array_equal(image_file.pixels, pixels)
    assert image_file.icc == ICC


@pytest.mark.parametrize("channel_count", [3, 4])
def test_profile_and_resolution_are_written(rng, channel_count):
    pixels = rng.integers(256, size=(3, 5, channel_count), dtype=np.uint8)
    content, warnings = encode_image(ImageFile(pixels, ICC, dpi=(300, 150)), BMP)
    header_size, color_space, offset, size = struct.unpack_from("<I52x4s52xII", content, 14)
    assert (header_size, color_space, warnings) == (124, b"DEBM", [])
    assert content[14 + offset :][:size] == ICC
    with Image.open(io.BytesIO(content)) as output:
        np.testing.assert_array_equal(output, pixels)
        assert output.info["dpi"] == pytest.approx((300, 150), abs=0.1)
    assert cv2.imdecode(np.frombuffer(content, np.uint8), -1).shape == pixels.shape


def test_calibrated_primaries_become_a_profile():
    adobe_rgb = np.array([[0.64, 0.33, 0.03], [0.21, 0.71, 0.08], [0.15, 0.06, 0.79]])
    calibration = np.int32([*adobe_rgb.ravel() * 2**30, *[2.2 * 2**16] * 3]).tobytes()
    content = create_bmp((1, 1), 24, bytes([60, 150, 100, 0]), extension=bytes(20) + calibration)
    image_file = decode_image(content)
    srgb = imagecodecs.cms_transform(image_file.pixels, image_file.icc, ICC)
    np.testing.assert_allclose(srgb[0, 0], [66, 151, 48], atol=2)


def test_linked_profile_is_reported_as_dropped():
    content = create_bmp((1, 1), 24, bytes(4), extension=struct.pack("16x4s64x", b"KNIL"))
    assert "linked ICC profile" in encode_image(decode_image(content), PNG)[1][0]


@pytest.mark.parametrize("width", [1, 9, 17])
@pytest.mark.parametrize("bit_count", [2, 4, 8])
def test_palette_indices_are_decoded(rng, bit_count, width):
    indices = rng.integers(4, size=(3, width), dtype=np.uint8)
    bits = np.unpackbits(indices[..., None], axis=2)[..., -bit_count:].reshape(3, -1)
    raster = np.packbits(np.pad(bits, [(0, 0), (0, -bits.shape[1] % 32)])).tobytes()
    content = create_bmp((width, -3), bit_count, raster, table=PALETTE_BYTES)
    np.testing.assert_array_equal(decode_image(content).pixels, PALETTE[indices])


@pytest.mark.parametrize(("offset", "value"), [(2, 0), (2, 2**31), (10, 54), (34, 2**31)])
def test_wrong_size_fields_are_ignored(offset, value):
    content = bytearray(create_bmp((3, 1), 8, bytes([1, 2, 3, 0]), table=PALETTE_BYTES))
    struct.pack_into("<I", content, offset, value)
    np.testing.assert_array_equal(decode_image(bytes(content)).pixels, PALETTE[None, 1:])


@pytest.mark.parametrize(
    ("bit_count", "compression", "raster"),
    [
        (8, 1, [3, 1, 0, 0, 0, 3, 1, 2, 3, 0, 0, 1]),
        (8, 1, [4, 1, 0, 0, 0, 3, 1, 2, 3, 0, 0, 0]),
        (4, 2, [3, 0x11, 0, 0, 0, 3, 0x12, 0x30, 0, 1]),
    ],
    ids=["RLE8", "padded row and no end code", "RLE4"],
)
def test_runs_are_decoded(bit_count, compression, raster):
    content = create_bmp((3, 2), bit_count, bytes(raster), compression, table=PALETTE_BYTES)
    np.testing.assert_array_equal(decode_image(content).pixels, PALETTE[[[1, 2, 3], [1, 1, 1]]])


RLE_FILE = create_bmp((4, 40), 8, bytes([2, 1, 2, 3, 0, 0] * 40 + [0, 1]), 1, table=PALETTE_BYTES)
CORRUPT_FILES = {
    "truncated runs": RLE_FILE[:-50],
    "missing runs": RLE_FILE[:-80] + RLE_FILE[-50:],
    "zeroed runs": RLE_FILE[:-80] + bytes(30) + RLE_FILE[-50:],
    "overlong run": RLE_FILE[:-8] + b"\x60" + RLE_FILE[-7:],
    "index outside the palette": create_bmp((4, 1), 8, bytes([1, 2, 9, 3]), table=PALETTE_BYTES),
    "negative width": create_bmp((-4, 1), 24, bytes(12)),
    "truncated profile": create_bmp_with_profile(np.zeros((1, 4, 3), np.uint8), ICC)[:-9],
}


@pytest.mark.parametrize("defect", CORRUPT_FILES)
def test_corrupt_file_is_rejected(defect):
    assert decode_image(RLE_FILE).pixels.shape == (40, 4, 3)
    with pytest.raises(DpeError, match="corrupt or truncated"):
        decode_image(CORRUPT_FILES[defect])


def test_concatenated_files_are_rejected():
    for content in (RLE_FILE, create_bmp((1, 1), 24, bytes(4))):
        with pytest.raises(DpeError, match="concatenated"):
            decode_image(content * 2)


def test_unsupported_encoding_is_named():
    with pytest.raises(DpeError, match=r"unsupported BMP encoding .* 64 bits"):
        decode_image(create_bmp((1, 1), 64, bytes(8)))
