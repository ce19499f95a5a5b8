"""The documented keywords of all six functions, and the errors that invalid ones raise."""

import math
import re
import shutil
from contextlib import suppress
from dataclasses import FrozenInstanceError, fields
from functools import partial

import numpy as np
import pytest

import dpe_cli
from dpe_cli import (
    DpeError,
    StageRecord,
    deblur,
    dehaze,
    denoise,
    inpaint,
    super_resolve,
    underwater,
)
from dpe_cli.models.registry import ModelDescriptor
from support.degradations import add_noise, apply_scattering, downsample_image, mask_random_pixels
from support.files import write_image
from support.metrics import compute_psnr
from tests.helpers import run_with_records, simulate_blur, to_uint8

FUNCTIONS = [deblur, denoise, inpaint, super_resolve, dehaze, underwater]


def create_job(function, image, psf):
    """Return `function` with a degraded image and its other inputs bound, and the ground truth."""
    sharp = image[30:78, 40:96]
    if function is deblur:
        pixels, sharp = simulate_blur(sharp, psf)
        return partial(deblur, image=pixels, kernel=psf), sharp
    if function is denoise:
        return partial(denoise, image=add_noise(sharp, 0.04, seed=0)), sharp
    if function is inpaint:
        pixels, _, mask = mask_random_pixels(sharp, percent=50)
        return partial(inpaint, image=pixels, mask=mask), sharp
    if function is super_resolve:
        return partial(super_resolve, image=downsample_image(sharp, 2).pixels, scale=2), sharp
    return partial(function, image=apply_scattering(sharp, function.__name__).pixels), sharp


@pytest.fixture(params=FUNCTIONS, ids=lambda function: function.__name__)
def function(request):
    return request.param


@pytest.fixture
def run_job(function, image, psf):
    return create_job(function, image, psf)[0]


def test_package_exports_the_documented_names():
    expected = {"DpeError", "StageRecord", *(function.__name__ for function in FUNCTIONS)}
    assert expected <= set(dpe_cli.__all__)


@pytest.mark.parametrize("method", ["ensemble", "paper", "classic"])
def test_overrides_appear_in_the_records(run_job, method):
    overrides = {"eta": 0.5, "c": 1e-9, "t_max": 3, "stages": 2, "tolerance": 0}
    _, records = run_with_records(run_job, method=method, device="cpu", **overrides)
    assert [(each.eta, each.c, each.projection_steps) for each in records] == [(0.5, 1e-9, 3)] * 2
    assert {each.phase for each in records} == {"settling" if method == "classic" else "learned"}


def test_lambda_and_theta_define_the_prior(run_job):
    def run_first_stage(lambda_, theta):
        keywords = {"method": "classic", "stages": 1, "eta": 0.1, "t_max": 1}
        return run_with_records(run_job, lambda_=lambda_, theta=theta, **keywords)[1][0]

    first, second, third = (run_first_stage(lambda_, 10) for lambda_ in (0.002, 0.004, 0.006))
    prior_value = second.energy_before - first.energy_before
    assert third.energy_before - second.energy_before == pytest.approx(prior_value, rel=1e-4)
    assert run_first_stage(0.002, 20).energy_before > first.energy_before
    assert (prior_value > 0, second.convex, third.convex) == (True, True, False)


def test_tolerance_ends_after_the_first_small_step(run_job):
    counts = [
        len(run_with_records(run_job, method="classic", stages=3, tolerance=tolerance)[1])
        for tolerance in (1, 0)
    ]
    assert counts == [1, 3]


def test_none_and_false_select_the_defaults(run_job):
    names = "eta", "c", "lambda_", "theta", "t_max", "stages", "tolerance", "reference", "weights"
    np.testing.assert_array_equal(run_job(**dict.fromkeys(names), fast=False), run_job())


@pytest.mark.parametrize("method", ["ensemble", "paper", "classic"])
def test_reference_scores_each_stage_without_changing_the_result(function, image, psf, method):
    run_job, ground_truth = create_job(function, image, psf)
    result, records = run_with_records(run_job, method=method, stages=4, reference=ground_truth)
    np.testing.assert_array_equal(result, run_job(method=method, stages=4))
    assert records[-1].psnr == pytest.approx(compute_psnr(result, ground_truth), abs=1e-3)
    for record in records:
        has_scores = [score is not None for score in (record.psnr_warm, record.psnr_network)]
        assert has_scores == [record.phase == "learned"] * 2


@pytest.mark.parametrize("path_type", [str, lambda path: path], ids=["str", "Path"])
def test_paths_are_accepted_in_place_of_arrays(image, psf, tmp_path, path_type):
    run_job, ground_truth = create_job(deblur, image, psf)
    np.save(tmp_path / "kernel.npy", psf)
    write_image(tmp_path / "reference.png", reference := to_uint8(ground_truth))
    shutil.copy(ModelDescriptor("deblur").get_path(), tmp_path)
    names = {"kernel": "kernel.npy", "reference": "reference.png", "weights": "."}
    paths = {keyword: path_type(tmp_path / name) for keyword, name in names.items()}
    expected_records = run_with_records(run_job, reference=reference)[1]
    assert run_with_records(run_job, **paths)[1] == expected_records

    run_job, _ = create_job(inpaint, image, psf)
    write_image(tmp_path / "mask.png", to_uint8(~run_job.keywords["mask"] * 1.0))
    result = run_job(mask=path_type(tmp_path / "mask.png"), invert_mask=True)
    np.testing.assert_array_equal(result, run_job())


def test_exact_match_scores_200(image, psf):
    run_job, _ = create_job(deblur, image, psf)
    assert run_with_records(run_job, reference=run_job())[1][-1].psnr == 200


def test_record_is_frozen_and_has_the_trace_fields(image, psf):
    record = run_with_records(create_job(deblur, image, psf)[0], stages=1)[1][0]
    assert isinstance(record, StageRecord)
    assert [field.name for field in fields(record)] == [
        *("stage", "phase", "eta", "c", "m_norm", "step_norm", "met", "projection_steps"),
        *("energy_before", "energy_after", "refused", "part", "tiles", "convex"),
        *("psnr_warm", "psnr_network", "psnr"),
    ]
    with pytest.raises(FrozenInstanceError):
        record.stage = 2


def test_on_kernel_receives_the_kernel_once_with_a_peak_of_1(image, psf):
    kernels = []
    create_job(deblur, image, psf)[0](on_kernel=kernels.append, stages=1)
    (kernel,) = kernels
    assert kernel.dtype == np.float32
    np.testing.assert_allclose(kernel, psf / psf.max(), atol=1e-6)


@pytest.mark.parametrize("function", [deblur, denoise, super_resolve])
def test_noise_is_in_8_bit_levels_for_any_dtype(run_job):
    run_job, pixels = partial(run_job, method="classic"), run_job.keywords["image"]
    expected = run_job(noise=10)
    assert compute_psnr(run_job(image=pixels.astype(np.uint16) * 257, noise=10), expected) > 55
    assert compute_psnr(run_job(noise=1), expected) < 45


@pytest.mark.parametrize("function", [dehaze, underwater])
def test_strength_and_on_transmission(run_job):
    pixels, maps = run_job.keywords["image"], []
    np.testing.assert_array_equal(run_job(strength=0), pixels)
    weaker = run_job(strength=0.5, on_transmission=maps.append)
    assert compute_psnr(run_job(), pixels) < compute_psnr(weaker, pixels) < math.inf
    assert [(each.shape, each.dtype) for each in maps] == [(pixels.shape[:2], np.float32)]


@pytest.mark.parametrize(
    "keywords",
    [
        {"eta": 0},
        {"eta": "1"},
        {"c": -1},
        {"c": 1e6},
        {"c": 0.5, "eta": 1},
        {"lambda_": -1},
        {"theta": math.inf},
        {"t_max": 1.5},
        {"t_max": 0, "method": "ensemble"},
        {"stages": 0},
        {"stages": 10**6},
        {"tolerance": math.nan},
        {"fast": True, "method": "paper"},
        {"method": "best"},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"weights": "missing"},
        {"reference": np.zeros((3, 3))},
        {"reference": "missing.png"},
    ],
    ids=lambda keywords: ",".join(keywords),
)
def test_error_names_the_python_keywords_on_one_line(run_job, keywords):
    with pytest.raises(DpeError) as caught:
        run_job(**keywords)
    message = str(caught.value)
    assert all(re.search(rf"\b{name}\b", message) for name in keywords)
    assert not re.search("--|\n", message)


@pytest.mark.parametrize("function", [super_resolve])
def test_0_d_array_override_is_used_as_a_number_or_rejected(run_job):
    with suppress(DpeError):
        np.testing.assert_array_equal(run_job(eta=np.array(0.5)), run_job(eta=0.5))


@pytest.mark.parametrize("keyword", ["stagse", "tmax", "lambda", "overrides"])
def test_unknown_keyword_is_a_type_error_that_names_the_function(function, run_job, keyword):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\).*'{keyword}'"):
        run_job(**{keyword: 1})
