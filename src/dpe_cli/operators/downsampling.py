"""Periodic convolution followed by subsampling."""

import functools
import math
from typing import Self, override

import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.chunks import compute_squared_norm
from dpe_cli.imaging.fourier import compute_otf, compute_power
from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import build_sampling_kernel, evaluate_cubic
from dpe_cli.operators.fidelity import Operator, Weight

BLOCK_SIZE = 8
"""The height and width of the low-resolution image must be multiples of this."""

_MIN_SINGULAR_VALUE = 2e-3
"""Relative to the largest. Weaker terms are quantization noise, and each would cost a pass."""


class SeparableKernel:
    """A sampling kernel as a sum of separable terms, stored on the device.

    Each axis of a term is a small matrix that is applied to blocks of rows. For the usual single
    term, that is ten times faster than FFTs of the high-resolution image.

    Args:
        kernel: The sampling kernel; see `dpe_cli.imaging.kernels`.
        scale: The subsampling factor.
        like: A tensor with the images' dtype and device.
    """

    def __init__(self, kernel: Array, scale: int, like: Tensor) -> None:
        left, singular_values, right = np.linalg.svd(kernel, full_matrices=False)
        rank = int((singular_values > _MIN_SINGULAR_VALUE * singular_values[0]).sum())
        columns, rows = left[:, :rank].T * singular_values[:rank, None], right[:rank]
        columns /= columns.sum(axis=1) @ rows.sum(axis=1)
        self.scale, self.values = scale, like.new_tensor(columns.T @ rows)
        self.terms = [
            (_RowDownsampling(column, scale, like), _RowDownsampling(row, scale, like))
            for column, row in zip(columns, rows, strict=True)
        ]


class Downsampling(Operator):
    """A = S H, with f(x) = s²/2 ‖S H x − y‖². The factor s² keeps L near 1 at every scale s.

    One kernel H serves all images of a batch.
    """

    def __init__(self, kernel: SeparableKernel) -> None:
        self.scale, self._kernel, self._terms = kernel.scale, kernel.values, kernel.terms
        self._gram_spectra: dict[tuple[int, int], Tensor] = {}

    @classmethod
    def from_kernel(cls, kernel: Array, scale: int, like: Tensor) -> Self:
        """Return the operator for the arguments of `SeparableKernel`."""
        return cls(SeparableKernel(kernel, scale, like))

    @classmethod
    def create_bicubic(cls, scale: int, device: torch.device) -> Self:
        """Return float32 antialiased bicubic downsampling, as in MATLAB and Pillow.

        Only the first call for a scale copies data to `device`, so a CUDA graph can hold the rest.
        """
        return cls(_get_bicubic_kernel(scale, device))

    @override
    def apply(self, x: Tensor) -> Tensor:
        terms = (horizontal.apply(vertical.apply(x).mT).mT for vertical, horizontal in self._terms)
        return functools.reduce(Tensor.add_, terms)

    @override
    def apply_adjoint(self, y: Tensor) -> Tensor:
        terms = (
            vertical.apply_adjoint(horizontal.apply_adjoint(y.mT).mT)
            for vertical, horizontal in self._terms
        )
        return functools.reduce(Tensor.add_, terms)

    def upsample(self, y: Tensor) -> Tensor:
        """Return s² Aᵀ y, which interpolates y with the kernel."""
        return self.apply_adjoint(y * self.scale**2)

    def get_gram_spectrum(self, like: Tensor) -> Tensor:
        """Return the spectrum of s² A Aᵀ, for low-resolution images of the size of `like`."""
        shape, scale = (like.shape[-2], like.shape[-1]), self.scale
        if shape not in self._gram_spectra:
            powers = (
                compute_power(compute_otf(scale * self._kernel[top::scale, left::scale], shape))
                for top in range(min(scale, self._kernel.shape[0]))
                for left in range(min(scale, self._kernel.shape[1]))
            )
            self._gram_spectra[shape] = functools.reduce(Tensor.add_, powers)
        return self._gram_spectra[shape]

    @override
    def compute_lipschitz(self, measurement: Tensor) -> float:
        return float(self.get_gram_spectrum(measurement).max())

    @override
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        # The Woodbury identity moves the inverse to the low-resolution grid, where it is a filter.
        response = -(self.scale**2) / (self.get_gram_spectrum(measurement) + weight)
        spectrum = torch.fft.rfft2(self._compute_residual(anchor, measurement)) * response
        return self.apply_adjoint(torch.fft.irfft2(spectrum, measurement.shape[-2:])).add_(anchor)

    @override
    def compute_value_and_gradient(self, x: Tensor, measurement: Tensor) -> tuple[Tensor, Tensor]:
        residual = self._compute_residual(x, measurement)
        return self.scale**2 / 2 * compute_squared_norm(residual), self.upsample(residual)

    def _compute_residual(self, x: Tensor, y: Tensor) -> Tensor:
        return self.apply(x).contiguous().sub_(y)


@functools.cache
def _get_bicubic_kernel(scale: int, device: torch.device) -> SeparableKernel:
    like = torch.empty(0, dtype=torch.float32, device=device)
    return SeparableKernel(build_sampling_kernel(evaluate_cubic, scale), scale, like)


class _RowDownsampling:
    """One separable factor with the 1-D filter `taps`, applied along the second-to-last axis."""

    def __init__(self, taps: Array, scale: int, like: Tensor) -> None:
        overhang = (len(taps) - scale) // 2
        self._halo = max(math.ceil(overhang / scale), 0)
        output_rows = np.arange(-self._halo, BLOCK_SIZE + self._halo)[:, None]
        indices = scale * (output_rows + 1) + overhang - 1 - np.arange(scale * BLOCK_SIZE)
        matrix = np.where((indices >= 0) & (indices < len(taps)), taps[indices % len(taps)], 0)
        # It maps one block of input rows to all output rows that depend on it.
        self._matrix = like.new_tensor(matrix)

    def apply(self, x: Tensor) -> Tensor:
        parts = self._matrix @ torch.unflatten(x, -2, (-1, self._matrix.shape[1])).contiguous()
        row_count = parts.shape[-3] * BLOCK_SIZE
        y = x.new_zeros(*x.shape[:-2], row_count, x.shape[-1])
        return y.index_add_(-2, self._compute_row_indices(row_count), parts.flatten(-3, -2))

    def apply_adjoint(self, y: Tensor) -> Tensor:
        rows = y.contiguous().index_select(-2, self._compute_row_indices(y.shape[-2]))
        return (self._matrix.T @ torch.unflatten(rows, -2, (-1, len(self._matrix)))).flatten(-3, -2)

    def _compute_row_indices(self, row_count: int) -> Tensor:
        """Return the output rows of each block with its halo, wrapped around the image."""
        device = self._matrix.device
        offsets = torch.arange(-self._halo, BLOCK_SIZE + self._halo, device=device)
        starts = torch.arange(0, row_count, BLOCK_SIZE, device=device)
        return (starts[:, None] + offsets).flatten() % row_count
