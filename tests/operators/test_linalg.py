import numpy as np
import pytest
import torch
from scipy import linalg

from dpe_cli.imaging.fourier import compute_laplacian_spectrum
from dpe_cli.operators.linalg import ToeplitzSolver, minimize_masked_quadratic


@pytest.mark.parametrize("size", [1, 2, 9, 40, 170])
def test_toeplitz_solver_matches_dense_solver_on_ill_conditioned_systems(rng, size):
    frequencies = np.fft.fftfreq(512)[:, None] - rng.uniform(-0.01, 0.01, 5)
    columns = np.fft.ifft(frequencies**4 * rng.uniform(0.5, 1, (512, 5)) + 1e-9, axis=0)[:size]
    vectors = rng.normal(size=(2, 5, size, 2)) @ [1, 1j]
    solutions = ToeplitzSolver(torch.from_numpy(columns)).solve(torch.from_numpy(vectors)).numpy()
    for index in range(5):
        expected = np.linalg.solve(linalg.toeplitz(columns[:, index]), vectors[:, index].T).T
        assert np.abs(solutions[:, index] - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("shape", [(8, 10), (9, 7)])
def test_conjugate_gradients_match_dense_solver(rng, shape):
    y, is_free = rng.random(shape), rng.random(shape) < 0.4
    response = compute_laplacian_spectrum(torch.from_numpy(y)) / 8
    impulses = np.eye(y.size).reshape(-1, *shape)
    matrix = np.fft.irfft2(np.fft.rfft2(impulses) * response.numpy(), shape).reshape(y.size, -1)
    rows, expected = matrix[is_free.ravel()], np.zeros(shape)
    expected[is_free] = -np.linalg.solve(rows[:, is_free.ravel()], rows @ y.ravel())

    y, free_mask = (torch.from_numpy(each)[None].double() for each in (y, is_free))
    change = minimize_masked_quadratic(y, free_mask, response, tolerance=1e-20, max_iterations=200)
    np.testing.assert_allclose(change[0], expected, atol=1e-8)
