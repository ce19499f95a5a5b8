"""Decoding and encoding of image files, preserving bit depth, alpha and metadata."""

# Each codec loads its libraries only when a file of its format is read or written.
__lazy_modules__ = ["dpe_cli.io.codecs"]

import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.io.codecs import avif, bmp, heic, jpeg, png, tiff, webp
from dpe_cli.io.format_conversion import convert_to_format
from dpe_cli.io.formats import SIGNATURE_BYTE_COUNT, ImageFormat, detect_format
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import exif, xmp
from dpe_cli.io.metadata.color_profiles import convert_cmyk_to_srgb
from dpe_cli.io.output_marker import add_output_marker

# Pillow warns about malformed metadata, which is copied to the output without being parsed.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")


class _Codec(Protocol):
    """The interface of each format's module in `dpe_cli.io.codecs`."""

    def decode_image(self, content: bytes, scale: int, /) -> ImageFile:
        """Pass the header's size and `scale` to `validate_size`, then decode the pixels."""

    def encode_image(self, image_file: ImageFile, quality: int | None, /) -> bytes:
        """Encode the result of `convert_to_format` as a file."""


def read_image(path: Path, scale: int = 1) -> ImageFile:
    """Read the file at `path` and decode it with `decode_image`."""
    return decode_image(read_image_content(path), scale)


def read_image_content(path: Path) -> bytes:
    """Return the content of the image file at `path`, which may be a named pipe."""
    try:
        with path.open("rb") as file:
            # Reject an unsupported file, such as a long video, before reading all of it.
            detect_format(signature := file.read(SIGNATURE_BYTE_COUNT))
            return signature + file.read()
    except OSError as error:
        raise DpeError(f"cannot be read ({error.strerror}); check the path") from error


def read_rgb_pixels(path: Path) -> Array:
    """Read an image's pixels as gray or RGB, with any alpha. CMYK is converted to sRGB."""
    image_file = read_image(path)
    if image_file.is_cmyk:
        return convert_cmyk_to_srgb(image_file.pixels, image_file.icc)
    return image_file.pixels


def decode_image(content: bytes, scale: int = 1) -> ImageFile:
    """Decode a file, apply its EXIF orientation and remove its embedded previews.

    Args:
        content: The file's content, whose signature selects the codec.
        scale: The factor by which the caller will upscale the image. If the result would exceed
            the size limit, the file is rejected before its pixels are decoded.
    """
    codec = _get_codec(detect_format(content))
    try:
        image_file = codec.decode_image(content, scale)
    except (DpeError, MemoryError):
        raise
    except Exception as error:  # Decoders report corrupt data with exceptions of any type.
        cause = " ".join(str(error).split())
        raise DpeError(f"corrupt or truncated ({cause}); use an intact copy") from error
    exif_block, dpi = exif.strip_exif_prefix(image_file.exif), image_file.dpi
    return replace(
        image_file,
        pixels=image_file.image.pixels,  # `Image` validates the shape, size and dtype.
        exif=exif_block and exif.remove_previews(exif_block),
        xmp=image_file.xmp and xmp.remove_previews(image_file.xmp),
        dropped_parts=(*image_file.dropped_parts, *xmp.name_embedded_images(image_file.xmp or b"")),
        dpi=dpi if dpi and all(dpi) else exif.get_dpi(exif_block),
    ).apply_orientation()


def encode_image(
    image_file: ImageFile,
    image_format: ImageFormat,
    quality: int | None = None,
    convert: bool = False,
) -> tuple[bytes, list[str]]:
    """Encode an image with its metadata and the output marker.

    Args:
        image_file: The pixels and metadata.
        image_format: A writable format.
        quality: From 1 to 100, for JPEG, WebP and AVIF. None selects the codec's default.
        convert: Whether to discard what the format cannot store, instead of raising `DpeError`.

    Returns:
        The file's content, and warnings that name what was discarded.
    """
    converted, loss_warnings = convert_to_format(image_file, image_format, convert)
    if dropped_parts := dict.fromkeys(image_file.dropped_parts):
        loss_warnings.append(f"the output does not keep the input's {' or '.join(dropped_parts)}")
    try:
        content = _get_codec(image_format).encode_image(converted, quality)
        return add_output_marker(content), loss_warnings
    except (OSError, ValueError, SyntaxError, RuntimeError, TypeError, struct.error) as error:
        raise DpeError(
            f"cannot be written as {image_format.name} ({error}); write a .tif file"
        ) from error


def encode_map(values: Array, image_format: ImageFormat) -> bytes:
    """Encode `values` in [0, 1] as an image: 16-bit if the format supports that, or else 8-bit."""
    supports_16_bits = "uint16" in image_format.dtypes and image_format.max_bit_depth >= 16
    pixels = convert_dtype(values, np.uint16 if supports_16_bits else np.uint8)
    return encode_image(ImageFile(pixels), image_format)[0]


def _get_codec(image_format: ImageFormat) -> _Codec:
    # A dictionary of modules would resolve every lazy import.
    match image_format.name:
        case "PNG":
            return png
        case "JPEG":
            return jpeg
        case "TIFF":
            return tiff
        case "WebP":
            return webp
        case "BMP":
            return bmp
        case "AVIF":
            return avif
        case "HEIC":
            return heic
