"""The content of a job's output image: a copy of the input if no pixel changed, or else encoded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpe_cli.batch.jobs import BatchConfig
from dpe_cli.imaging.image import Array
from dpe_cli.io.formats import AVIF, JPEG, WEBP, ImageFormat, detect_format
from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import decode_image, encode_image
from dpe_cli.io.output_marker import add_output_marker


@dataclass(frozen=True)
class OutputImage:
    """An encoded output.

    Attributes:
        content: The file's content.
        changed: Whether `content` decodes to other pixels than the input does.
        is_lossy: Whether the restored pixels went through lossy compression.
        warnings: Messages that name what was discarded.
    """

    content: bytes
    changed: bool
    is_lossy: bool = False
    warnings: Sequence[str] = ()


def can_copy_input(content: bytes, output_format: ImageFormat, config: BatchConfig) -> bool:
    """Return whether the input's `content` can be the output, provided that no pixel changes.

    An explicit quality is a request to compress, so it rules out a copy in a format that has one.
    """
    uses_quality = config.quality is not None and output_format in (JPEG, AVIF, WEBP)
    return detect_format(content) == output_format and not uses_quality


def create_output_image(
    input_file: ImageFile,
    output_file: ImageFile,
    copyable_content: bytes | None,
    output_format: ImageFormat,
    config: BatchConfig,
) -> OutputImage:
    """Encode `output_file`, or copy the input if their pixels are equal.

    Args:
        input_file: The decoded input.
        output_file: The restored pixels, with the input's metadata.
        copyable_content: The input's content if `can_copy_input` accepts it, and otherwise None.
        output_format: The output's format.
        config: The quality, and whether lossy conversion is allowed.
    """
    is_unchanged = are_pixels_equal(input_file.pixels, output_file.pixels)
    if is_unchanged and copyable_content is not None:
        return OutputImage(add_output_marker(copyable_content), changed=False)
    content, warnings = encode_image(output_file, output_format, config.quality, config.convert)
    # Compression or conversion may change the pixels that the task left alone.
    changed = not (
        is_unchanged and are_pixels_equal(input_file.pixels, decode_image(content).pixels)
    )
    is_lossy = output_format in (JPEG, AVIF) or (output_format == WEBP and bool(config.quality))
    return OutputImage(content, changed, is_lossy, warnings)


def are_pixels_equal(first: Array, second: Array) -> bool:
    """Return whether two arrays have the same shape and values, with NaN equal to NaN.

    The comparison goes by rows, so it needs little memory and stops at the first difference.
    """
    return first.shape == second.shape and all(
        np.array_equal(*rows, equal_nan=True) for rows in zip(first, second, strict=True)
    )
