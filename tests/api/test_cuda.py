"""CUDA against the CPU. The operators and the projection have CUDA tests of their own."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from dpe_cli import deblur, dehaze, denoise, inpaint, super_resolve, underwater
from dpe_cli.models.inference import InferenceLimits
from dpe_cli.models.registry import MODEL_REGISTRY
from dpe_cli.pipeline.tiling import TilingLimits
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from dpe_cli.tasks.denoise.task import DenoiseOptions, DenoiseTask
from dpe_cli.tasks.inpaint.task import InpaintOptions, InpaintTask
from dpe_cli.tasks.super_resolution.task import SuperResolutionOptions, SuperResolutionTask
from support.degradations import add_noise, apply_scattering
from support.metrics import compute_psnr
from tests.helpers import (
    assert_converges,
    convert_to_readonly,
    requires_cuda,
    run_with_records,
    simulate_blur,
    to_uint8,
)
from tests.pipeline.custom_tasks import create_task_with_limits, run_task

pytestmark = requires_cuda


@pytest.fixture
def jobs(image, psf, rng):
    """Each job is a function, its image and its keywords."""
    blurred = simulate_blur(image, psf)[0] / 255
    transparent = np.dstack([blurred, np.ones(blurred.shape[:2])])
    transparent[30:40, 50:70, 3] = 0
    return {
        "deblur": (deblur, blurred, {"kernel": psf}),
        "deblur-gray": (deblur, blurred[..., 1], {"kernel": psf, "boundary": "periodic"}),
        "deblur-clipped": (deblur, simulate_blur(1.3 * image, psf)[0] / 255, {"kernel": psf}),
        "deblur-alpha": (deblur, transparent, {"kernel": psf}),
        "deblur-mask": (deblur, blurred, {"kernel": psf, "mask": np.tri(*blurred.shape[:2])}),
        "denoise": (denoise, add_noise(image, 0.04, seed=0) / 255, {}),
        "inpaint": (inpaint, image, {"mask": rng.random(image.shape[:2]) < 0.5}),
        "sr": (super_resolve, image, {"scale": 3}),
        "sr-kernel": (super_resolve, image, {"scale": 2, "kernel": "disk:2"}),
        "dehaze": (dehaze, apply_scattering(image, "dehaze").pixels / 255, {}),
        "underwater": (underwater, apply_scattering(image, "underwater").pixels / 255, {}),
    }


def assert_devices_agree(job, method="ensemble"):
    function, pixels, keywords = job
    result, records = run_with_records(function, pixels, method=method, device="cuda", **keywords)
    if method != "paper":
        assert_converges(records)
    assert {record.refused for record in records} == {False}
    assert compute_psnr(result, function(pixels, method=method, device="cpu", **keywords)) > 50


@pytest.mark.parametrize("method", ["ensemble", "classic", "paper"])
@pytest.mark.parametrize("name", ["deblur", "denoise", "inpaint", "sr", "dehaze", "underwater"])
def test_each_task_agrees_with_the_cpu(jobs, name, method):
    assert_devices_agree(jobs[name], method)


@pytest.mark.parametrize(
    "name", ["deblur", "denoise", "inpaint", "sr", "sr-kernel", "dehaze", "underwater"]
)
def test_repeated_runs_are_identical(jobs, name):
    function, pixels, keywords = jobs[name]
    first, second = (function(pixels, device="cuda", **keywords) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "name", ["deblur-gray", "deblur-clipped", "deblur-alpha", "deblur-mask", "sr-kernel"]
)
def test_other_kinds_of_input_agree_with_the_cpu(jobs, name):
    assert_devices_agree(jobs[name])


@pytest.mark.parametrize(
    ("name", "task_type", "options_type"),
    [
        ("deblur", DeblurTask, DeblurOptions),
        ("denoise", DenoiseTask, DenoiseOptions),
        ("inpaint", InpaintTask, InpaintOptions),
        ("sr", SuperResolutionTask, SuperResolutionOptions),
    ],
)
def test_tiles_agree_with_the_cpu(jobs, name, task_type, options_type):
    _, pixels, keywords = jobs[name]
    task = create_task_with_limits(task_type, InferenceLimits(64, min_quantized_cell_count=0))
    result, expected = (
        run_task(
            task, pixels, options_type(**keywords), TilingLimits(10_000, 60_000), device=device
        )
        for device in ("cuda", "cpu")
    )
    assert_converges(result.solver_result.records)
    assert result.solver_result.records[0].tiles > 1
    assert not result.solver_result.refused
    assert compute_psnr(result.pixels, expected.pixels) > 50


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, ">u2", np.float16, np.float64])
def test_result_has_the_dtype_of_the_input(image, dtype):
    pixels, _ = convert_to_readonly(to_uint8(image), dtype)
    result, expected = (super_resolve(pixels, device=device) for device in ("cuda", "cpu"))
    assert result.dtype == pixels.dtype
    assert compute_psnr(result, expected) > 50


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 6e4])
@pytest.mark.parametrize("name", ["deblur", "denoise", "inpaint", "sr", "dehaze"])
def test_overflowing_network_falls_back_to_classic(jobs, create_corrupt_weights, name, value):
    function, pixels, keywords = jobs[name]
    stem = MODEL_REGISTRY[name, "ensemble"].stem
    weights = create_corrupt_weights(lambda tensor: torch.full_like(tensor, value), "nets.1.", stem)
    result, records = run_with_records(function, pixels, weights=weights, device="cuda", **keywords)
    assert any(record.refused for record in records)
    assert compute_psnr(result, function(pixels, method="classic", device="cpu", **keywords)) > 50


@pytest.mark.parametrize("reduction", [1, 2])
def test_local_pass_agrees_with_the_cpu(jobs, force_local_pass, reduction):
    force_local_pass(reduction)
    assert_devices_agree((deblur, jobs["deblur"][1], {}))


def test_command_selects_cuda_by_default(run_dpe, image, psf):
    Image.fromarray(simulate_blur(image, psf)[0]).save("in.png")
    exit_code, output, _ = run_dpe("deblur", "in.png", "--json")
    assert exit_code == 0
    assert json.loads(output)["device"] == "cuda"
