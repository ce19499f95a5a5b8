"""Construction of input files with an encoder that is independent of the codecs under test."""

import io

from PIL import Image


def encode_with_pillow(pixels, format_name, **save_options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format_name, **save_options)
    return buffer.getvalue()
