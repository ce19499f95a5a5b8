"""The TIFF codec, for integer and floating-point samples."""

import io
import logging

import numpy as np
import tifffile
from PIL.ExifTags import Base as Tag

from dpe_cli.imaging.image import get_dtype_max, validate_size
from dpe_cli.io.codecs.tiff_metadata import attach_metadata, build_metadata_tags
from dpe_cli.io.codecs.tiff_pages import select_pages, validate_not_raw
from dpe_cli.io.codecs.tiff_pixels import decode_page, restore_integers
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.ifd import Directory, Entry, TiffLayout, pin_maker_note

_MAX_CLASSIC_TIFF_BYTES = 4 * 10**9

# tifffile logs an error before raising it. Without a handler, Python would print that record.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def decode_image(content: bytes, scale: int) -> ImageFile:
    """Decode a TIFF file that has one image, with its extra channels and transparency mask."""
    validate_not_raw(content)
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page, mask_page = select_pages(file, content)
        validate_size(page.imagewidth, page.imagelength, scale)
        return attach_metadata(decode_page(page, mask_page, content), page, content)


def encode_image(image_file: ImageFile, _quality: int | None) -> bytes:
    """Encode a deflate-compressed TIFF file."""
    # EXIF values are copied as bytes, so the file must have their byte order.
    byte_order = TiffLayout.from_header(image_file.exif).byte_order if image_file.exif else "<"
    arrays = (image_file.pixels, image_file.extra_channels)
    byte_count = sum(each.nbytes for each in arrays if each is not None)
    layout = TiffLayout(byte_order, is_bigtiff=byte_count > _MAX_CLASSIC_TIFF_BYTES)
    pages = _encode_pages(image_file, layout)

    # tifffile writes no EXIF, so its file is embedded between the maker note and new directories.
    header_size = len(layout.encode_header(0))
    metadata_tags = build_metadata_tags(image_file, layout)
    metadata_tags, maker_note = pin_maker_note(metadata_tags, image_file.exif or b"", header_size)
    pages_offset = header_size + len(maker_note)
    image_tags, pointer_offset = layout.read_directory(pages)
    mask_tags, _ = layout.read_directory(pages, pointer_offset)
    padding = bytes(len(pages) % 2)
    directory_offset, mask_offset, mask_directory = pages_offset + len(pages) + len(padding), 0, b""
    if mask_tags:
        mask_offset = directory_offset
        mask_directory = layout.encode_directory(
            _shift_strips(mask_tags, pages_offset, layout), mask_offset
        )
        directory_offset += len(mask_directory)
    tags = _shift_strips(image_tags, pages_offset, layout) | metadata_tags
    directory = layout.encode_directory(tags, directory_offset, mask_offset)
    header = layout.encode_header(directory_offset)
    return b"".join([header, maker_note, pages, padding, mask_directory, directory])


def _encode_pages(image_file: ImageFile, layout: TiffLayout) -> bytes:
    """Return a TIFF file with the pixels, the profile, the resolution and any mask page."""
    samples, mask = np.atleast_3d(image_file.pixels), None
    color_count = 4 if image_file.is_cmyk else 3 if samples.shape[2] > 2 else 1
    if image_file.has_mask_page and samples.shape[2] > color_count:
        samples, mask = samples[..., :-1], samples[..., -1] > get_dtype_max(samples.dtype) / 2
    alpha_index = color_count if samples.shape[2] > color_count else None
    extra_sample_types = ["unassalpha"] if alpha_index else []
    if image_file.extra_channels is not None:
        samples = np.dstack([samples, image_file.extra_channels])
        extra_sample_types += ["unspecified"] * image_file.extra_channels.shape[2]
    if image_file.integer_dtype:
        samples = restore_integers(samples, image_file.integer_dtype, alpha_index)
    buffer = io.BytesIO()
    with tifffile.TiffWriter(
        buffer, bigtiff=layout.is_bigtiff, byteorder=layout.byte_order
    ) as writer:
        writer.write(
            samples if samples.shape[2] > 1 else samples[..., 0],
            photometric={1: "minisblack", 3: "rgb", 4: "separated"}[color_count],
            planarconfig="contig" if samples.shape[2] > 1 else None,
            extrasamples=extra_sample_types or None,
            compression="zlib",
            compressionargs={"level": 1},
            predictor=samples.dtype.kind != "f",
            iccprofile=image_file.icc,
            resolution=image_file.dpi and (float(image_file.dpi[0]), float(image_file.dpi[1])),
            metadata=None,
            software="dpe",
        )
        if mask is not None:
            writer.write(mask, photometric="mask", subfiletype=4, metadata=None, software=False)
    return buffer.getvalue()


def _shift_strips(tags: Directory, byte_count: int, layout: TiffLayout) -> Directory:
    """Return `tags` with `byte_count` added to the offset of each strip."""
    entry = tags[Tag.StripOffsets]
    assert isinstance(entry, Entry)
    offsets = [offset + byte_count for offset in layout.decode_values(entry)]
    return tags | {Tag.StripOffsets: layout.replace_values(entry, offsets)}
