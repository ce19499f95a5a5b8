"""Periodic convolution with a point spread function."""

from collections.abc import Iterator
from typing import Self, override

import torch
from torch import Tensor

from dpe_cli.imaging.chunks import compute_squared_norm, sum_tensors
from dpe_cli.imaging.fourier import (
    apply_filter,
    compute_otf,
    compute_power,
    concatenate_channels,
    split_channels,
)
from dpe_cli.operators.fidelity import Operator, Weight


class Blur(Operator):
    """A x = k ∗ x. The measurement is the spectrum of y, which halves the number of FFTs.

    Attributes:
        otf: The kernel's transfer function: H×(W/2 + 1), or B×1×H×(W/2 + 1) for one per image.
        shape: The images' (H, W).
        otf_power: |otf|².
    """

    def __init__(self, otf: Tensor, shape: tuple[int, int]) -> None:
        self.otf, self.shape, self.otf_power = otf, shape, compute_power(otf)
        self._conjugate_otf = otf.conj_physical()

    @classmethod
    def from_kernel(cls, kernel: Tensor, shape: tuple[int, int]) -> Self:
        """Return the blur by a 2-D `kernel`, centered at `size // 2`, on images of `shape`."""
        return cls(compute_otf(kernel, shape), shape)

    @override
    def apply(self, x: Tensor) -> Tensor:
        return apply_filter(x, self.otf)

    @override
    def apply_adjoint(self, y: Tensor) -> Tensor:
        return apply_filter(y, self._conjugate_otf)

    @override
    def compute_lipschitz(self, measurement: Tensor) -> float:
        return float(self.otf_power.max())

    @override
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        inverse = self._compute_inverse(weight)
        residuals = self._iterate_residuals(anchor, measurement)
        changes = [torch.fft.irfft2(residual * inverse, self.shape) for residual in residuals]
        return concatenate_channels(changes).neg_().add_(anchor)

    @override
    def encode_measurement(self, y: Tensor) -> Tensor:
        return concatenate_channels([torch.fft.rfft2(group) for group in split_channels(y)])

    def decode_measurement(self, measurement: Tensor) -> Tensor:
        """Invert `encode_measurement`."""
        spectra = split_channels(measurement)
        return concatenate_channels([torch.fft.irfft2(each, self.shape) for each in spectra])

    def apply_wiener_filter(self, measurement: Tensor, noise_to_signal: Tensor) -> Tensor:
        """Return the Wiener estimate of x, given the noise-to-signal power at each frequency."""
        inverse, spectra = self._compute_inverse(noise_to_signal), split_channels(measurement)
        return concatenate_channels(
            [torch.fft.irfft2(spectrum * inverse, self.shape) for spectrum in spectra]
        )

    def compute_value(self, x: Tensor, measurement: Tensor) -> Tensor:
        """Return f(x) alone, which needs no inverse FFT."""
        return sum_tensors(map(self._compute_half_square, self._iterate_residuals(x, measurement)))

    @override
    def compute_value_and_gradient(self, x: Tensor, measurement: Tensor) -> tuple[Tensor, Tensor]:
        values, gradient = [], x.new_empty(x.shape)
        residuals = self._iterate_residuals(x, measurement)
        for residual, output in zip(residuals, split_channels(gradient), strict=True):
            values.append(self._compute_half_square(residual))
            output.copy_(torch.fft.irfft2(residual.mul_(self._conjugate_otf), self.shape))
        return sum_tensors(values), gradient

    def _compute_inverse(self, regularization: Weight) -> Tensor:
        return self._conjugate_otf * (self.otf_power + regularization).reciprocal()

    def _iterate_residuals(self, x: Tensor, measurement: Tensor) -> Iterator[Tensor]:
        """Yield the spectrum of k ∗ x − y for each group of channels."""
        for group, spectrum in zip(split_channels(x), split_channels(measurement), strict=True):
            yield torch.fft.rfft2(group).mul_(self.otf).sub_(spectrum)

    def _compute_half_square(self, spectrum: Tensor) -> Tensor:
        """Return ½‖image‖² by Parseval's identity. Most columns of a half spectrum count twice."""
        height, width = self.shape
        unpaired = spectrum[..., :: width // 2] if width % 2 == 0 else spectrum[..., :1]
        total, unpaired_total = (
            compute_squared_norm(torch.view_as_real(part).flatten(-2))
            for part in (spectrum, unpaired)
        )
        return (total - unpaired_total / 2) / (height * width)
