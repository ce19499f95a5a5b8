"""Decoding and encoding steps that the Pillow-based codecs share."""

import io
import threading
from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import Image

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array, validate_size
from dpe_cli.io.formats import ANIMATION_MESSAGE
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.metadata.exif import EXIF_PREFIX

_PIXEL_LIMIT_LOCK = threading.Lock()


def read_header[T: Image.Image](image_class: Callable[[IO[bytes]], T], file: IO[bytes]) -> T:
    """Open `file` without decoding its pixels, and without Pillow's global pixel limit.

    That limit is below the 200 MP of some phones. `open_image` applies this package's limit.
    """
    with _PIXEL_LIMIT_LOCK:
        previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return image_class(file)
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def open_image[T: Image.Image](
    image_class: Callable[[IO[bytes]], T], content: bytes, scale: int
) -> T:
    """Read the header, and reject an animation or an image too large to upscale by `scale`."""
    image = read_header(image_class, io.BytesIO(content))
    validate_size(*image.size, scale)
    if getattr(image, "is_animated", False):
        raise DpeError(ANIMATION_MESSAGE)
    return image


def decode_pixels(image: Image.Image) -> Array:
    """Return 8-bit gray, RGB or CMYK pixels, expanding any palette and transparency key."""
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def encode_with_pillow(image_file: ImageFile, format_name: str, **save_options: object) -> bytes:
    """Encode 8-bit pixels and their metadata, passing `save_options` to `PIL.Image.Image.save`."""
    metadata = {
        "icc_profile": image_file.icc,
        "exif": image_file.exif and EXIF_PREFIX + image_file.exif,
        "xmp": image_file.xmp,
        "dpi": image_file.dpi,
    }
    save_options |= {key: value for key, value in metadata.items() if value}
    pixels = image_file.pixels
    if image_file.is_cmyk:
        image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
    else:
        image = Image.fromarray(pixels)
    image.save(buffer := io.BytesIO(), format_name, **save_options)
    return buffer.getvalue()
