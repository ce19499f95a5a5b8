"""The convergence guarantees and the guard, with the shipped deblurring model."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import ndimage

from dpe_cli import deblur
from dpe_cli.io.kernels import load_kernel
from dpe_cli.pipeline.settings import SolverOverrides
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from support.metrics import compute_psnr
from tests.helpers import DEBLUR_STAGE_COUNT, assert_converges, run_with_records, simulate_blur
from tests.pipeline.custom_tasks import run_task

ROWS, COLUMNS = np.mgrid[:90, :101] / 100
SYNTHETIC_IMAGES = {
    "ramp": COLUMNS,
    "faint-ramp": 0.5 + 0.01 * ROWS,
    "edge": (ROWS > 0.4) * 1.0,
    "dot-on-white": 1.0 - (np.hypot(ROWS - 0.5, COLUMNS - 0.5) < 0.02),
    # After the blur, this differs from a constant by one 8-bit level.
    "faint-impulse": (128 + 25 * ((ROWS == 0.5) & (COLUMNS == 0.5))) / 255,
}


@pytest.mark.parametrize("method", ["ensemble", "classic"])
@pytest.mark.parametrize("sigma", [0, 0.01, 0.05])
def test_every_stage_meets_the_condition_and_descends(image, psf, method, sigma):
    _, records = run_with_records(deblur, simulate_blur(image, psf, sigma)[0], psf, method=method)
    assert_converges(records)
    learned_count = DEBLUR_STAGE_COUNT if method == "ensemble" else 0
    expected_phases = ["learned"] * learned_count + ["settling"] * (len(records) - learned_count)
    assert [record.phase for record in records] == expected_phases


@pytest.mark.parametrize("method", ["ensemble", "classic"])
@pytest.mark.parametrize("name", SYNTHETIC_IMAGES)
def test_rounding_does_not_break_the_condition_on_synthetic_images(psf, method, name):
    blurred, ground_truth = simulate_blur(SYNTHETIC_IMAGES[name], psf, 0)
    assert blurred.min() < blurred.max()
    result, records = run_with_records(deblur, blurred, psf, method=method)
    if method == "classic" and name.startswith("faint"):
        assert records == []  # The Wiener estimate is stationary to float32 precision.
    else:
        assert_converges(records)
    assert not any(record.refused for record in records)
    assert compute_psnr(result, ground_truth) > min(compute_psnr(blurred, ground_truth), 45)


@pytest.mark.parametrize("method", ["ensemble", "classic", "paper"])
@pytest.mark.parametrize("color", [0, 255, 77, (255, 0, 31), (77, 77, 77)])
def test_constant_image_needs_no_stage(psf, method, color):
    pixels = np.full((50, 61, *np.shape(color)), color, np.uint8)
    result, records = run_with_records(deblur, pixels, psf, method=method)
    assert records == []
    np.testing.assert_array_equal(result, pixels)


@pytest.mark.parametrize("formula", ["disk:6", "gaussian:2"])
def test_no_stage_runs_whose_descent_is_below_rounding(formula):
    page = np.ones((400, 400))
    page[200:203, 200:203] = 0
    blurred = ndimage.convolve(page, load_kernel(formula)).clip(0, 1)
    assert_converges(run_with_records(deblur, blurred, formula)[1])


def test_settling_descends_the_energy_of_the_last_proposal(image, psf):
    blurred, overrides = simulate_blur(image, psf)[0], SolverOverrides(tolerance=0)
    result = run_task(DeblurTask(), blurred, DeblurOptions(psf), overrides=overrides).solver_result
    records = result.records[DEBLUR_STAGE_COUNT - 1 :]
    assert len(records) > 2
    assert result.settled
    for previous, record in pairwise(records):
        assert record.energy_before == previous.energy_after


@pytest.mark.parametrize(("prefix", "stage"), [("nets.", 1), ("nets.2.", 3)])
@pytest.mark.parametrize("sigma", [0.2, 1, 100, float("nan")])
def test_guard_falls_back_to_classic(image, psf, create_corrupt_weights, sigma, prefix, stage):
    blurred = simulate_blur(image[..., 1], psf)[0]
    weights = create_corrupt_weights(lambda weight: sigma * torch.randn_like(weight), prefix)
    result, records = run_with_records(deblur, blurred, psf, weights=weights)
    assert [record.stage for record in records if record.refused] == [stage]
    assert_converges(records)
    np.testing.assert_array_equal(result, deblur(blurred, psf, method="classic"))
