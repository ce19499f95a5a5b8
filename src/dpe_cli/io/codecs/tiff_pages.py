"""Selection of the image among the pages of a TIFF file, and rejection of other contents."""

import re
from collections.abc import Iterator

from PIL.ExifTags import Base as Tag
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from dpe_cli.errors import DpeError
from dpe_cli.io.codecs.trailer import create_concatenation_error
from dpe_cli.io.formats import RAW_FILE_MESSAGE, TIFF
from dpe_cli.io.metadata.ifd import Directory, Entry, TiffLayout

_RAW_PHOTOMETRICS = {PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW}
_RAW_COMPRESSIONS = {32767, 32769, 32770, 32772, 32867, 34316, 34713, 65535}
"""The raw encodings of Sony, Epson, Samsung, Kodak, Panasonic, Nikon and Pentax."""

_MAX_THUMBNAIL_SIDE = 256


def validate_not_raw(content: bytes) -> None:
    """Reject a camera raw file by its directories, even if it is truncated or nonconforming."""
    layout = TiffLayout.from_header(content)
    first, _ = layout.read_directory(content)
    is_camera_preview = Tag.Make in first and layout.decode_values(
        first.get(Tag.NewSubfileType)
    ) == (1,)
    if (
        Tag.DNGVersion in first
        or (is_camera_preview and Tag.SubIFDs in first)
        or any(
            _RAW_PHOTOMETRICS.intersection(
                layout.decode_values(each.get(Tag.PhotometricInterpretation))
            )
            or _RAW_COMPRESSIONS.intersection(layout.decode_values(each.get(Tag.Compression)))
            for each in (first, *_iterate_subdirectories(content, layout, first))
        )
    ):
        raise DpeError(RAW_FILE_MESSAGE)


def select_pages(file: TiffFile, content: bytes) -> tuple[TiffPage, TiffPage | None]:
    """Return the only full-resolution image, and its transparency mask or None."""
    first = file.pages.first
    pages = [page.aspage() for page in file.pages]
    _, pointer_offset = TiffLayout.from_header(content).read_directory(content)
    has_next_page = pointer_offset and any(content[pointer_offset : pointer_offset + 4])
    if has_next_page and len(pages) == 1:
        raise EOFError("the file ends before its last page")
    full_pages = [page for page in pages if not page.is_reduced and not _is_exif_thumbnail(page)]
    masks = [page for page in full_pages if page.is_mask or page.photometric == PHOTOMETRIC.MASK]
    images = [page for page in full_pages if page not in masks]
    if not images and (first.subifds or Tag.Make in first.tags):
        raise DpeError(RAW_FILE_MESSAGE)
    image = images[0] if images else first
    if len(images) > 1 or (file.imagej_metadata or {}).get("images", image.imagedepth) > 1:
        raise DpeError("the file has multiple pages; save each as a separate file")
    mask = next(
        (each for each in masks if each is not image and each.shape == image.shaped[2:4]), None
    )
    if any(_find_end_offset(page) > len(content) for page in (image, mask) if page):
        raise EOFError("the file ends before its last pixels")
    _validate_single_file(content, max(map(_find_end_offset, pages)))
    return image, mask


def _is_exif_thumbnail(page: TiffPage) -> bool:
    """Return whether `page` is the second directory of a camera's TIFF, which has no type tag."""
    first = page.parent.pages.first
    is_small = max(page.imagewidth, page.imagelength) <= _MAX_THUMBNAIL_SIDE < first.imagewidth
    return is_small and page.index == 1 and "ExifTag" in first.tags and "Make" not in page.tags


def _iterate_subdirectories(
    content: bytes, layout: TiffLayout, parent: Directory
) -> Iterator[Directory]:
    if isinstance(entry := parent.get(Tag.SubIFDs), Entry):
        pointer_size = len(entry.data) // entry.value_count
        for offset in range(entry.data_offset, entry.data_offset + len(entry.data), pointer_size):
            yield layout.read_directory(content, offset)[0]


def _find_end_offset(page: TiffPage) -> int:
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)), default=0)


def _validate_single_file(content: bytes, end_offset: int) -> None:
    """Reject a TIFF file that starts after `end_offset`. EXIF blocks there have no pixels."""
    for match in re.compile(TIFF.signature).finditer(content, end_offset):
        remainder = content[match.start() :]
        directory, _ = TiffLayout.from_header(remainder).read_directory(remainder)
        if Tag.ImageWidth in directory and directory.keys() & {Tag.StripOffsets, Tag.TileOffsets}:
            raise create_concatenation_error()
