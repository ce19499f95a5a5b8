import io
import struct
import subprocess
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from skimage.util import img_as_float, img_as_ubyte

from dpe_cli.errors import DpeError
from dpe_cli.io.formats import AVIF, JPEG, PNG, TIFF, WRITABLE_FORMATS, detect_format
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image, encode_map, read_image, read_rgb_pixels
from dpe_cli.io.metadata.exif import EXIF_PREFIX
from dpe_cli.io.output_marker import has_output_marker
from support.files import encode_heic, write_image

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'

for_each_writable_format = pytest.mark.parametrize(
    "image_format", WRITABLE_FORMATS, ids=lambda each: each.name
)


def create_noise(rng, channel_count=3, dtype="uint8"):
    pixels = rng.random((13, 17, channel_count)).squeeze()
    return (pixels * (4 if "float" in dtype else np.iinfo(dtype).max)).astype(dtype)


def create_exif(**tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    return exif


def assert_psnr_above(actual, expected, min_psnr):
    """Compare arrays of any dtypes, each scaled to its own white. `min_psnr` is in dB."""
    error = img_as_float(np.asarray(actual)) - img_as_float(np.asarray(expected))
    assert np.mean(error**2) < 10 ** (-min_psnr / 10)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("filename", "dtype"),
    [
        ("a.png", "uint8"),
        ("a.png", "uint16"),
        ("a.tif", "uint8"),
        ("a.TIFF", "uint16"),
        ("a.tif", "float32"),
        ("a.tif", "float16"),
    ],
)
def test_lossless_formats_round_trip(tmp_path, rng, filename, dtype, channel_count):
    pixels, path = create_noise(rng, channel_count, dtype), tmp_path / filename
    write_image(path, pixels)
    np.testing.assert_array_equal(read_image(path).pixels, pixels, strict=True)


@pytest.mark.parametrize("filename", ["a.png", "a.tif"])
def test_16_bit_color_matches_opencv(tmp_path, rng, filename):
    pixels, path = create_noise(rng, dtype="uint16"), tmp_path / filename
    cv2.imwrite(path, pixels[..., ::-1])
    np.testing.assert_array_equal(read_image(path).pixels, pixels)
    write_image(path, ImageFile(pixels, icc=ICC))
    np.testing.assert_array_equal(cv2.imread(path, cv2.IMREAD_UNCHANGED)[..., ::-1], pixels)


@pytest.mark.parametrize("mode", ["1", "P"])
@pytest.mark.parametrize("filename", ["a.png", "a.tif", "a.bmp"])
def test_palette_and_1_bit_images_expand_to_8_bits(tmp_path, rng, filename, mode):
    source = Image.fromarray(create_noise(rng)).convert(mode)
    source.save(tmp_path / filename)
    expected = source.convert("L" if mode == "1" else "RGB")
    np.testing.assert_array_equal(read_image(tmp_path / filename).pixels, expected)


def test_planar_and_min_is_white_tiff_are_decoded(tmp_path, rng):
    pixels, path = create_noise(rng, dtype="uint16"), tmp_path / "a.tif"
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_image(path).pixels, pixels)
    tifffile.imwrite(path, 65535 - pixels[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path).pixels, pixels[..., 0])


@pytest.mark.parametrize(
    ("filename", "dtype"),
    [
        ("a.png", "uint8"),
        ("a.png", "uint16"),
        ("a.jpg", "uint8"),
        ("a.webp", "uint8"),
        ("a.avif", "uint8"),
        ("a.tif", "uint16"),
    ],
)
def test_metadata_round_trips(tmp_path, rng, filename, dtype):
    exif, path = create_exif(Artist="Ada").tobytes().removeprefix(EXIF_PREFIX), tmp_path / filename
    write_image(path, ImageFile(create_noise(rng, dtype=dtype), ICC, exif, XMP, dpi=(300, 300)))
    with Image.open(path) as output:
        assert output.getexif()[ExifTags.Base.Artist] == "Ada"
    image_file = read_image(path)
    assert (image_file.icc, image_file.xmp) == (ICC, XMP)
    assert b"Ada" in image_file.exif
    if path.suffix not in (".webp", ".avif"):  # These have no resolution field.
        assert image_file.dpi == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("filename", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif"])
def test_orientation_is_applied_exactly_once(tmp_path, rng, filename, orientation):
    input_path, output_path = tmp_path / filename, tmp_path / "output.png"
    Image.fromarray(create_noise(rng)).save(input_path, exif=create_exif(Orientation=orientation))
    write_image(output_path, read_image(input_path))
    with Image.open(input_path) as source, Image.open(output_path) as output:
        np.testing.assert_array_equal(output, ImageOps.exif_transpose(source))
        np.testing.assert_array_equal(output, ImageOps.exif_transpose(output))


@for_each_writable_format
def test_truncated_file_is_rejected(image, image_format):
    content, _ = encode_image(ImageFile(img_as_ubyte(image)), image_format)
    with pytest.raises(DpeError, match="truncated"):
        decode_image(content[: len(content) * 3 // 4])


@pytest.mark.parametrize(
    ("filename", "expected_message"),
    [
        ("a.tif", "multiple pages"),
        ("a.png", "animation"),
        ("a.webp", "animation"),
        ("a.avif", "animation"),
        ("a.gif", "not a supported image format"),
    ],
)
def test_multiple_frames_are_rejected(tmp_path, rng, filename, expected_message):
    first_frame, second_frame = (Image.fromarray(create_noise(rng)) for _ in range(2))
    first_frame.save(tmp_path / filename, save_all=True, append_images=[second_frame])
    with pytest.raises(DpeError, match=expected_message):
        read_image(tmp_path / filename)


@pytest.mark.parametrize("filename", ["a.gif", "a.heic"])
def test_unwritable_suffix_is_rejected(tmp_path, rng, filename):
    with pytest.raises(DpeError, match=rf"cannot write .*{filename}.*\.png"):
        write_image(tmp_path / filename, create_noise(rng))
    assert not list(tmp_path.iterdir())


@for_each_writable_format
def test_format_is_detected_from_content(tmp_path, image, image_format):
    path = tmp_path / "mislabeled.png"
    path.write_bytes(encode_image(ImageFile(img_as_ubyte(image)), image_format)[0])
    assert detect_format(path.read_bytes()) == image_format
    assert_psnr_above(read_image(path).pixels, image, 38)
    assert_psnr_above(cv2.imread(path)[..., ::-1], image, 38)


@for_each_writable_format
def test_output_marker_is_written_and_lost_on_editing(tmp_path, image, image_format):
    path, edited_path = tmp_path / f"a{image_format.suffixes[0]}", tmp_path / "edited"
    write_image(path, img_as_ubyte(image))
    assert has_output_marker(path)
    assert b"Written by dpe-cli\0\0" in path.read_bytes()  # Earlier releases search for this.
    with Image.open(path) as output:
        output.save(edited_path, output.format)
    assert not has_output_marker(edited_path)


@pytest.mark.parametrize(
    ("filename", "min_psnr"), [("a.bmp", 150), ("a.webp", 150), ("a.avif", 38)]
)
@pytest.mark.parametrize("channel_count", [2, 4])
def test_alpha_is_preserved(tmp_path, image, filename, min_psnr, channel_count):
    pixels = img_as_ubyte(np.dstack([image[..., : channel_count - 1], image[::-1, :, 0]]))
    write_image(tmp_path / filename, pixels)
    with Image.open(tmp_path / filename) as output:
        assert_psnr_above(output, Image.fromarray(pixels).convert("RGBA"), min_psnr)


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("bit_depth", [10, 12])
def test_avif_preserves_high_bit_depth(image, bit_depth, channel_count):
    smoothed = cv2.GaussianBlur(np.dstack([image, image[..., 0]])[..., :channel_count], None, 3)
    samples = np.rint(smoothed * (2**bit_depth - 1)).astype(np.uint16)
    image_file = decode_image(imagecodecs.avif_encode(samples, bitspersample=bit_depth, speed=10))
    np.testing.assert_allclose(image_file.pixels / 65535, samples / (2**bit_depth - 1), atol=1e-5)
    output = decode_image(encode_image(image_file, AVIF)[0])
    assert (output.bit_depth, output.pixels.shape) == (bit_depth, samples.shape)
    assert_psnr_above(output.pixels, smoothed, 42)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_heic_is_decoded_at_its_bit_depth(image, dtype, channel_count):
    expected = np.dstack([image, image[..., 0]])[:, :-3, :channel_count].squeeze()
    pixels = (expected * np.iinfo(dtype).max).astype(dtype)
    image_file = decode_image(encode_heic(pixels, icc_profile=ICC, xmp=XMP))
    assert (image_file.pixels.dtype, image_file.pixels.shape) == (dtype, expected.shape)
    assert_psnr_above(image_file.pixels, expected, 45)
    assert (image_file.icc, image_file.xmp) == (ICC, XMP)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_orientation_is_applied_exactly_once(image, orientation):
    pixels, exif = img_as_ubyte(image[:64, :96]), create_exif(Orientation=orientation).tobytes()
    source = Image.fromarray(pixels)
    source.info["exif"] = exif
    content, _ = encode_image(decode_image(encode_heic(pixels, exif=exif)), PNG)
    with Image.open(io.BytesIO(content)) as output:
        assert_psnr_above(ImageOps.exif_transpose(output), ImageOps.exif_transpose(source), 45)


def test_truncated_and_multi_image_heic_are_rejected(image):
    content = encode_heic(img_as_ubyte(image))
    with pytest.raises(DpeError, match="truncated"):
        decode_image(content[: len(content) * 3 // 4])
    container = pillow_heif.open_heif(content)
    container.add_from_heif(container[0])
    container.save(buffer := io.BytesIO())
    with pytest.raises(DpeError, match="multiple images"):
        decode_image(buffer.getvalue())


@pytest.mark.parametrize(
    ("filename", "dtype"), [("a.tif", "uint8"), ("a.tif", "uint16"), ("a.jpg", "uint8")]
)
def test_cmyk_round_trips(tmp_path, image, filename, dtype):
    inks, path = np.dstack([1 - image, image[..., 0] / 3]), tmp_path / filename
    write_image(path, ImageFile((inks * np.iinfo(dtype).max).astype(dtype), ICC, is_cmyk=True))
    image_file = read_image(path)
    assert (image_file.is_cmyk, image_file.icc) == (True, ICC)
    assert_psnr_above(image_file.pixels, inks, 40)
    with Image.open(path) as output:
        assert output.mode == "CMYK"
        assert_psnr_above(output, inks, 40)


def test_read_rgb_pixels_converts_cmyk_and_keeps_alpha(tmp_path):
    write_image(tmp_path / "a.tif", ImageFile(np.uint8([[[255, 0, 0, 51, 99]]]), is_cmyk=True))
    assert read_rgb_pixels(tmp_path / "a.tif").tolist() == [[[0, 204, 204, 99]]]


def test_extra_channels_are_preserved_and_not_treated_as_alpha(tmp_path, rng):
    samples = create_noise(rng, channel_count=5)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=[0, 0])
    image_file = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image_file.pixels, samples[..., :3])
    write_image(tmp_path / "b.tif", image_file)
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.pages.first.extrasamples == (0, 0)
        np.testing.assert_array_equal(file.asarray(), samples)
    assert image_file.with_pixels(np.zeros((26, 34, 3))).extra_channels.shape == (26, 34, 2)
    with pytest.raises(DpeError, match=r"extra channels.*\.tif"):
        write_image(tmp_path / "b.png", image_file)


def test_raw_file_is_rejected_instead_of_decoding_its_preview(tmp_path, rng):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(create_noise(rng), subfiletype=1, subifds=1)
        file.write(create_noise(rng, 1, "uint16"))
    with pytest.raises(DpeError, match="raw file"):
        read_image(tmp_path / "a.tif")


def test_tiff_truncated_between_pages_is_rejected(tmp_path, rng):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as file:
        for _ in range(2):
            file.write(create_noise(rng), metadata=None)
    with tifffile.TiffFile(path) as file:
        second_page_offset = file.pages[1].offset
    with pytest.raises(DpeError, match="truncated"):
        decode_image(path.read_bytes()[:second_page_offset])


@pytest.mark.parametrize(("side", "scale"), [(23000, 1), (6000, 4)])
@pytest.mark.parametrize("format_name", ["PNG", "JPEG", "BMP", "TIFF"])
def test_size_limit_is_checked_before_decoding(format_name, side, scale):
    """The header declares more pixels than the file has, so decoding would report truncation."""
    Image.new("L", (17, 17)).save(buffer := io.BytesIO(), format_name)
    content = bytearray(buffer.getvalue())
    if format_name == "PNG":
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    elif format_name == "JPEG":
        content = content.replace(
            struct.pack(">BHH", 8, 17, 17), struct.pack(">BHH", 8, side, side)
        )
    else:
        content = content.replace(struct.pack("<I", 17), struct.pack("<I", side))
    with pytest.raises(DpeError, match=f"{side * scale}×{side * scale} px, over the limit of 500"):
        decode_image(bytes(content), scale)


@for_each_writable_format
def test_pillow_pixel_limit_is_bypassed_and_restored(monkeypatch, rng, image_format):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    pixels = create_noise(rng)
    content, _ = encode_image(ImageFile(pixels), image_format)
    assert decode_image(content).pixels.shape == pixels.shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_jpeg_quality_is_high_by_default_and_adjustable(image):
    image_file = ImageFile(img_as_ubyte(image))
    default_content, _ = encode_image(image_file, JPEG)
    low_quality_content, _ = encode_image(image_file, JPEG, quality=50)
    assert_psnr_above(decode_image(default_content).pixels, image, 42)
    assert len(low_quality_content) < len(default_content) / 3


@pytest.mark.parametrize(
    ("image_format", "expected_dtype"),
    [(PNG, np.uint16), (TIFF, np.uint16), (JPEG, np.uint8), (AVIF, np.uint8)],
)
def test_map_has_16_bits_where_supported(image, image_format, expected_dtype):
    pixels = decode_image(encode_map(image[..., 0], image_format)).pixels
    assert pixels.dtype == expected_dtype
    assert_psnr_above(pixels, image[..., 0], 38)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="requires lazy imports")
@pytest.mark.parametrize(
    ("statement", "expected_modules"),
    [
        ("import dpe_cli.io.formats, dpe_cli.io.atomic, dpe_cli.io.output_marker", set()),
        ("from dpe_cli.io.images import read_image; read_image(Path('a.png'))", {"numpy", "PIL"}),
    ],
    ids=["format table", "PNG"],
)
def test_only_required_libraries_are_imported(tmp_path, rng, statement, expected_modules):
    write_image(tmp_path / "a.png", create_noise(rng))
    script = f"import sys; from pathlib import Path; {statement}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    libraries = {"numpy", "PIL", "cv2", "imagecodecs", "pillow_heif", "tifffile", "torch"}
    assert libraries & set(output.split()) == expected_modules
