import pytest
import torch

from dpe_cli.imaging.boundary import compute_padded_size, pad_centered, pad_reflected


@pytest.mark.parametrize(("height", "width"), [(1, 1), (40, 48), (33, 101)])
def test_reflected_padding_keeps_the_image_and_wraps_continuously(height, width):
    ramp = torch.linspace(0, 0.5, height)[:, None] + torch.linspace(0, 0.5, width)
    padded = pad_reflected(ramp[None, None], 8)[0, 0]
    assert torch.equal(padded[8 : 8 + height, 8 : 8 + width], ramp)
    for axis in (0, 1):
        assert (padded - padded.roll(1, axis)).abs().max() < 0.1


def test_padded_size_holds_the_kernel_support_with_little_excess(rng):
    for size, kernel_size in rng.integers(1, (9000, 102), (200, 2)).tolist():
        padded_size = compute_padded_size(size, kernel_size)
        assert size + kernel_size <= padded_size <= 1.1 * (size + kernel_size) + 28
        assert padded_size % 8 == 0


@pytest.mark.parametrize("phase", [None, (0, 7), (3, 4)])
def test_centered_padding_returns_the_mask_and_offset_of_the_image(phase):
    x = torch.rand(2, 9, 12) + 1
    padded, mask, (top, left) = pad_centered(x, (24, 32), phase)
    assert torch.equal(padded[:, top : top + 9, left : left + 12], x)
    assert torch.equal(mask, (padded[0] > 0).float())
    assert (top % 8, left % 8) == (phase or (7, 2))
