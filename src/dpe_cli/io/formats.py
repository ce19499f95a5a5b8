"""The image file formats and their capabilities.

The command line imports this module to build its help, so it must not import NumPy.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dpe_cli.errors import DpeError

type FormatName = Literal["PNG", "JPEG", "TIFF", "WebP", "BMP", "AVIF", "HEIC"]

SIGNATURE_BYTE_COUNT = 64
"""The number of leading bytes that `detect_format` needs."""


@dataclass(frozen=True)
class ImageFormat:
    """A file format and the limits of its encoder.

    Attributes:
        name: The name in messages.
        suffixes: The lowercase file suffixes. The first is the default.
        signature: A regular expression that matches the start of a file.
        dtypes: The pixel dtypes that the encoder accepts, widest last. Empty if read-only.
        max_bit_depth: The maximum number of bits stored for each sample.
        max_side: The maximum width and height, in pixels.
        max_pixel_count: The maximum of width × height.
        max_dpi: The maximum of the format's own resolution field, or 0 if it has none. EXIF may
            store a larger value.
        supports_alpha: Whether it stores an alpha channel.
        supports_gray: Whether it stores gray pixels as such, rather than as RGB or a palette.
        supports_cmyk: Whether it stores CMYK pixels.
        supports_hdr: Whether it can signal the PQ or HLG transfer function.
        supports_extra_channels: Whether it stores channels that are neither color nor alpha.
        metadata_kinds: The metadata blocks that it stores, named as the fields of `ImageFile`.
    """

    name: FormatName
    suffixes: tuple[str, ...]
    signature: bytes
    dtypes: tuple[str, ...] = ("uint8",)
    max_bit_depth: int = 64
    max_side: int = 2**31 - 1
    max_pixel_count: float = math.inf
    max_dpi: float = 4e7
    supports_alpha: bool = True
    supports_gray: bool = True
    supports_cmyk: bool = False
    supports_hdr: bool = False
    supports_extra_channels: bool = False
    metadata_kinds: tuple[str, ...] = ("icc", "exif", "xmp")

    @property
    def is_writable(self) -> bool:
        """Whether the format has an encoder."""
        return bool(self.dtypes)


METADATA_KINDS = ("icc", "exif", "xmp", "iptc")
_INTEGER_DTYPES = ("uint8", "uint16")

PNG = ImageFormat(
    "PNG", (".png",), rb"\x89PNG", _INTEGER_DTYPES, supports_hdr=True, metadata_kinds=METADATA_KINDS
)
JPEG = ImageFormat(
    "JPEG",
    (".jpg", ".jpeg", ".jpe", ".jfif"),
    rb"\xff\xd8\xff",
    max_side=65500,
    max_dpi=65535,
    supports_alpha=False,
    supports_cmyk=True,
    metadata_kinds=METADATA_KINDS,
)
TIFF = ImageFormat(
    "TIFF",
    (".tif", ".tiff"),
    rb"II[*+]\0|MM\0[*+]",
    (*_INTEGER_DTYPES, "float16", "float32", "float64"),
    max_dpi=2**32 - 1,
    supports_cmyk=True,
    supports_extra_channels=True,
    metadata_kinds=METADATA_KINDS,
)
WEBP = ImageFormat(
    "WebP", (".webp",), rb"RIFF....WEBP", max_side=16383, max_dpi=0, supports_gray=False
)
BMP = ImageFormat(
    "BMP",
    (".bmp",),
    rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0",
    supports_gray=False,
    metadata_kinds=("icc",),
)
AVIF = ImageFormat(
    "AVIF",
    (".avif",),
    rb"....ftyp(....){0,8}avi[fs]",
    _INTEGER_DTYPES,
    max_bit_depth=12,
    max_side=32768,
    max_pixel_count=64e6,
    max_dpi=0,
    supports_hdr=True,
)
HEIC = ImageFormat("HEIC", (".heic", ".heif", ".hif"), rb"....ftyp(he[iv].|m[is]f1)", dtypes=())

FORMATS = (PNG, JPEG, TIFF, WEBP, BMP, AVIF, HEIC)
WRITABLE_FORMATS = tuple(each for each in FORMATS if each.is_writable)
FORMATS_BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
WRITABLE_SUFFIXES = tuple(suffix for each in WRITABLE_FORMATS for suffix in each.suffixes)

ANIMATION_MESSAGE = "the file is an animation; save each frame as a separate image"

PNG_MARKER_CHUNK_TYPE, WEBP_MARKER_CHUNK_TYPE = b"dpEO", b"dpe "
"""The types of the private chunks that hold the output marker."""

RAW_FILE_MESSAGE = "the file is a camera raw file; convert it to an RGB TIFF first"

_RAW_SIGNATURES = (
    rb"(II\*\0|MM\0\*)....(CR\x02|\xba\xb0\xac\xbb)",  # Canon CR2, and TIFF of the EOS-1D
    rb"....ftypcrx ",  # Canon CR3
    rb"II\x1a\0\0\0HEAPCCDR",  # Canon CRW
    rb"FUJIFILM",  # Fujifilm RAF
    rb"\0MR[MI]",  # Minolta MRW
    rb"IIR[OS]|MMOR",  # Olympus ORF
    rb"IIU\0",  # Panasonic RW2, Leica RWL
    rb"(.{8})?(IIII.waR|MMMMRaw)",  # Phase One IIQ
    rb"FOVb",  # Sigma X3F
)
"""The raw formats that have a signature. Others, such as DNG, NEF and ARW, are TIFF files."""

TABLE_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".txt", ".csv")
"""The suffixes of the formats that store a numeric table with at least 16 bits of precision."""


def detect_format(content: bytes) -> ImageFormat:
    r"""Identify a format by its signature, since a file's suffix can be wrong.

    Args:
        content: The file's content, or at least its first `SIGNATURE_BYTE_COUNT` bytes.

    >>> detect_format(b"\x89PNG\r\n\x1a\n").name
    'PNG'
    """
    if re.match(b"|".join(_RAW_SIGNATURES), content, re.DOTALL):
        raise DpeError(RAW_FILE_MESSAGE)
    for image_format in FORMATS:
        if re.match(image_format.signature, content, re.DOTALL):
            return image_format
    *other_names, last_name = (each.name for each in FORMATS)
    raise DpeError(f"not a supported image format; use {', '.join(other_names)} or {last_name}")


def get_output_format(path: Path) -> ImageFormat:
    """Return the writable format that the suffix of `path` selects, or raise `DpeError`."""
    suffix = path.suffix.lower()
    if suffix not in WRITABLE_SUFFIXES:
        default_suffixes = ", ".join(each.suffixes[0] for each in WRITABLE_FORMATS)
        raise DpeError(f"cannot write {path}; use one of the suffixes {default_suffixes}")
    return FORMATS_BY_SUFFIX[suffix]
