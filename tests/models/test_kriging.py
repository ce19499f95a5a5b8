import numpy as np
import pytest
import torch
from torch.nn import functional

from dpe_cli import inpaint
from dpe_cli.models.kriging import FILTER_COUNT, PARAMETER_SCALE, Kriging
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.models.weights import read_tensors, write_tensors
from support.metrics import compute_psnr

SIDE = 48
INTERIOR = np.s_[..., 18:-18, 18:-18]


def create_inputs(seed):
    """Return a perturbed layer, its features, a luminance image and a mask of missing pixels."""
    torch.manual_seed(seed)
    layer = Kriging(8).requires_grad_(False)
    layer.filters += torch.randn_like(layer.filters) / 200
    features = 10 * torch.randn(1, 8, SIDE // 2, SIDE // 2)
    luminance = torch.randn(1, 1, SIDE, SIDE)
    return layer, features, luminance, (torch.rand_like(luminance) < 0.6).float()


def compute_change(layer, features, luminance, missing):
    cells = (functional.pixel_unshuffle(each, 2) for each in (luminance, missing))
    return functional.pixel_shuffle(layer(features, *cells), 2)


@pytest.mark.parametrize("seed", range(4))
def test_layer_equals_jacobi_iteration_on_pixels(seed):
    layer, features, luminance, missing = create_inputs(seed)
    cells = (2 * layer.gate(features)).sigmoid().unflatten(1, (4, FILTER_COUNT)).transpose(1, 2)
    weights = functional.pixel_shuffle(cells.flatten(1, 2), 2)
    zero_mean_filters = layer.filters - layer.filters.mean(dim=(1, 2), keepdim=True)
    filters = PARAMETER_SCALE * zero_mean_filters[:, None]
    diagonal = functional.conv_transpose2d(weights, filters.square(), padding=2) + 1e-3

    def compute_energy(x):
        return (weights * functional.conv2d(x, filters, padding=2).square()).sum() / 2

    x, step = luminance, 0
    for rate, momentum in PARAMETER_SCALE * torch.stack([layer.rates, layer.momenta], dim=1):
        step = rate * missing * torch.func.grad(compute_energy)(x) / diagonal + momentum * step
        x = x - step
    change = compute_change(layer, features, luminance, missing)
    torch.testing.assert_close(change[INTERIOR], (luminance - x)[INTERIOR], atol=1e-4, rtol=0)
    assert not change[missing == 0].any()


@pytest.mark.parametrize("seed", range(4))
def test_mean_luminance_has_no_effect_in_bfloat16(seed):
    layer, features, luminance, missing = create_inputs(seed)
    with torch.autocast("cpu", torch.bfloat16):
        dark, bright = (
            compute_change(layer, features, luminance / 30 + offset, missing) for offset in (0, 8)
        )
    assert (dark - bright).abs().max() < 0.02 * dark.abs().max()


def test_weights_without_the_layer_still_inpaint(tmp_path, image, rng):
    model = UnrolledNetwork(stage_count=2, widths=(8, 8, 8))
    for network in model.nets:
        torch.nn.init.normal_(network.tail.weight, std=1e-3)
    write_tensors(path := ModelDescriptor("inpaint").get_path(tmp_path), model.state_dict(), {})
    assert not any("kriging" in name for name in read_tensors(path)[0])
    mask = rng.random(image.shape[:2]) < 0.4
    result = inpaint(image * ~mask[..., None], mask, weights=tmp_path)
    np.testing.assert_array_equal(result[~mask], image[~mask])
    assert compute_psnr(result, image) > 27
