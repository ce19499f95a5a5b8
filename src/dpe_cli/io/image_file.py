"""The decoded content of an image file: its pixels and metadata."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dpe_cli.imaging.image import Array, Image, get_color_channels, upscale_channel
from dpe_cli.io.metadata import exif, geotiff, xmp
from dpe_cli.io.metadata.geometry import PixelTransform, flip_pixels


@dataclass(frozen=True)
class ImageFile:
    """Pixels with the metadata that is carried from an input file to its output.

    Attributes:
        pixels: H×W or H×W×C values: gray, RGB or CMYK, with any alpha channel last.
        icc: The ICC color profile.
        exif: The EXIF block, starting at its TIFF header.
        xmp: The XMP packet.
        dpi: The horizontal and vertical resolution, in dots per inch.
        iptc: The IPTC records.
        comments: The comments. JPEG declares no encoding for them; those from PNG are UTF-8.
        png_text: The type and data of each PNG text chunk that no other field represents.
        geo_tags: The GeoTIFF georeferencing, and GDAL's metadata and no-data value.
        is_cmyk: Whether the first four channels are CMYK inks.
        bit_depth: The file's bits per sample, if fewer than those of `pixels.dtype`.
        hdr_codes: The ITU-T H.273 codes of the color primaries and the transfer function, if that
            function is PQ or HLG.
        extra_channels: H×W×N channels that are neither color nor alpha, such as saved selections.
        integer_dtype: The file's sample type, if it is signed or has 32 bits. `pixels` then has the
            same values as floats, except that alpha is in [0, 1].
        has_mask_page: Whether TIFF stores the alpha channel as a separate 1-bit page.
        dropped_parts: The names of the input's parts that a re-encoded output lacks, such as
            `gain map` or `depth map`. `encode_image` returns a warning that lists them.
    """

    pixels: Array
    icc: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    iptc: bytes | None = None
    comments: tuple[bytes, ...] = ()
    png_text: tuple[tuple[bytes, bytes], ...] = ()
    geo_tags: geotiff.GeoTags = field(default_factory=dict)
    is_cmyk: bool = False
    bit_depth: int | None = None
    hdr_codes: tuple[int, int] | None = None
    extra_channels: Array | None = None
    integer_dtype: np.dtype[np.integer] | None = None
    has_mask_page: bool = False
    dropped_parts: tuple[str, ...] = ()

    @property
    def image(self) -> Image:
        """The pixels as a validated `Image`, without a copy."""
        return Image(self.pixels, self.is_cmyk)

    def with_pixels(self, pixels: Array) -> Self:
        """Return a copy with `pixels`, which have the same size or an integer multiple of it.

        The extra channels and all pixel coordinates in the metadata are scaled too. So is the DPI,
        which keeps the print size constant.
        The ICC profile is dropped if gray becomes RGB or the reverse, since it no longer applies.
        """
        old_count, new_count = (get_color_channels(each).shape[2] for each in (self.pixels, pixels))
        result = replace(self, pixels=pixels, icc=self.icc if old_count == new_count else None)
        scale = len(pixels) // len(self.pixels)
        if scale <= 1:
            return result
        extra_channels = self.extra_channels
        if extra_channels is not None:
            channels = np.moveaxis(extra_channels, 2, 0)
            extra_channels = np.dstack([upscale_channel(channel, scale) for channel in channels])
        return replace(result, extra_channels=extra_channels).update_geometry(scale=scale)

    def apply_orientation(self) -> Self:
        """Transform the pixels by the EXIF orientation, and reset it so no viewer reapplies it."""
        orientation = exif.get_orientation(self.exif)
        if orientation not in range(2, 9):
            return self
        extra_channels = self.extra_channels
        if extra_channels is not None:
            extra_channels = _orient_pixels(extra_channels, orientation)
        pixels = _orient_pixels(self.pixels, orientation)
        return replace(self, pixels=pixels, extra_channels=extra_channels).reset_orientation()

    def reset_orientation(self) -> Self:
        """Update the metadata for pixels to which its orientation is already applied."""
        for orientation in (exif.get_orientation(self.exif), xmp.get_orientation(self.xmp)):
            if orientation != 1:
                return self.update_geometry(orientation=orientation)
        return self

    def update_geometry(self, scale: int = 1, orientation: int = 1) -> Self:
        """Update the metadata for pixels that are already oriented and upscaled as given."""
        transform = PixelTransform(self.pixels.shape[1], len(self.pixels), scale, orientation)
        return replace(
            self,
            exif=self.exif and exif.update_geometry(self.exif, transform),
            xmp=self.xmp and xmp.update_geometry(self.xmp, transform),
            dpi=self.dpi and transform.map_size(*self.dpi),
            geo_tags=self.geo_tags and geotiff.update_geometry(self.geo_tags, transform),
        )


def _orient_pixels(pixels: Array, orientation: int) -> Array:
    """Transpose and flip `pixels` as the EXIF `orientation`, from 1 to 8, specifies."""
    return flip_pixels(pixels.swapaxes(0, 1) if orientation > 4 else pixels, orientation)
