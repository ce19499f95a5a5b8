"""Conversion between the tags of a TIFF page and the metadata of an `ImageFile`."""

from dataclasses import replace

from PIL.ExifTags import Base as Tag
from tifffile import TiffPage

from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata import geotiff, photoshop
from dpe_cli.io.metadata.ifd import BYTE, UNDEFINED, Directory, Entry, TiffLayout

_RESOLUTION_TAGS = {Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit}
_EXIF_TAGS = {
    *_RESOLUTION_TAGS,
    *(Tag.Make, Tag.Model, Tag.Software, Tag.HostComputer, Tag.DateTime),
    *(Tag.DocumentName, Tag.PageName, Tag.ImageDescription, Tag.Artist, Tag.Copyright),
    *(Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords, Tag.XPSubject),
    *(Tag.Orientation, Tag.Rating, Tag.RatingPercent, Tag.ExifOffset, Tag.GPSInfo),
    *(Tag.WhitePoint, Tag.PrimaryChromaticities, Tag.ProcessingSoftware, Tag.PrintImageMatching),
    # TIFF/EP puts capture settings in the first directory instead of the Exif subdirectory.
    *(Tag.ExposureTime, Tag.FNumber, Tag.ExposureProgram, Tag.ISOSpeedRatings),
    *(*range(Tag.ExifVersion, Tag.MakerNote), *range(Tag.ExposureIndex, Tag.Gamma + 1)),
} - {geotiff.GDAL_METADATA, geotiff.GDAL_NO_DATA}
"""The tags of the first directory that are copied as EXIF."""

_BLOCK_TAGS = {Tag.InterColorProfile, Tag.IPTCNAA, Tag.ImageResources}
_STORAGE_TAGS = {32995, 32996, 32997, 32998, 50674}
"""The private tags that describe pixel storage, as the remaining standard tags do."""

_FIRST_PRIVATE_TAG = 32768
_PART_NAMES = {37724: "Photoshop layers", 52545: "C2PA manifest"}


def attach_metadata(image_file: ImageFile, page: TiffPage, content: bytes) -> ImageFile:
    """Return `image_file` with the metadata of `page`, a page of the file `content`."""
    layout = TiffLayout.from_header(content)
    tags, _ = layout.read_directory_at(content, page.offset)
    blocks = {tag: entry.data for tag, entry in tags.items() if isinstance(entry, Entry)}
    resources = blocks.get(Tag.ImageResources, b"")
    # tifffile's and OME's descriptions give the array's shape, which the output may not have.
    stale_tags = {Tag.ImageDescription} if page.is_shaped or page.is_ome else set()
    exif_tags = {tag: entry for tag, entry in tags.items() if tag in _EXIF_TAGS - stale_tags}
    geo_tags = geotiff.read_tags(tags, layout)
    dropped_parts = [
        _PART_NAMES.get(tag, "vendor metadata")
        for tag in sorted(tags.keys() - _EXIF_TAGS - _BLOCK_TAGS - _STORAGE_TAGS - geo_tags.keys())
        if tag >= _FIRST_PRIVATE_TAG
    ]
    if page.is_ome:
        dropped_parts.append("OME metadata")
    if page.subifds or any(other.aspage().is_reduced for other in page.parent.pages[1:]):
        dropped_parts.append("reduced-resolution images")
    return replace(
        image_file,
        icc=blocks.get(Tag.InterColorProfile),
        exif=TiffLayout(layout.byte_order).encode_block(exif_tags, content) if exif_tags else None,
        xmp=blocks.get(Tag.XMLPacket),
        iptc=photoshop.extract_iptc(blocks.get(Tag.IPTCNAA) or resources),
        geo_tags=geo_tags,
        dropped_parts=(*dropped_parts, *photoshop.name_dropped_resources(resources)),
    )


def build_metadata_tags(image_file: ImageFile, layout: TiffLayout) -> Directory:
    """Return the EXIF, XMP, IPTC and GeoTIFF tags. `image_file.dpi` overrides EXIF's resolution."""
    exif = image_file.exif or b""
    exif_tags, _ = TiffLayout.from_header(exif).read_directory(exif)
    copied_tags = _EXIF_TAGS - _RESOLUTION_TAGS if image_file.dpi else _EXIF_TAGS
    tags = {tag: entry for tag, entry in exif_tags.items() if tag in copied_tags}
    if xmp := image_file.xmp:
        tags[Tag.XMLPacket] = Entry(BYTE, len(xmp), xmp)
    if iptc := image_file.iptc:
        tags[Tag.IPTCNAA] = Entry(UNDEFINED, len(iptc), iptc)
    return tags | geotiff.encode_tags(image_file.geo_tags, layout)
