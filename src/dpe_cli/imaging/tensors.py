"""Conversion between pixel arrays and B×C×H×W float32 tensors, in which white is 1."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from dpe_cli.imaging.chunks import iterate_row_chunks
from dpe_cli.imaging.image import Array, convert_dtype, get_dtype_max, has_alpha

_FLOAT16_MAX = float(np.finfo(np.float16).max)


def to_tensor(pixels: Array, device: torch.device | str = "cpu") -> Tensor:
    """Convert H×W or H×W×C pixels to a new 1×C×H×W tensor.

    The pixels are transferred in their own dtype, and converted on `device`.
    """
    native = np.require(np.atleast_3d(pixels), pixels.dtype.newbyteorder("="), ["C", "W"])
    # NumPy ignores the strides of length-1 axes when it tests contiguity, but torch does not.
    channels = torch.from_numpy(native.reshape(-1)).to(device).view(native.shape).permute(2, 0, 1)
    image = channels.new_empty(1, *channels.shape, dtype=torch.float32).copy_(channels)
    return image.div_(get_dtype_max(pixels.dtype)) if pixels.dtype.kind == "u" else image


def to_pixels(image: Tensor, dtype: np.dtype[np.generic]) -> Array:
    """Convert a 1×C×H×W tensor to H×W×C pixels, clipped to the finite range of `dtype`."""
    pixels = np.empty((*image.shape[2:], image.shape[1]), dtype.newbyteorder("="))
    white = get_dtype_max(dtype)
    for values, output in iterate_row_chunks(image[0], torch.from_numpy(pixels).permute(2, 0, 1)):
        if dtype.kind == "u":
            values = (values * white).clamp_(0, white).round_()
        elif dtype.itemsize == 2:
            values = values.clamp(-_FLOAT16_MAX, _FLOAT16_MAX)
        output.copy_(torch.empty_like(output, device=values.device).copy_(values))
    return pixels.astype(dtype, copy=False)


def to_mask_tensor(mask: Array, device: torch.device | str = "cpu") -> Tensor:
    """Convert an H×W boolean array to a 1×1×H×W tensor, which may share its memory."""
    return torch.from_numpy(np.ascontiguousarray(mask)).to(device)[None, None]


def extract_blocks(pixels: Array, size: int, row_stride: int, column_stride: int) -> Tensor:
    """Return N×C×size×size blocks of the color channels, without those where alpha is ever 0."""
    windows = sliding_window_view(np.atleast_3d(pixels), (size, size), axis=(0, 1))
    blocks = windows[::row_stride, ::column_stride].reshape(-1, windows.shape[2], size, size)
    if has_alpha(pixels):
        blocks = blocks[blocks[:, -1].min(axis=(1, 2)) > 0, :-1]
    return torch.tensor(convert_dtype(np.ascontiguousarray(blocks), np.float32))
