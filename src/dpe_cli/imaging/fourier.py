"""Periodic convolution in the Fourier domain. Spectra have the H×(W/2 + 1) layout of `rfft2`."""

import torch
from torch import Tensor


def compute_otf(kernel: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the optical transfer function (OTF) of convolution with a 2-D `kernel`.

    The kernel is centered at `size // 2` on each axis, and wraps around if it exceeds `shape`.
    """
    padded = kernel
    for axis in (1, 0):
        size, padded_shape = kernel.shape[axis], [*padded.shape]
        padded_shape[axis] = shape[axis]
        indices = (torch.arange(size, device=kernel.device) - size // 2) % shape[axis]
        padded = kernel.new_zeros(padded_shape).index_add_(axis, indices, padded)
    otf: Tensor = torch.fft.rfft2(padded)
    return otf


def compute_power(spectrum: Tensor) -> Tensor:
    """Return |spectrum|²."""
    return spectrum.real.square() + spectrum.imag.square()


def compute_laplacian_spectrum(like: Tensor) -> Tensor:
    """Return the spectrum of ∇ᵀ∇ for the height, width, dtype and device of `like`."""
    height, width = like.shape[-2:]
    rows = torch.fft.fftfreq(height, dtype=like.dtype, device=like.device)
    columns = torch.fft.rfftfreq(width, dtype=like.dtype, device=like.device)
    return 4 * (torch.sin(torch.pi * rows)[:, None] ** 2 + torch.sin(torch.pi * columns) ** 2)


def split_channels(images: Tensor) -> tuple[Tensor, ...]:
    """Split …×C×H×W images into the groups of channels that transform most efficiently.

    On a CPU, single channels are faster and need a third of the memory. A GPU gets one group,
    which takes fewer kernel launches.
    """
    return (images,) if images.is_cuda else torch.split(images, 1, dim=-3)


def concatenate_channels(groups: list[Tensor]) -> Tensor:
    """Invert `split_channels`."""
    return torch.cat(groups, dim=-3) if len(groups) > 1 else groups[0]


def apply_filter(images: Tensor, response: Tensor) -> Tensor:
    """Multiply the spectra of …×C×H×W images by the frequency `response`."""
    return concatenate_channels(
        [
            torch.fft.irfft2(torch.fft.rfft2(group).mul_(response), images.shape[-2:])
            for group in split_channels(images)
        ]
    )
