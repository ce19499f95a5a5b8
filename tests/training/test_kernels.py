import numpy as np
import pytest
from scipy import ndimage

from dpe_cli.training.kernels import perturb_kernel, sample_kernel


def test_sampled_and_perturbed_kernels_are_aligned_point_spread_functions(rng):
    for _ in range(200):
        kernel = sample_kernel(rng)
        perturbed = perturb_kernel(rng, kernel)
        assert max(kernel.shape) <= 101
        assert min(kernel.min(), perturbed.min()) >= 0
        assert (kernel.sum(), perturbed.sum()) == pytest.approx((1, 1), abs=1e-5)
        shift = np.subtract(ndimage.center_of_mass(perturbed), ndimage.center_of_mass(kernel)) - 2
        assert np.abs(shift).max() < 0.2 * max(kernel.shape)
