"""Padding of an image to a size on which convolution may be treated as periodic."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.image import Array

TRANSITION_WIDTH = 12
"""The padding beyond the kernel's support, in pixels, in which opposite edges join smoothly."""

SIZE_MULTIPLE = 8


def compute_padded_size(size: int, kernel_size: int) -> int:
    """Return the smallest efficient length that holds `size` pixels and the kernel's support.

    It is a multiple of `SIZE_MULTIPLE` for the networks, and has no prime factor above 7.

    >>> compute_padded_size(481, 27)
    560
    """
    length = size + kernel_size - 1 + TRANSITION_WIDTH
    length += -length % SIZE_MULTIPLE
    # A length divides this power exactly when it has no prime factor above 7.
    while pow(2 * 3 * 5 * 7, length.bit_length(), length):
        length += SIZE_MULTIPLE
    return length


def pad_centered(
    image: Tensor, shape: tuple[int, int], phase: Sequence[int] | None = None
) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Center a C×H×W image in an array of zeros with the (height, width) `shape`.

    Args:
        image: The image.
        shape: The padded size.
        phase: If given, the offset moves by up to 4 px to equal this modulo `SIZE_MULTIPLE`.

    Returns:
        The padded image, its 2-D mask with 1 on the original pixels, and their (top, left) offset.
    """
    height, width = image.shape[-2:]
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    if phase:
        top, left = (
            offset + (target - offset + 4) % SIZE_MULTIPLE - 4
            for offset, target in zip((top, left), phase, strict=True)
        )
    margins = (left, shape[1] - width - left, top, shape[0] - height - top)
    mask = functional.pad(torch.ones_like(image[0]), margins)
    return functional.pad(image, margins), mask, (top, left)


def pad_reflected(image: Tensor, margin: int) -> Tensor:
    """Pad a …×H×W image by reflection: by `margin` at the top and left, and by more at the rest.

    Opposite edges of the result are blended, because the networks would read a discontinuity
    there as evidence of the image's sharpness.
    """
    for axis in (-2, -1):
        size = image.shape[axis]
        padded_size = compute_padded_size(size, 2 * margin + 1 - TRANSITION_WIDTH)
        indices = reflect_indices(np.arange(padded_size) - margin, size)
        image = image.index_select(axis, torch.from_numpy(indices).to(image.device))
    return _blend_opposite_edges(image, margin // 2)


def _blend_opposite_edges(image: Tensor, width: int) -> Tensor:
    positions = (torch.arange(width, device=image.device) + 0.5) / width
    weights = (1 - torch.sin(positions * torch.pi / 2)) / 2
    for view in (image, image.mT):
        change = weights * (view[..., -width:].flip(-1) - view[..., :width])
        view[..., :width] += change
        view[..., -width:] -= change.flip(-1)
    return image


def reflect_indices(indices: Array, size: int) -> Array:
    """Map any integers into 0..size − 1 by symmetric reflection at both ends.

    >>> reflect_indices(np.arange(-2, 5), 3).tolist()
    [1, 0, 0, 1, 2, 2, 1]
    """
    return np.asarray(np.minimum(indices % (2 * size), (-1 - indices) % (2 * size)))
