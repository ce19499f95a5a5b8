"""Blur and the Wiener model, against dense matrices from SciPy."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from dpe_cli.imaging.fourier import compute_otf
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.wiener import (
    GRADIENT_PRECISION,
    compute_noise_to_signal,
    extrapolate_boundary,
)
from dpe_cli.solver.problem import Problem

LAPLACIAN_KERNEL = np.array([[0.0, -1, 0], [-1, 4, -1], [0, -1, 0]])


def build_convolution_matrix(kernel, shape):
    """Return the matrix of periodic convolution with `kernel`, centered at `size // 2`."""
    impulses = np.eye(np.prod(shape)).reshape(-1, *shape)
    return ndimage.convolve(impulses, kernel[None], mode="wrap").reshape(len(impulses), -1).T


class BlurCase:
    def __init__(self, rng, shape, kernel_shape):
        kernel = rng.random(kernel_shape) - 0.1
        self.shape, self.matrix = shape, build_convolution_matrix(kernel, shape)
        self.y, self.x, self.z = rng.random((3, np.prod(shape)))
        self.blur = Blur.from_kernel(torch.from_numpy(kernel), shape)
        self.fidelity = LeastSquaresFidelity(self.blur, self.to_image(self.y))

    def to_image(self, vector):
        return torch.from_numpy(vector.reshape(1, 1, *self.shape))

    def solve_normal_equations(self, regularizer, offset=0):
        matrix = self.matrix
        return np.linalg.solve(matrix.T @ matrix + regularizer, matrix.T @ self.y + offset)


@pytest.fixture(
    params=[((8, 10), (3, 3)), ((9, 7), (4, 2)), ((7, 12), (1, 5)), ((10, 9), (6, 7))], ids=str
)
def case(request, rng):
    return BlurCase(rng, *request.param)


def test_value_gradient_and_lipschitz_constant_match_dense_matrix(case):
    x, residual = case.to_image(case.x), case.matrix @ case.x - case.y
    value, gradient = case.fidelity.compute_value_and_gradient(x)
    assert float(value) == pytest.approx(np.sum(residual**2) / 2)
    assert case.blur.compute_value(x, case.fidelity.measurement) == value
    np.testing.assert_allclose(gradient.flatten(), case.matrix.T @ residual, atol=1e-10)
    assert case.fidelity.lipschitz == pytest.approx(np.linalg.norm(case.matrix, 2) ** 2)


@pytest.mark.parametrize("eta", [1e-3, 0.3])
def test_warm_start_and_projection_start_match_dense_solves(case, eta):
    identity, x, z = np.eye(len(case.x)), case.to_image(case.x), case.to_image(case.z)
    warm_start = case.fidelity.apply_proximal_step(x, eta)
    expected = case.solve_normal_equations(eta * identity, eta * case.x)
    np.testing.assert_allclose(warm_start.flatten(), expected, atol=1e-9)

    start = Problem(case.fidelity, x, (-np.inf, np.inf)).compute_projection_start(x, eta, z, 0.5)
    expected = case.solve_normal_equations((eta + 0.5) * identity, eta * case.x + 0.5 * case.z)
    np.testing.assert_allclose(start.flatten(), expected, atol=1e-9)


def test_measurement_decodes_to_the_observation(case):
    decoded = case.blur.decode_measurement(case.fidelity.measurement)
    np.testing.assert_allclose(decoded.flatten(), case.y, atol=1e-12)


def test_wiener_filter_matches_dense_solve(case):
    noise, laplacian = 0.02, build_convolution_matrix(LAPLACIAN_KERNEL, case.shape)
    noise_to_signal = compute_noise_to_signal(case.to_image(case.y), noise)
    estimate = case.blur.apply_wiener_filter(case.fidelity.measurement, noise_to_signal)
    expected = case.solve_normal_equations(GRADIENT_PRECISION * noise**2 * laplacian)
    np.testing.assert_allclose(estimate.flatten(), expected, atol=1e-9)


@pytest.mark.parametrize(
    "padding", [((2, 3), (3, 4)), ((2, 3), (0, 0)), ((0, 0), (0, 5)), ((0, 0), (0, 0))], ids=str
)
def test_extrapolated_boundary_is_the_blur_of_the_best_fit_to_the_measured_pixels(rng, padding):
    measured, noise = np.pad(np.ones((15, 16)), padding), 0.01
    shape, kernel = measured.shape, rng.dirichlet(np.ones(12)).reshape(3, 4)
    matrix, y = build_convolution_matrix(kernel, shape), rng.random(shape) * measured
    measured_rows = matrix[measured.ravel() == 1]
    regularizer = GRADIENT_PRECISION * noise**2 * build_convolution_matrix(LAPLACIAN_KERNEL, shape)
    scene = np.linalg.solve(
        measured_rows.T @ measured_rows + regularizer, measured_rows.T @ y[measured == 1]
    )
    expected = np.where(measured, y, (matrix @ scene).reshape(shape))

    otf = compute_otf(torch.from_numpy(kernel), shape)
    result = extrapolate_boundary(
        torch.from_numpy(y)[None], torch.from_numpy(measured), otf, noise, tolerance=1e-16
    )
    np.testing.assert_allclose(result[0], expected, atol=1e-4)
