"""Validation of an image against an output format, and the lossy conversions that it may need."""

from dataclasses import replace

import numpy as np

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.image import Array, ImageSpec, convert_dtype, get_color_channels, has_alpha
from dpe_cli.io.formats import JPEG, METADATA_KINDS, PNG, TIFF, ImageFormat
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import exif
from dpe_cli.io.metadata.color_profiles import convert_cmyk_to_srgb

_MAX_JPEG_EXIF_BYTES = 65527
"""The capacity of one JPEG segment. Other metadata can continue in further segments."""

_FORMAT_SPECIFIC_FIELDS = {
    "comments": ("comments", (JPEG, PNG)),
    "png_text": ("text chunks", (PNG,)),
    "geo_tags": ("GeoTIFF tags", (TIFF,)),
}
"""The name in warnings of each such field of `ImageFile`, and the formats that store it."""


def validate_format(
    image_file: ImageFile, output_spec: ImageSpec, image_format: ImageFormat, convert: bool
) -> list[str]:
    """Check that `image_format` can store an output, which need not be computed yet.

    Args:
        image_file: The source of the output's metadata, color space and extra channels.
        output_spec: The output's size, dtype and transparency.
        image_format: The output format.
        convert: Whether the output may lose what the format cannot store.

    Returns:
        The names of the properties that the output will lose.

    Raises:
        DpeError: The format cannot store the size or the HDR transfer function, or there is a
            loss and `convert` is false.
    """
    prefix = f"{image_format.name} cannot store"
    height, width, dtype = output_spec.height, output_spec.width, output_spec.dtype
    if max(height, width) > image_format.max_side:
        raise DpeError(
            f"{prefix} a side over {image_format.max_side} px, got {width}×{height} px; "
            "write a .png file"
        )
    if height * width > image_format.max_pixel_count:
        raise DpeError(
            f"{prefix} over {image_format.max_pixel_count / 1e6:g} MP, got {width}×{height} px; "
            "write a .png file"
        )
    if image_file.hdr_codes and not image_format.supports_hdr:
        raise DpeError(f"{prefix} the image's HDR transfer function; write a .png or .avif file")

    losses = _find_losses(image_file, output_spec, image_format)
    if losses and not convert:
        requires_tiff = (
            dtype.kind != "u" or image_file.is_cmyk or image_file.extra_channels is not None
        )
        raise DpeError(
            f"{prefix} the image's {' or '.join(losses)}; "
            f"write a {'.tif' if requires_tiff else '.png'} file, or pass ",
            Parameter("convert", True),
        )
    return losses


def convert_to_format(
    image_file: ImageFile, image_format: ImageFormat, convert: bool
) -> tuple[ImageFile, list[str]]:
    """Reduce `image_file` to what `image_format` can store, after `validate_format` accepts it.

    Returns:
        The converted image, and a warning that names its losses if there are any.
    """
    losses = validate_format(image_file, image_file.image.spec, image_format, convert)
    pixels, icc, is_cmyk = image_file.pixels, image_file.icc, image_file.is_cmyk
    if image_file.integer_dtype and image_format != TIFF:
        color_count = 4 if is_cmyk else get_color_channels(pixels).shape[2]
        pixels = pixels.copy()
        np.atleast_3d(pixels)[..., :color_count] /= np.iinfo(image_file.integer_dtype).max
    if is_cmyk and not image_format.supports_cmyk:
        pixels, icc, is_cmyk = convert_cmyk_to_srgb(pixels, icc), None, False
    if not image_format.supports_alpha and (pixels.shape[2] > 4 if is_cmyk else has_alpha(pixels)):
        pixels = _flatten_alpha(pixels, background=0 if is_cmyk else 1)
    if pixels.dtype.name not in image_format.dtypes:
        pixels = convert_dtype(pixels, image_format.dtypes[-1])
    if not image_format.supports_gray and icc and get_color_channels(pixels).shape[2] == 1:
        losses.append("gray ICC profile")
        icc = None
    losses += [
        kind.upper()
        for kind in METADATA_KINDS
        if getattr(image_file, kind) and kind not in image_format.metadata_kinds
    ]
    losses += [
        name
        for field_name, (name, formats) in _FORMAT_SPECIFIC_FIELDS.items()
        if getattr(image_file, field_name) and image_format not in formats
    ]

    exif_block = None if _is_exif_oversized(image_file, image_format) else image_file.exif
    converted = replace(image_file, pixels=pixels, icc=icc, is_cmyk=is_cmyk, exif=exif_block)
    warning = f"{image_format.name} does not keep the image's {' or '.join(losses)}"
    return _move_unsupported_dpi(converted, image_format), [warning] if losses else []


def _find_losses(
    image_file: ImageFile, output_spec: ImageSpec, image_format: ImageFormat
) -> list[str]:
    """Return the names of the properties that can be discarded only with `convert`."""
    dtype = output_spec.dtype
    bit_depth = image_file.bit_depth or 8 * dtype.itemsize
    losses = []
    if dtype.name not in image_format.dtypes or bit_depth > image_format.max_bit_depth:
        values_name = f"{image_file.integer_dtype or 'floating-point'} values"
        losses.append(values_name if dtype.kind == "f" else f"{bit_depth}-bit depth")
    if output_spec.has_transparency and not image_format.supports_alpha:
        losses.append("transparency")
    if image_file.is_cmyk and not image_format.supports_cmyk:
        losses.append("CMYK inks")
    if image_file.extra_channels is not None and not image_format.supports_extra_channels:
        losses.append("extra channels")
    if _is_exif_oversized(image_file, image_format):
        losses.append("EXIF block of over 64 kB")
    return losses


def _is_exif_oversized(image_file: ImageFile, image_format: ImageFormat) -> bool:
    return image_format == JPEG and len(image_file.exif or b"") > _MAX_JPEG_EXIF_BYTES


def _move_unsupported_dpi(image_file: ImageFile, image_format: ImageFormat) -> ImageFile:
    """Clear a DPI that the format's own field cannot store, and put it in EXIF if there is none."""
    dpi = image_file.dpi
    if not dpi or all(0.5 <= value <= image_format.max_dpi for value in dpi):
        return image_file
    if image_file.exif or "exif" not in image_format.metadata_kinds:
        return replace(image_file, dpi=None)
    return replace(image_file, dpi=None, exif=exif.create_dpi_block(dpi))


def _flatten_alpha(pixels: Array, background: float) -> Array:
    """Composite H×W×C `pixels` over a `background` in [0, 1], one row at a time to bound memory."""
    flattened = pixels[..., :-1].copy()
    for row, output_row in zip(pixels, flattened, strict=True):
        values = convert_dtype(row, np.float32)
        color, alpha = values[:, :-1], values[:, -1:]
        output_row[:] = convert_dtype(background + (color - background) * alpha, pixels.dtype)
    return flattened[..., 0] if flattened.shape[2] == 1 else flattened
