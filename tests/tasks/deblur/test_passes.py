"""The passes of blind deblurring, under a fixed policy and a fixed kernel estimate."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli import deblur
from dpe_cli.imaging.image import Image
from dpe_cli.io.kernels import load_kernel
from dpe_cli.models.registry import BLIND_MODEL, ModelDescriptor
from dpe_cli.pipeline.restore import Reporting, restore
from dpe_cli.tasks.deblur import passes
from dpe_cli.tasks.deblur.analysis import estimate_uniform_blur
from dpe_cli.tasks.deblur.blind.estimation import create_unchanged_estimate
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from support.files import write_image
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, simulate_blur
from tests.pipeline.custom_tasks import create_task_with_filter, run_task

REDUCTIONS = [1, 2, 4]

pytestmark = pytest.mark.filterwarnings("ignore:estimate's warning")


@pytest.fixture(scope="module")
def case(psf):
    """A blurred image, its ground truth and its estimate. The sides are odd."""
    pixels, ground_truth = simulate_blur(data.camera()[60:261, 150:353] / 255, psf, 0.004)
    estimate = estimate_uniform_blur(pixels)
    assert estimate.mismatch
    return pixels, ground_truth, replace(estimate, warning="estimate's warning")


@pytest.fixture
def blurred(case):
    return case[0]


@pytest.fixture(autouse=True)
def search(case, monkeypatch):
    """The mock that replaces the kernel search."""
    mock = Mock(return_value=case[2])
    monkeypatch.setattr(passes, "estimate_uniform_blur", mock)
    return mock


def get_parts(records):
    return sorted({record.part for record in records})


@pytest.mark.parametrize(
    ("is_accepted", "reduction", "blur_model", "parts", "has_warning"),
    [
        (True, None, "uniform", [1], True),
        (True, 1, "uniform", [1, 2], False),
        (False, 1, "local", [1], False),
        (False, None, "none", [], True),
    ],
)
def test_reports_describe_the_final_result(
    run_dpe,
    blurred,
    search,
    force_local_pass,
    is_accepted,
    reduction,
    blur_model,
    parts,
    has_warning,
):
    if not is_accepted:
        search.return_value = create_unchanged_estimate("no kernel")
    force_local_pass(reduction)
    write_image("in.png", blurred)
    options = "--json", "--trace", "t.jsonl", "--save-kernel", "k.npy", "--plot", "p.png"
    exit_code, stdout, messages = run_dpe("deblur", "in.png", *options)
    summary, has_kernel = json.loads(stdout), blur_model == "uniform"
    assert (exit_code, summary["blur_model"], summary["changed"]) == (0, blur_model, bool(parts))
    assert (bool(summary["warnings"]), summary["all_met"]) == (has_warning, True)
    assert (load_kernel("k.npy").size > 1, summary["blur_spread"] > 0) == (has_kernel, has_kernel)
    assert f"blur model {blur_model}" in messages[-1]
    trace = map(json.loads, Path("t.jsonl").read_text().splitlines())
    assert sorted({record["part"] for record in trace}) == parts


@pytest.mark.parametrize(
    "keywords",
    [{"method": "classic"}, {"method": "paper"}, {"kernel": "disk:1"}, {"boundary": "periodic"}],
)
def test_only_the_blind_default_has_a_local_pass(blurred, force_local_pass, keywords):
    policy = force_local_pass(1)
    assert get_parts(run_with_records(deblur, blurred, stages=1, **keywords)[1]) == [1]
    policy.assert_not_called()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reference_scores_the_blended_output(case, force_local_pass, reduction):
    force_local_pass(reduction)
    keywords = {"strength": 0.7, "fast": True}
    result, records = run_with_records(deblur, case[0], reference=case[1], **keywords)
    assert_converges(records)
    np.testing.assert_array_equal(result, deblur(case[0], **keywords))
    assert records[-1].psnr == pytest.approx(compute_psnr(result, case[1]), abs=1e-3)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_constant_correction_is_added_to_the_previous_result(
    blurred, force_local_pass, monkeypatch, reduction
):
    pixels = 0.1 + 0.8 * blurred / 255
    force_local_pass(None)
    base = deblur(pixels)
    force_local_pass(reduction)
    monkeypatch.setattr(
        "dpe_cli.tasks.deblur.local_blur._TileProblem.extract_image",
        lambda problem, x: problem.initial_estimate + 0.01,
    )
    np.testing.assert_allclose(deblur(pixels).clip(max=1), (base + 0.01).clip(max=1), atol=1e-5)


@pytest.mark.parametrize("reduction", [1, 2])
def test_result_does_not_depend_on_the_units(blurred, force_local_pass, reduction):
    force_local_pass(reduction)
    pixels = blurred / 255
    twelve_bits = deblur(np.rint(pixels * 4095).astype(np.uint16))
    assert twelve_bits.max() <= 4095
    assert compute_psnr(twelve_bits / 4095, deblur(pixels)) > 45
    assert compute_psnr(deblur(pixels * 1e6) / 1e6, deblur(pixels * 1e3) / 1e3) > 45


@pytest.mark.parametrize("reduction", [1, 2])
def test_values_outside_0_to_1_are_kept(blurred, search, force_local_pass, reduction):
    search.return_value = create_unchanged_estimate("no kernel")
    force_local_pass(reduction)
    rows, columns = np.ogrid[: blurred.shape[0], : blurred.shape[1]]
    pixels = blurred / 255 - 0.2 + 50 * np.exp(-((rows - 90) ** 2 + (columns - 60) ** 2) / 8)
    result = deblur(pixels)
    assert result.max() == pytest.approx(pixels.max(), rel=0.1)
    assert result.mean() == pytest.approx(pixels.mean(), rel=0.1)
    assert np.quantile(result, 0.02) < -0.1


@pytest.mark.filterwarnings("ignore:NaN")
@pytest.mark.parametrize("reduction", [1, 4])
def test_transparent_and_invalid_pixels_are_copied_and_ignored(
    blurred, force_local_pass, reduction
):
    force_local_pass(reduction)
    pixels = np.dstack([blurred / 255, np.ones(blurred.shape)])
    pixels[:33, :51, 1], pixels[100, 100, 0] = 0, np.nan
    modified, is_visible = pixels.copy(), pixels[..., 1] > 0
    modified[:33, :51, 0] = 1
    result = deblur(pixels)
    np.testing.assert_array_equal(result[is_visible], deblur(modified)[is_visible])
    np.testing.assert_array_equal(result[~is_visible], pixels[~is_visible])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(pixels))


@pytest.mark.parametrize(("reduction", "part_count"), [(1, 4), (2, 4), (None, 2)])
def test_black_channel_repeats_the_passes(blurred, search, force_local_pass, reduction, part_count):
    policy = force_local_pass(reduction)
    cmyk = Image(np.dstack([255 - blurred] * 4), is_cmyk=True)
    result = restore(DeblurTask(), cmyk, DeblurOptions())
    assert (search.call_count, policy.call_count) == (1, 1)
    assert len(get_parts(result.solver_result.records)) == part_count
    assert compute_psnr(result.pixels[..., 3], result.pixels[..., 0]) > 30


def test_tiles_match_the_whole_image(blurred, search, force_local_pass, enable_tiling):
    search.return_value = create_unchanged_estimate("no kernel")
    force_local_pass(1)
    pixels = np.pad(blurred / 255, ((0, 0), (0, 500)), "symmetric")
    expected = deblur(pixels)
    enable_tiling(512)
    result, records = run_with_records(deblur, pixels)
    assert records[0].tiles > 1
    # The model's estimate of the blur depends on more context than a halo holds.
    assert compute_psnr(result, expected) > compute_psnr(pixels, expected) + 8


def test_refused_local_pass_keeps_the_uniform_result(
    case, force_local_pass, create_corrupt_weights
):
    force_local_pass(None)
    expected = deblur(case[0])
    force_local_pass(1)
    weights = create_corrupt_weights(lambda tensor: tensor * torch.nan, "nets.1.", "blind")
    with pytest.warns(UserWarning, match="only the kernel was applied"):
        np.testing.assert_array_equal(deblur(case[0], weights=weights), expected)


def test_image_is_unchanged_if_both_passes_are_refused(blurred, force_local_pass):
    force_local_pass(1)
    task = create_task_with_filter(DeblurTask, lambda z: z * torch.nan)
    result = run_task(task, blurred, DeblurOptions())
    np.testing.assert_array_equal(result.pixels, blurred)
    assert (result.statistics["blur_model"], result.solver_result.refused) == ("none", True)
    assert ["pixels are unchanged" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("descriptor", [ModelDescriptor("deblur"), BLIND_MODEL])
def test_weights_directory_needs_only_one_model(blurred, force_local_pass, tmp_path, descriptor):
    force_local_pass(1)
    shutil.copy(descriptor.get_path(), tmp_path)
    expected = deblur(blurred, stages=1)
    np.testing.assert_array_equal(deblur(blurred, stages=1, weights=tmp_path), expected)


def test_progress_of_the_search_is_reported(blurred, search, force_local_pass):
    force_local_pass(None)
    search.side_effect, events = estimate_uniform_blur, []
    restore(
        DeblurTask(), Image(blurred), DeblurOptions(), None, Reporting(on_analysis=events.append)
    )
    *fractions, last = (event.fraction for event in events)
    assert (fractions, fractions[-1], last) == (sorted(fractions), 1, None)
