"""Linear solvers: batched Toeplitz systems, and conjugate gradients for masked Fourier filters."""

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.chunks import sum_float64
from dpe_cli.imaging.fourier import apply_filter


class ToeplitzSolver:
    """Solves S Hermitian positive definite Toeplitz systems of size N, in O(S N) memory.

    The Levinson recursion and the Gohberg-Semencul formula give each inverse as A Aᴴ − B Bᴴ,
    where A and B are convolutions. SciPy's solver takes one system at a time, on the CPU.

    Args:
        columns: N×S, the first column of each matrix.
    """

    def __init__(self, columns: Tensor) -> None:
        self._size = size = len(columns)
        reversed_columns, error = columns.flip(0), columns[0].real.clone()
        taps = torch.zeros_like(columns)
        taps[0] = 1
        for order in range(1, size):
            reflection = (reversed_columns[-order - 1 : -1] * taps[:order]).sum(dim=0).div_(-error)
            taps[1 : order + 1].addcmul_(taps[:order].flip(0).conj_physical_(), reflection)
            error *= 1 - reflection.abs().square()
        taps = taps.T / error.sqrt()[:, None]
        reversed_taps = functional.pad(taps[:, 1:].flip(1).conj_physical_(), (1, 0))
        self._fft_size = 16 * -(-size // 8)
        self._filters = torch.fft.fft(torch.stack([taps, reversed_taps]), self._fft_size)

    def solve(self, vectors: Tensor) -> Tensor:
        """Return the solutions for C×S×N right-hand sides."""
        spectra = torch.fft.fft(vectors, self._fft_size)[:, None] * self._filters.conj()
        correlated = torch.fft.ifft(spectra)[..., : self._size]
        first, second = (torch.fft.fft(correlated, self._fft_size) * self._filters).unbind(dim=1)
        solution: Tensor = torch.fft.ifft(first - second)[..., : self._size]
        return solution


def minimize_masked_quadratic(
    y: Tensor, free_mask: Tensor, response: Tensor, tolerance: float, max_iterations: int
) -> Tensor:
    """Return the change d of the free pixels that minimizes (y + d)ᵀ R (y + d).

    The method is conjugate gradients, preconditioned with an approximate inverse of R.

    Args:
        y: A 1×H×W image.
        free_mask: 1×H×W, with 1 on the pixels that may change and 0 elsewhere.
        response: The real spectrum of the filter R, in 0..1.
        tolerance: The estimated remaining decrease of the objective at which to stop.
        max_iterations: The iteration limit.
    """
    preconditioner = (response + 0.01).reciprocal()
    residual = apply_filter(y, response).mul_(free_mask).neg_()
    change, direction, previous_product = torch.zeros_like(y), torch.zeros_like(y), 1.0
    for _ in range(max_iterations):
        preconditioned = apply_filter(residual, preconditioner).mul_(free_mask)
        # The preconditioner is near R⁻¹, so this product estimates the remaining decrease.
        product = float(sum_float64(residual * preconditioned))
        if product < 2 * tolerance:
            break
        direction = preconditioned.add_(direction, alpha=product / previous_product)
        filtered = apply_filter(direction, response).mul_(free_mask)
        step_size = product / float(sum_float64(direction * filtered))
        change.add_(direction, alpha=step_size)
        residual.sub_(filtered, alpha=step_size)
        previous_product = product
    return change
