"""The Wiener model of a blurred image, and its estimate of the pixels beyond the frame.

The model's negative log-likelihood of y is proportional to yᵀ R y, where the filter R maps y to
the residual of its Wiener restoration. Noise levels are standard deviations, where white is 1.
"""

import torch
from torch import Tensor

from dpe_cli.imaging.fourier import apply_filter, compute_laplacian_spectrum, compute_power
from dpe_cli.operators.linalg import ToeplitzSolver

MIN_NOISE = 1 / 255
"""The lowest noise level that is assumed, because no real kernel is more accurate than this."""

GRADIENT_PRECISION = 250
"""The reciprocal of the variance of a typical image's differences between neighbors."""

MAX_SWEEP_COUNT = 30


def compute_noise_to_signal(like: Tensor, noise: float | Tensor) -> Tensor:
    """Return the noise power over the scene's power, at each frequency of an image like `like`."""
    return GRADIENT_PRECISION * noise**2 * compute_laplacian_spectrum(like)


def compute_residual_filter(like: Tensor, otf: Tensor, noise: float) -> Tensor:
    """Return the spectrum of R, for an image like `like` that is blurred by `otf`."""
    noise_to_signal = compute_noise_to_signal(like, max(noise, MIN_NOISE))
    return noise_to_signal / (compute_power(otf) + noise_to_signal)


def compute_likelihood_tolerance(noise: float) -> float:
    """Return the decrease of one channel's yᵀ R y at which to stop: the noise of 50 pixels."""
    return 50 * max(noise, MIN_NOISE) ** 2


def extrapolate_boundary(
    blurred: Tensor, measured: Tensor, otf: Tensor, noise: float, tolerance: float | None = None
) -> Tensor:
    """Fill the unmeasured rows and columns of a padded image with the minimizer of yᵀ R y.

    For a band of whole rows, that is one small Toeplitz system for each horizontal frequency, so
    a band is solved exactly. The row band and the column band alternate until they converge.

    Args:
        blurred: The C×H×W padded image.
        measured: Its H×W mask, with 1 on measured pixels and 0 on the padding.
        otf: The transfer function of the blur.
        noise: The noise level.
        tolerance: Replaces `compute_likelihood_tolerance(noise)`.
    """
    missing = {axis: (measured.amax(dim=-3 - axis) == 0).nonzero()[:, 0] for axis in (-2, -1)}
    if not any(map(len, missing.values())):
        return blurred
    tolerance = compute_likelihood_tolerance(noise) if tolerance is None else tolerance
    # Wide bands depend on the lowest frequencies of R, which float32 rounding would destroy.
    response = compute_residual_filter(measured.double(), otf, noise)
    kernel = torch.fft.irfft2(response, measured.shape)
    bands = [_Band(axis, indices, kernel) for axis, indices in missing.items() if len(indices)]
    response = response.to(blurred.dtype)

    mean = (blurred * measured).sum(dim=(1, 2), keepdim=True) / measured.sum()
    filled = (blurred - mean) * measured
    for _ in range(MAX_SWEEP_COUNT):
        decreases = [band.minimize(filled, apply_filter(filled, response)) for band in bands]
        if len(bands) == 1 or decreases[-1] < len(blurred) * tolerance:
            break
    return filled.add_(mean)


class _Band:
    """The unmeasured rows (`axis` −2) or columns (−1), which are adjacent across the wrap."""

    def __init__(self, axis: int, indices: Tensor, residual_kernel: Tensor) -> None:
        is_leading = indices == torch.arange(len(indices), device=indices.device)
        self._axis, self._indices = axis, indices.roll(-int(is_leading.sum()))
        columns = torch.fft.rfft(residual_kernel.movedim(axis, 0)[: len(indices)]).contiguous()
        columns[0] += 1e-10
        self._solver = ToeplitzSolver(columns)

    def minimize(self, y: Tensor, gradient: Tensor) -> float:
        """Move the band of `y` to its optimum in place, and return the decrease of yᵀ R y."""
        band = gradient.movedim(self._axis, 0)[self._indices]
        change = self._solver.solve(torch.fft.rfft(band.double()).permute(1, 2, 0))
        change = torch.fft.irfft(change.permute(2, 0, 1), band.shape[-1]).to(y.dtype)
        y.movedim(self._axis, 0)[self._indices] -= change
        return float((change * band).sum())
