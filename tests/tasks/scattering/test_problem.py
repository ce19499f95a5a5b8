"""The data term, the proposer and the guard of dehaze and underwater."""

from dataclasses import replace

import pytest
import torch

from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.models.scene import SceneModel
from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.solver.problem import Proposal
from dpe_cli.tasks.scattering.haze.medium import Air
from dpe_cli.tasks.scattering.haze_lines import estimate_transmission
from dpe_cli.tasks.scattering.problem import ScatteringProblem
from dpe_cli.tasks.scattering.proposer import MAX_PROPOSAL
from dpe_cli.tasks.scattering.water.medium import Water
from tests.tasks.scattering.cases import HAZE

TRANSMISSION = torch.linspace(0.3, 0.9, 32)[:, None].expand(1, 1, 32, 48)


@pytest.fixture
def radiance(image):
    return to_tensor(image[:128:4, :144:3])


@pytest.fixture
def thumbnail(radiance):
    return Scattering(HAZE, TRANSMISSION).apply(radiance)


@pytest.fixture
def model():
    return SceneModel(stage_count=1, widths=(8, 8, 8))


def run_first_stage(problem, model, is_last=False):
    x = problem.initial_estimate
    return problem.create_proposer(model, allow_self_ensemble=False).propose(0, x, x, is_last)


@pytest.mark.parametrize("is_paper", [False, True])
def test_data_term_matches_autograd_of_the_weighted_error(thumbnail, is_paper):
    estimate, weights = estimate_transmission(thumbnail, HAZE)
    problem = ScatteringProblem(thumbnail, Air(), HAZE)
    if is_paper:
        problem, weights = problem.build_paper_problem(), 1
    anchor = torch.rand_like(estimate)
    x = problem.fidelity.apply_proximal_step(anchor, 0.7).requires_grad_()
    expected = (weights * (x - estimate) ** 2).sum() / 2
    value, gradient = problem.fidelity.compute_value_and_gradient(x.detach())
    assert float(value) == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, x)[0])
    torch.testing.assert_close(gradient, 0.7 * (anchor - x.detach()))


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("apply_haze_confidence", [False, True])
@torch.no_grad()
def test_haze_confidence_affects_only_the_last_proposal(
    thumbnail, model, is_last, apply_haze_confidence
):
    model.nets[0].tail["numbers"].bias[0] = -5
    problem = ScatteringProblem(thumbnail, Air(), apply_haze_confidence=apply_haze_confidence)
    z, prediction = run_first_stage(problem, model, is_last)
    assert prediction.haze_confidence == (0 if apply_haze_confidence else 1)
    assert (z == MAX_PROPOSAL).all() if is_last and apply_haze_confidence else z.max() < 1


@torch.no_grad()
def test_guard_validates_the_prediction_of_the_proposal(thumbnail, model):
    problem = ScatteringProblem(thumbnail, Air(), HAZE)
    prediction = run_first_stage(problem, model).auxiliary
    wrong_prediction = replace(prediction, medium=Medium(prediction.medium.airlight + 2))
    z = torch.ones_like(TRANSMISSION)  # At t = 1, the radiance does not depend on the airlight.
    assert not problem.validate_proposal(Proposal(z, wrong_prediction))
    assert problem.validate_proposal(Proposal(z, prediction))


@pytest.mark.parametrize("value", [0.1, torch.nan, torch.inf])
def test_guard_rejects_an_implausible_transmission(thumbnail, value):
    problem = ScatteringProblem(thumbnail, Air(), HAZE)
    for variant in (problem, problem.build_paper_problem()):
        assert variant.validate_proposal(Proposal(TRANSMISSION))
        assert not variant.validate_proposal(Proposal(torch.full_like(TRANSMISSION, value)))


def test_thumbnail_rendered_from_the_true_transmission_is_the_radiance(thumbnail, radiance):
    rendered = ScatteringProblem(thumbnail, Air(), HAZE).render_thumbnail(TRANSMISSION, None)
    assert (rendered - radiance).abs().mean() < 0.02 < (thumbnail - radiance).abs().mean() / 5


def test_rendered_batch_is_differentiable_in_the_prediction(thumbnail, model):
    thumbnails = torch.cat([thumbnail, thumbnail.flip(1)])
    problem = ScatteringProblem(thumbnails, Water(), apply_haze_confidence=False)
    rendered = problem.render_thumbnail(*run_first_stage(problem, model))
    assert rendered.shape == thumbnails.shape
    rendered.square().sum().backward()
    for layer in (*model.nets[0].tail.values(), model.colourist[-1]):
        assert layer.bias.grad.isfinite().all()
        assert layer.bias.grad.any()
