"""Creation of image files as inputs for tests and benchmarks."""

__lazy_modules__ = ["pillow_heif"]

import io
import os
from pathlib import Path

import numpy as np
import pillow_heif

from dpe_cli.imaging.image import Array
from dpe_cli.io.atomic import write_atomically
from dpe_cli.io.formats import get_output_format
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import encode_image


def write_image(path: str | os.PathLike[str], image: Array | ImageFile) -> None:
    """Write pixels or an `ImageFile` in the format of the suffix of `path`.

    The file has the output marker. `DpeError` is raised if the format cannot store the pixels.
    """
    path = Path(path)
    image_file = image if isinstance(image, ImageFile) else ImageFile(image)
    write_atomically(path, encode_image(image_file, get_output_format(path))[0])


def encode_heic(pixels: Array, **save_options: object) -> bytes:
    """Encode gray, RGB or RGBA `pixels` as nearly lossless HEIC. uint16 is stored in 10 bits.

    `save_options`, such as `exif` and `icc_profile`, are passed to `pillow_heif.HeifFile.save`.
    """
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[np.atleast_3d(pixels).shape[2]]
    if pixels.dtype == np.uint16:
        mode += ";16"
    container = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    container.save(buffer := io.BytesIO(), quality=-1, chroma=444, **save_options)
    return buffer.getvalue()
