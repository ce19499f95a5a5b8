"""The BMP codec.

imagecodecs codes the pixels. The header is handled here, because no library reads or writes its
color space, and because encoders often leave wrong sizes in it.
"""

import struct
from typing import NamedTuple

import imagecodecs
import numpy as np

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, convert_to_rgba, has_alpha, validate_size
from dpe_cli.io.codecs.trailer import inspect_trailer
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.color_profiles import SRGB_CHROMATICITIES, create_icc_profile

_METERS_PER_INCH = 0.0254

_FILE_HEADER = struct.Struct("<2sI4xI")
"""The signature, the file size and the offset of the pixels."""

_V5_HEADER = struct.Struct("<IiiHHIIiiII16s4s48sIII4x")
_CORE_HEADER_SIZE, _INFO_HEADER_SIZE, _OS2_HEADER_SIZE = 12, 40, 64

_UNCOMPRESSED, _RLE8, _RLE4, _BIT_FIELDS, _ALPHA_BIT_FIELDS = 0, 1, 2, 3, 6
_BIT_COUNTS_BY_COMPRESSION = {
    _UNCOMPRESSED: (1, 2, 4, 8, 16, 24, 32),
    _RLE8: (8,),
    _RLE4: (4,),
    _BIT_FIELDS: (16, 24, 32),
    _ALPHA_BIT_FIELDS: (16, 32),
}
_BGRA_MASKS = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)

# The color space codes are stored in little-endian order.
_CALIBRATED, _SRGB, _EMBEDDED_PROFILE, _LINKED_PROFILE = bytes(4), b"BGRs", b"DEBM", b"KNIL"
_PERCEPTUAL_INTENT = 4


class _Header(NamedTuple):
    """The fields of BITMAPV5HEADER. Earlier Windows headers are prefixes of it."""

    size: int
    width: int
    height: int  # Negative if the top row is first.
    plane_count: int
    bit_count: int
    compression: int = _UNCOMPRESSED
    raster_size: int = 0
    x_pixels_per_meter: int = 0
    y_pixels_per_meter: int = 0
    color_count: int = 0
    important_color_count: int = 0
    masks: bytes = bytes(16)
    color_space: bytes = _SRGB
    calibration: bytes = b""
    intent: int = _PERCEPTUAL_INTENT
    profile_offset: int = 0
    profile_size: int = 0

    @property
    def stride(self) -> int:
        """The number of bytes in an uncompressed row."""
        return (self.width * self.bit_count + 31) // 32 * 4


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a BMP file to 8 bits, with its alpha channel and color space."""
    header = _read_header(content)
    validate_size(header.width, abs(header.height), scale)
    pixels = _decode_pixels(content, header)
    if has_alpha(pixels) and not pixels[..., 3].any():
        # Some encoders declare alpha and leave it at zero. Viewers display that as opaque.
        pixels = pixels[..., :3]
    icc = _read_profile(content, header)
    if icc and pixels.ndim == 2 and icc[16:20] != b"GRAY":
        pixels = np.dstack([pixels] * 3)
    dropped_parts = inspect_trailer(_get_trailer(content, header))
    if header.color_space == _LINKED_PROFILE:
        dropped_parts.append("linked ICC profile")
    if max(mask.bit_count() for mask in struct.unpack("<4I", header.masks)) > 8:
        dropped_parts.append("precision beyond 8 bits")
    x_dpi = header.x_pixels_per_meter * _METERS_PER_INCH
    y_dpi = header.y_pixels_per_meter * _METERS_PER_INCH
    dpi = (x_dpi, y_dpi) if min(x_dpi, y_dpi) > 0 else None
    return ImageFile(pixels, icc, dpi=dpi, dropped_parts=tuple(dropped_parts))


def encode_image(image_file: ImageFile, _quality: int | None) -> bytes:
    """Encode an uncompressed BMP file, with the ICC profile at its end."""
    pixels, icc = image_file.pixels, image_file.icc or b""
    pixels = convert_to_rgba(pixels) if has_alpha(pixels) else pixels
    content = bytes(imagecodecs.bmp_encode(np.ascontiguousarray(pixels)))
    header = _read_header(content)
    palette, raster = _read_palette(content, header), _read_raster(content, header)
    if image_file.dpi:
        x_resolution, y_resolution = (round(each / _METERS_PER_INCH) for each in image_file.dpi)
        header = header._replace(x_pixels_per_meter=x_resolution, y_pixels_per_meter=y_resolution)
    if icc:
        header = header._replace(
            size=_V5_HEADER.size,
            color_space=_EMBEDDED_PROFILE,
            intent=_PERCEPTUAL_INTENT,
            profile_offset=_V5_HEADER.size + len(palette) + len(raster),
            profile_size=len(icc),
        )
    return _build_file(header, palette, raster, icc)


def _read_header(content: bytes) -> _Header:
    """Parse and validate a header of any version. Only `_BIT_FIELDS` has nonzero masks."""
    start = _FILE_HEADER.size
    (size,) = struct.unpack_from("<I", content, start)
    if size == _CORE_HEADER_SIZE:
        header = _Header(*struct.unpack_from("<I4H", content, start))
    else:
        shared_size = _INFO_HEADER_SIZE if size == _OS2_HEADER_SIZE else size
        fields = content[start : start + shared_size].ljust(_V5_HEADER.size, b"\0")
        header = _Header(*_V5_HEADER.unpack(fields))
    if header.width <= 0 or header.height == 0 or header.plane_count > 1:
        raise ValueError(f"{header.width}×{header.height} px in {header.plane_count} planes")
    if header.bit_count not in _BIT_COUNTS_BY_COMPRESSION.get(header.compression, ()):
        raise DpeError(
            f"unsupported BMP encoding (compression {header.compression}, {header.bit_count} bits "
            "per pixel); convert the image to PNG"
        )

    masks = header.masks
    if header.compression not in (_BIT_FIELDS, _ALPHA_BIT_FIELDS):
        # Some encoders declare alpha only by its mask.
        masks = _BGRA_MASKS if header.bit_count == 32 and masks[12:] == _BGRA_MASKS[12:] else b""
    elif header.bit_count == 24:
        masks = b""
    elif size == _INFO_HEADER_SIZE:
        masks = content[start + size :][: 12 if header.compression == _BIT_FIELDS else 16]
    if any(masks):
        return header._replace(compression=_BIT_FIELDS, masks=masks.ljust(16, b"\0"))
    is_rle = header.compression in (_RLE8, _RLE4)
    compression = header.compression if is_rle else _UNCOMPRESSED
    return header._replace(compression=compression, masks=bytes(16))


def _read_palette(content: bytes, header: _Header) -> bytes:
    """Return the palette with 4 bytes for each color. It is empty above 8 bits per pixel."""
    if header.bit_count > 8:
        return b""
    entry_size = 3 if header.size == _CORE_HEADER_SIZE else 4
    start = _FILE_HEADER.size + header.size
    color_count = min(header.color_count or 256, 2**header.bit_count)
    if (available_size := _FILE_HEADER.unpack_from(content)[2] - start) > 0:
        color_count = min(color_count, available_size // entry_size)
    offsets = range(start, start + color_count * entry_size, entry_size)
    return b"".join(content[offset : offset + 3] + b"\0" for offset in offsets)


def _read_raster(content: bytes, header: _Header) -> bytes:
    """Return the encoded pixels, or raise an exception if they are incomplete."""
    # Some encoders store the offset of the palette instead of that of the pixels.
    palette_offset = _FILE_HEADER.size + header.size
    start = _FILE_HEADER.unpack_from(content)[2]
    if start <= palette_offset:
        start = palette_offset + len(_read_palette(content, header))
    if header.compression in (_RLE8, _RLE4):
        return content[start : start + _validate_runs(content[start:], header)] + b"\0\1"
    size = header.stride * abs(header.height)
    padding_size = header.stride - (header.width * header.bit_count + 7) // 8
    if len(raster := content[start : start + size]) < size - padding_size:
        raise EOFError(f"{len(raster)} of {size} bytes of pixels")
    return raster.ljust(size, b"\0")


def _get_trailer(content: bytes, header: _Header) -> bytes:
    """Return the data after the declared file size, unless that ends before the pixels do."""
    _, file_size, raster_offset = _FILE_HEADER.unpack_from(content)
    is_rle = header.compression in (_RLE8, _RLE4)
    raster_size = header.raster_size if is_rle else header.stride * abs(header.height)
    return content[file_size:] if file_size >= raster_offset + raster_size else b""


def _validate_runs(raster: bytes, header: _Header) -> int:
    """Check that run-length codes fit the image and are complete, and return their size in bytes.

    Decoders clip runs and leave missing rows blank. A run may extend into the row's padding.
    """
    height, padded_width = abs(header.height), header.stride * 8 // header.bit_count
    offset = row = column = 0
    while (code := raster[offset : offset + 2]) != b"\0\1" and len(code) == 2:
        offset += 2
        match tuple(code):
            case 0, 0:
                row, column = row + 1, 0
                continue
            case 0, 2:
                column, row = column + raster[offset], row + raster[offset + 1]
                offset += 2
            case 0, literal_count:
                column += literal_count
                offset += (literal_count * header.bit_count + 15) // 16 * 2
            case run_length, _:
                column += run_length
        if column > padded_width or row >= height:
            raise ValueError(f"a run ends outside the image, at column {column} of row {row}")
    has_all_pixels = row * header.width + column >= height * header.width
    has_declared_size = code == b"\0\1" and offset + 2 == header.raster_size
    if offset > len(raster) or not (has_all_pixels or has_declared_size):
        raise EOFError(f"the runs end in row {row} of {height}")
    return offset


def _decode_pixels(content: bytes, header: _Header) -> Array:
    """Decode gray, RGB or RGBA pixels from a copy of the file that has a consistent header."""
    palette, raster = _read_palette(content, header), _read_raster(content, header)
    if header.bit_count == 2:
        # imagecodecs reads 4-bit indices, but not 2-bit ones.
        bits = np.unpackbits(np.frombuffer(raster, np.uint8)).reshape(abs(header.height), -1, 2)
        header = header._replace(bit_count=4)
        rows = np.packbits(np.dstack([np.zeros_like(bits), bits]).reshape(len(bits), -1), axis=1)
        raster = rows[:, : header.stride].tobytes()
    header = header._replace(size=_V5_HEADER.size, plane_count=1, color_space=_SRGB)
    is_color_palette = not palette[0::4] == palette[1::4] == palette[2::4]
    content = _build_file(header, palette, raster)
    return imagecodecs.bmp_decode(content, asrgb=is_color_palette if palette else None)


def _read_profile(content: bytes, header: _Header) -> bytes | None:
    """Return the embedded ICC profile, or one for the calibrated primaries and gamma."""
    if header.color_space == _EMBEDDED_PROFILE:
        start = _FILE_HEADER.size + header.profile_offset
        if len(icc := content[start : start + header.profile_size]) < header.profile_size:
            raise EOFError("the file ends within its ICC profile")
        return icc or None
    if header.color_space != _CALIBRATED:
        return None
    *primaries, gammas = np.frombuffer(header.calibration, "<i4").reshape(4, 3).astype(float)
    if not all(xyz.sum() > 0 for xyz in primaries):
        return None
    chromaticities = [value / xyz.sum() for xyz in primaries for value in xyz[:2]]
    gamma = gammas.mean() / 2**16
    white_point = SRGB_CHROMATICITIES[:2]
    return create_icc_profile([*white_point, *chromaticities], gamma if gamma >= 1 else None, False)


def _build_file(header: _Header, palette: bytes, raster: bytes, trailer: bytes = b"") -> bytes:
    """Concatenate the parts of a file, and set the sizes and the offset in its headers."""
    header = header._replace(raster_size=len(raster), color_count=len(palette) // 4)
    offset = _FILE_HEADER.size + header.size + len(palette)
    file_header = _FILE_HEADER.pack(b"BM", offset + len(raster) + len(trailer), offset)
    info_header = _V5_HEADER.pack(*header)[: header.size]
    return b"".join([file_header, info_header, palette, raster, trailer])
