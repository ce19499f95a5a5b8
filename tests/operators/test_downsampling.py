import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from dpe_cli.operators.downsampling import Downsampling


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_bicubic_downsampling_matches_pillow(scale):
    x = torch.rand(24 * scale, 32 * scale)
    expected = np.asarray(Image.fromarray(x.numpy()).resize((32, 24), Image.Resampling.BICUBIC))
    y = Downsampling.create_bicubic(scale, x.device).apply(x)
    np.testing.assert_allclose(y[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "shape"), [(2, (2, 2)), (2, (6, 40)), (3, (1, 1)), (3, (7, 5)), (4, (2, 10))]
)
def test_downsampling_is_true_convolution_with_an_exact_adjoint(rng, scale, shape):
    kernel = rng.dirichlet(np.ones(np.prod(shape))).reshape(shape)
    x, y = rng.random((16 * scale, 8 * scale)), rng.random((16, 8))
    operator = Downsampling.from_kernel(kernel, scale, torch.from_numpy(x))
    offset = (scale - 1) // 2
    expected = ndimage.convolve(x, kernel, mode="wrap")[offset::scale, offset::scale]
    np.testing.assert_allclose(operator.apply(torch.from_numpy(x)), expected, atol=1e-12)
    adjoint = operator.apply_adjoint(torch.from_numpy(y)).numpy()
    assert (adjoint * x).sum() == pytest.approx((expected * y).sum())


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_bicubic_upsampling_matches_pillow(scale):
    y = torch.rand(16, 24)
    size = 24 * scale, 16 * scale
    expected = np.asarray(Image.fromarray(y.numpy()).resize(size, Image.Resampling.BICUBIC))
    interior = np.s_[2 * scale : -2 * scale, 2 * scale : -2 * scale]
    x = Downsampling.create_bicubic(scale, y.device).upsample(y)
    np.testing.assert_allclose(x[interior], expected[interior], atol=1e-5)


def test_one_operator_serves_several_image_sizes(rng):
    kernel, like = rng.dirichlet(np.ones(24)).reshape(4, 6), torch.empty(0, dtype=torch.float64)
    shared = Downsampling.from_kernel(kernel, 2, like)
    for height, width in [(8, 16), (16, 8), (8, 16)]:
        y, anchor = (torch.rand(1, 1, n * height, n * width).double() for n in (1, 2))
        expected = Downsampling.from_kernel(kernel, 2, like).apply_proximal_step(anchor, y, 0.1)
        assert torch.equal(shared.apply_proximal_step(anchor, y, 0.1), expected)
