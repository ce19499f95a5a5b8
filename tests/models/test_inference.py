"""Network inference under lowered size limits, against inference on the whole image."""

import pytest
import torch

from dpe_cli import deblur
from dpe_cli.models import inference
from dpe_cli.models.inference import SELF_ENSEMBLE_TRANSFORMS, InferenceLimits
from dpe_cli.runtime import trim_heap
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from dpe_cli.tasks.inpaint.task import InpaintOptions, InpaintTask
from dpe_cli.tasks.super_resolution.task import SuperResolutionOptions, SuperResolutionTask
from support.metrics import compute_psnr
from tests.helpers import simulate_blur
from tests.pipeline.custom_tasks import create_task_with_limits, run_task

SMALL_TILES = InferenceLimits(max_tile_side=32)
QUANTIZED_TILES = InferenceLimits(max_tile_side=32, min_quantized_cell_count=0)


def restore_with_limits(task_type, pixels, options, limits):
    task = create_task_with_limits(task_type, limits) if limits else task_type()
    return run_task(task, pixels, options, device="cpu").pixels


def assert_close_but_different(first, second):
    """The upper bound shows that the setting under test had an effect."""
    assert 50 < compute_psnr(first, second) < 150


@pytest.mark.parametrize("sigma", [0.002, 0.04])
def test_tiled_deblurring_network_matches_whole(image, psf, sigma):
    job = DeblurTask, simulate_blur(image, psf, sigma)[0] / 255, DeblurOptions(psf)
    assert_close_but_different(*(restore_with_limits(*job, each) for each in (SMALL_TILES, None)))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_tiled_network_matches_whole_at_every_scale(image, scale):
    job = SuperResolutionTask, image[:50, :70], SuperResolutionOptions(scale)
    assert_close_but_different(*(restore_with_limits(*job, each) for each in (SMALL_TILES, None)))


@pytest.mark.parametrize("name", ["deblur", "inpaint", "sr"])
def test_quantized_features_match_unquantized(image, psf, rng, name):
    job = {
        "deblur": (DeblurTask, simulate_blur(image, psf)[0] / 255, DeblurOptions(psf)),
        "inpaint": (InpaintTask, image[:91, :101], InpaintOptions(rng.random((91, 101)) < 0.6)),
        "sr": (SuperResolutionTask, image[:50, :70], SuperResolutionOptions()),
    }[name]
    quantized = restore_with_limits(*job, QUANTIZED_TILES)
    assert_close_but_different(quantized, restore_with_limits(*job, None))
    assert_close_but_different(quantized, restore_with_limits(*job, SMALL_TILES))


def test_bfloat16_matches_float32(image, psf, monkeypatch):
    blurred = simulate_blur(image[:80, :80], psf)[0] / 255
    monkeypatch.setattr(inference, "should_use_bfloat16", lambda _: False)
    expected = deblur(blurred, psf)
    monkeypatch.setattr(inference, "should_use_bfloat16", lambda _: True)
    assert_close_but_different(deblur(blurred, psf), expected)


def test_only_large_images_trim_the_heap(image, monkeypatch):
    calls, job = [], (SuperResolutionTask, image[:32, :32], SuperResolutionOptions())
    monkeypatch.setattr(inference, "trim_heap", lambda: calls.append(trim_heap()))
    expected = restore_with_limits(*job, None)
    assert not calls
    limits = InferenceLimits(max_tile_side=320, min_trimmed_element_count=0)
    assert (restore_with_limits(*job, limits) == expected).all()
    assert calls


@pytest.mark.parametrize("transform", SELF_ENSEMBLE_TRANSFORMS, ids=str)
def test_dihedral_transform_is_its_own_inverse_and_commutes_with_cropping(transform):
    x = torch.rand(1, 2, 7, 10)
    assert torch.equal(transform.apply(transform.apply(x)), x)
    source = transform.select_source(x, (range(1, 4), range(2, 7)))
    assert torch.equal(transform.apply(source), transform.apply(x)[..., 1:4, 2:7])
