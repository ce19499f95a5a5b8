"""Decoding of the samples of a TIFF page, and their conversion to and from pixel arrays."""

__lazy_modules__ = ["dpe_cli.io.codecs.jpeg_pixels"]

import math
from collections.abc import Iterator

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILLORDER, PHOTOMETRIC, TIFF, TiffPage

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, expand_bit_depth, get_dtype_max, unpremultiply_alpha
from dpe_cli.io.codecs import jpeg_pixels
from dpe_cli.io.codecs.jpeg_stream import parse_stream
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.geometry import flip_pixels

_COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_COMPRESSIONS_WITHOUT_CHECKSUM = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS)


def decode_page(page: TiffPage, mask_page: TiffPage | None, content: bytes) -> ImageFile:
    """Return the pixels of `page` without metadata. Any `mask_page` becomes the alpha channel."""
    photometric = PHOTOMETRIC(page.photometric)
    color_count = _COLOR_CHANNEL_COUNTS.get(photometric)
    if color_count is None or color_count > page.samplesperpixel:
        raise DpeError(
            f"unsupported color space ({photometric.name}, {page.samplesperpixel} samples per "
            "pixel); convert the image to RGB"
        )
    samples = _decode_samples(page, content)
    first_extra_type = (*page.extrasamples, EXTRASAMPLE.UNASSALPHA)[0]
    has_alpha = samples.shape[2] > color_count and first_extra_type != EXTRASAMPLE.UNSPECIFIED
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        rgb = (page.colormap.T >> 8).astype(np.uint8)[samples[..., 0].astype(np.uint16)]
        samples, color_count = np.dstack([rgb, samples[..., 1:].astype(np.uint8)]), 3
    elif samples.dtype.kind in "bu" and page.bitspersample not in (8, 16, 32, 64):
        samples = expand_bit_depth(samples, page.bitspersample)
    integer_dtype = None
    if samples.dtype.kind in "iu" and samples.dtype not in (np.uint8, np.uint16):
        if samples.dtype.itemsize > 4:
            raise DpeError("64-bit integer samples are unsupported; convert them to float")
        integer_dtype, samples = (
            samples.dtype,
            samples.astype(np.promote_types(samples.dtype, "f4")),
        )
        if has_alpha:
            samples[..., color_count] /= np.iinfo(integer_dtype).max
    channel_count = color_count + has_alpha
    pixels, extra_channels = samples[..., :channel_count], samples[..., channel_count:]
    if photometric == PHOTOMETRIC.MINISWHITE:
        # Inverting a signed integer's bits gives −1 − value.
        white = (
            np.invert(np.zeros((), integer_dtype)) if integer_dtype else get_dtype_max(pixels.dtype)
        )
        pixels[..., 0] = white - pixels[..., 0]
    if has_alpha and first_extra_type == EXTRASAMPLE.ASSOCALPHA:
        pixels = unpremultiply_alpha(pixels)
    if mask_page:
        is_visible = _decode_samples(mask_page, content)[..., :1] > 0
        alpha = (
            pixels[..., -1:] if has_alpha else np.array(get_dtype_max(pixels.dtype), pixels.dtype)
        )
        pixels = np.dstack([pixels[..., :color_count], alpha * is_visible])
    return ImageFile(
        pixels[..., 0] if pixels.shape[2] == 1 else pixels,
        is_cmyk=photometric == PHOTOMETRIC.SEPARATED,
        bit_depth=page.bitspersample if 8 < page.bitspersample < 16 else None,
        extra_channels=extra_channels if extra_channels.size else None,
        integer_dtype=integer_dtype,
        has_mask_page=bool(mask_page) and not has_alpha,
    )


def restore_integers(samples: Array, dtype: np.dtype[np.integer], alpha_index: int | None) -> Array:
    """Round H×W×C floats to the `dtype` that `decode_page` converted them from."""
    limits = np.iinfo(dtype)
    samples = samples.astype(np.promote_types(dtype, samples.dtype))
    if alpha_index is not None:
        samples[..., alpha_index] *= limits.max
    return np.asarray(np.rint(samples.clip(limits.min, limits.max)), dtype)


def _decode_samples(page: TiffPage, content: bytes) -> Array:
    """Return the H×W×C samples of `page`, with YCbCr converted to RGB."""
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    if page.compression == COMPRESSION.JPEG:
        _validate_jpeg_segments(page, content)
    elif page.compression == COMPRESSION.OJPEG or is_ycbcr:
        # tifffile supports neither old-style JPEG nor YCbCr that is not JPEG-compressed.
        return _decode_with_libtiff(page, content)[..., : 3 if page.samplesperpixel > 1 else 1]
    _validate_segment_sizes(page, content)
    samples = page.asarray()
    return np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else np.atleast_3d(samples)


def _decode_with_libtiff(page: TiffPage, content: bytes) -> Array:
    """Return 8-bit RGBA in the stored orientation, although libtiff applies any flips."""
    rgba = imagecodecs.tiff_decode(content, page.index, asrgb=True)
    return flip_pixels(rgba, page.tags.valueof("Orientation", 1))


def _validate_segment_sizes(page: TiffPage, content: bytes) -> None:
    """Reject missing or short strips and tiles, which tifffile would fill with zeros."""
    if not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked):
        raise EOFError("strips or tiles are missing")
    if page.compression not in _COMPRESSIONS_WITHOUT_CHECKSUM or page.is_contiguous:
        return
    for index, data in _iterate_segments(page, content):
        _, (*_, top, _, _), (_, row_count, *row_shape) = page.decode(None, index)
        row_size = math.ceil(math.prod(row_shape) * page.bitspersample / 8)
        expected_size = min(row_count, page.imagelength - top) * row_size
        if page.fillorder == FILLORDER.LSB2MSB:
            data = bytes(imagecodecs.bitorder_decode(data))
        if (
            len(TIFF.DECOMPRESSORS[page.compression](data, out=row_count * row_size))
            < expected_size
        ):
            raise EOFError(f"strip or tile {index} is incomplete")


def _iterate_segments(page: TiffPage, content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the index and data of each strip or tile, except those that a sparse file omits."""
    segments = zip(page.dataoffsets[: math.prod(page.chunked)], page.databytecounts, strict=False)
    for index, (offset, size) in enumerate(segments):
        if offset and size:
            yield index, content[offset : offset + size]


def _validate_jpeg_segments(page: TiffPage, content: bytes) -> None:
    """Reject corrupt strips or tiles, whose warnings tifffile's JPEG decoder discards."""
    if page.samplesperpixel == 2 or page.jpegheader:
        return
    tables = (page.jpegtables or b"\xff\xd8").rstrip(b"\0").removesuffix(b"\xff\xd9")
    for _, data in _iterate_segments(page, content):
        jpeg_pixels.decode_pixels(parse_stream(tables + data[2:]))
