"""The method `paper`: against Algorithm 1 written out, and on every task."""

import numpy as np
import pytest
import torch

from dpe_cli import deblur, dehaze, inpaint, super_resolve, underwater
from dpe_cli.imaging.fourier import apply_filter, compute_otf
from dpe_cli.imaging.image import Image
from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.models.denoiser import DenoiserBank
from dpe_cli.pipeline.methods import Method
from dpe_cli.pipeline.runner import SolverRunner
from dpe_cli.pipeline.settings import SolverOverrides
from dpe_cli.pipeline.tiling import AnalyzedImage, TilingLimits
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from support.baselines import upsample_lanczos
from support.degradations import apply_scattering, downsample_image, mask_random_pixels
from support.metrics import compute_psnr
from tests.helpers import run_with_records, simulate_blur


class LinearDenoisers(DenoiserBank):
    """Applies one linear filter at every level, and logs the level of each selected denoiser."""

    def __init__(self):
        super().__init__(width=1)
        self.selected_levels = []

    def get_denoiser(self, level):
        self.selected_levels.append(super().get_denoiser(level).level)
        return self

    def denoise(self, image, gain=1):
        return image + 0.3 * (image.roll(1, -1) - image)


def deblur_with_model(pixels, options, model, **overrides):
    """Run `paper` with `model`, and return the H×W×C result and the records."""
    task = DeblurTask()
    analysis = task.analyze_image(Image(pixels), options)
    runner = SolverRunner(Method("paper", model, SolverOverrides(**overrides)), TilingLimits())
    solution = runner.solve(AnalyzedImage(task, analysis, 1, torch.device("cpu")))
    return solution.pixels, runner.result.records


@pytest.mark.parametrize("t_max", [0, 1, 3])
def test_stages_match_algorithm_1(image, psf, t_max):
    eta, weight, theta, model = 0.05, 1e-4, 200, LinearDenoisers()
    otf = compute_otf(torch.from_numpy(psf), (64, 64))
    y = apply_filter(to_tensor(0.1 + 0.8 * image[:64, :64, 1]).double(), otf)

    @torch.func.grad
    def compute_gradient(u, x):
        g = sum(torch.log1p(theta * u.diff(dim=axis) ** 2).sum() for axis in (2, 3))
        f = (apply_filter(u, otf) - y).square().sum() / 2
        return f + weight * g + eta / 2 * (u - x).square().sum()

    x, tau, expected_norms = y, 2 / (1 + 2 * eta + 16 * weight * theta), []
    inverse = otf.conj() / (otf.abs() ** 2 + eta)
    for _ in range(3):
        u = model.denoise(x + apply_filter(y - apply_filter(x, otf), inverse))
        m = compute_gradient(u, x)
        for _ in range(t_max):
            u, before = (u - tau * compute_gradient(u, x)).clamp_min(0), u
            m = (before - u) / tau + compute_gradient(u, x) - compute_gradient(before, x)
        expected_norms.append((float(m.norm()), float((u - x).norm())))
        x = u

    overrides = {"eta": eta, "c": 1e-6, "lambda_": weight, "theta": theta, "t_max": t_max}
    options = DeblurOptions(psf, boundary="periodic")
    result, records = deblur_with_model(y[0, 0].numpy(), options, model, stages=3, **overrides)
    np.testing.assert_allclose(result[..., 0], x[0, 0], atol=1e-4)
    norms = [(record.m_norm, record.step_norm) for record in records]
    np.testing.assert_allclose(norms, expected_norms, rtol=1e-3)
    for record in records:
        assert (record.phase, record.met, record.projection_steps) == ("learned", False, t_max)


def test_stages_share_one_energy_and_report_an_unmet_condition(image, psf):
    blurred, ground_truth = simulate_blur(image[..., 1], psf)
    result, records = run_with_records(deblur, blurred, psf, method="paper")
    classic = deblur(blurred, psf, method="classic")
    assert compute_psnr(result, ground_truth) > compute_psnr(classic, ground_truth) + 0.5
    energies_before = [record.energy_before for record in records]
    assert energies_before[1:] == [record.energy_after for record in records[:-1]]
    for record in records:
        assert record.met == (record.ratio <= 1)
        assert 0 < record.c < record.eta / 2
    assert not all(record.met for record in records)


@pytest.mark.parametrize("stages", [1, 2, 9])
def test_denoiser_level_decreases_to_four_times_the_noise(image, psf, stages):
    blurred, model = simulate_blur(image[:50, :50], psf)[0], LinearDenoisers()
    deblur_with_model(blurred, DeblurOptions(psf, noise=1.5), model, stages=stages)
    levels = model.selected_levels
    assert levels == sorted(levels, reverse=True)
    assert (len(levels), levels[0], levels[-1]) == (stages, 20 if stages > 1 else 6, 6)


def test_inpainting_exceeds_classic_and_keeps_known_pixels(image):
    pixels, ground_truth, mask = mask_random_pixels(image[:80, :80], percent=60)
    result, classic = (inpaint(pixels, mask, method=name) for name in ("paper", "classic"))
    assert compute_psnr(result, ground_truth) > compute_psnr(classic, ground_truth) + 1
    np.testing.assert_array_equal(result[~mask], pixels[~mask])


def test_guard_ignores_denoised_known_pixels(rng):
    noisy, mask = rng.normal(0.5, 0.08, (150, 150, 3)), rng.random((150, 150)) < 0.01
    _, records = run_with_records(inpaint, noisy, mask, method="paper", stages=2)
    assert [record.refused for record in records] == [False, False]


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_super_resolution_exceeds_lanczos(image, scale):
    pixels, ground_truth = downsample_image(image[:96, :96], scale)
    result, baseline = super_resolve(pixels, scale, method="paper"), upsample_lanczos(pixels, scale)
    assert compute_psnr(result, ground_truth) > compute_psnr(baseline, ground_truth) + 0.5


@pytest.mark.parametrize("function", [dehaze, underwater])
def test_scattering_is_reduced(image, function):
    pixels, _ = apply_scattering(image, function.__name__)
    result, records = run_with_records(function, pixels, method="paper")
    assert {(record.phase, record.refused) for record in records} == {("learned", False)}
    assert compute_psnr(result, image) > compute_psnr(pixels, image) + 1


@pytest.mark.parametrize("sigma", [1, float("nan")])
def test_rejection_falls_back_to_classic_without_overrides(
    image, psf, create_corrupt_weights, sigma
):
    blurred = simulate_blur(image[:70, :70, 1], psf)[0]
    weights = create_corrupt_weights(lambda weight: sigma * torch.randn_like(weight), task="paper")
    result, records = run_with_records(
        deblur, blurred, psf, method="paper", weights=weights, t_max=0
    )
    assert records[0].refused
    np.testing.assert_array_equal(result, deblur(blurred, psf, method="classic"))
