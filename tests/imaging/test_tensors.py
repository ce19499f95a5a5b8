import numpy as np
import pytest
import torch
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter, pixel_unshuffle_2x
from dpe_cli.imaging.tensors import to_pixels, to_tensor
from tests.helpers import convert_to_readonly


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, ">u2", np.float16, np.float32, ">f4"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::2], np.s_[:1, :, ::-1], np.s_[..., 1]])
def test_pixels_of_any_layout_round_trip_through_a_tensor(rng, dtype, view):
    pixels, white = convert_to_readonly(rng.integers(256, size=(5, 6, 3)), dtype)
    expected = np.atleast_3d(pixels[view])
    tensor = to_tensor(pixels[view])
    np.testing.assert_allclose(tensor[0].permute(1, 2, 0), expected / white, atol=1e-7)
    np.testing.assert_array_equal(to_pixels(tensor, pixels.dtype), expected, strict=True)


def test_tensor_does_not_share_memory_with_its_pixels():
    to_tensor(pixels := np.ones((3, 4), np.float32)).zero_()
    assert pixels.all()


def test_only_integer_pixels_are_clipped():
    tensor = torch.tensor([-0.5, 0.25, 1.5]).view(1, 1, 1, 3)
    assert to_pixels(tensor, np.dtype(np.uint8)).ravel().tolist() == [0, 64, 255]
    assert to_pixels(tensor, np.dtype(np.float64)).ravel().tolist() == [-0.5, 0.25, 1.5]


def test_filters_match_their_torch_equivalents():
    x = torch.rand(2, 3, 6, 10)
    expected = functional.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)
    torch.testing.assert_close(apply_box_filter(x), expected)
    assert torch.equal(pixel_unshuffle_2x(x), functional.pixel_unshuffle(x, 2))
