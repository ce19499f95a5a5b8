"""ICC profiles for color spaces that files specify numerically, and CMYK to sRGB conversion.

Few formats store chromaticities or ITU-T H.273 codes, but nearly all store an ICC profile.
"""

__lazy_modules__ = ["imagecodecs"]

import struct
from collections.abc import Sequence

import imagecodecs
import numpy as np

from dpe_cli.imaging.image import Array, convert_dtype

_D65 = (0.3127, 0.3290)
SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
"""The CIE x and y coordinates of white, red, green and blue."""

_BT601_NTSC_CHROMATICITIES = (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
_CHROMATICITIES_BY_CODE = {
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),  # BT.601 PAL
    6: _BT601_NTSC_CHROMATICITIES,
    7: _BT601_NTSC_CHROMATICITIES,
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # DCI-P3
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
_GAMMAS_BY_CODE = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
"""The H.273 power-law transfer functions. Viewers display the other video curves as sRGB."""

_HDR_TRANSFER_CODES = (16, 18)
"""PQ and HLG."""

_CREATION_DATE_FIELD = slice(24, 36)


def interpret_color_codes(
    primaries_code: int, transfer_code: int, is_gray: bool
) -> tuple[bytes | None, tuple[int, int] | None]:
    """Return `ImageFile.icc` and `ImageFile.hdr_codes` for a pair of ITU-T H.273 codes."""
    if transfer_code in _HDR_TRANSFER_CODES:
        return None, (primaries_code, transfer_code)
    chromaticities = _CHROMATICITIES_BY_CODE.get(primaries_code, SRGB_CHROMATICITIES)
    return create_icc_profile(chromaticities, _GAMMAS_BY_CODE.get(transfer_code), is_gray), None


def create_icc_profile(
    chromaticities: Sequence[float], gamma: float | None, is_gray: bool
) -> bytes | None:
    """Return an ICC profile, or None for sRGB, which needs none.

    Args:
        chromaticities: The CIE x and y coordinates of white, red, green and blue.
        gamma: The decoding exponent. None selects the sRGB transfer function.
        is_gray: Whether the profile is for gray pixels instead of RGB.
    """
    if gamma is None and (is_gray or np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=0.002)):
        return None
    encoded = np.linspace(0, 1, 1024)
    linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    white_point, *primaries = (
        [x, y, 1.0] for x, y in zip(chromaticities[::2], chromaticities[1::2], strict=True)
    )
    profile = bytearray(
        imagecodecs.cms_profile(
            "gray" if is_gray else "rgb",
            whitepoint=white_point,
            primaries=None if is_gray else [value for primary in primaries for value in primary],
            transferfunction=None if gamma else convert_dtype(linear, np.uint16),
            gamma=gamma,
        )
    )
    # A constant date makes the output reproducible.
    profile[_CREATION_DATE_FIELD] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)
    return bytes(profile)


def convert_cmyk_to_srgb(pixels: Array, icc: bytes | None) -> Array:
    """Convert 8-bit or 16-bit CMYK to sRGB of the same dtype, keeping any alpha channel.

    Args:
        pixels: H×W×4 inks, or H×W×5 with alpha.
        icc: The CMYK profile. If it is None, RGB = (1 − CMY)(1 − K).
    """
    return np.dstack([_convert_inks(pixels[..., :4], icc), pixels[..., 4:]])


def _convert_inks(inks: Array, icc: bytes | None) -> Array:
    if icc is None:
        reflectance = 1 - convert_dtype(inks, np.float32)
        return convert_dtype(reflectance[..., :3] * reflectance[..., 3:], inks.dtype)
    return imagecodecs.cms_transform(
        np.ascontiguousarray(inks),
        icc,
        imagecodecs.cms_profile("srgb"),
        colorspace="cmyk",
        outcolorspace="rgb",
        planar=False,
    )
