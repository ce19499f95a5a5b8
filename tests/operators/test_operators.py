"""The properties that every operator has, against the references of `cases`."""

import pytest
import torch
from torch.testing import assert_close

from dpe_cli.operators.fidelity import LeastSquaresFidelity
from tests.helpers import requires_cuda
from tests.operators.cases import CASE_PARAMETERS, create_case


@pytest.fixture(params=CASE_PARAMETERS)
def case(request):
    return create_case(request.param)


def create_per_image_weights(x):
    return x.new_tensor([0.002, 3, 0.1])[: len(x)].view(-1, 1, 1, 1)


def compute_outputs(operator, x, y, weight):
    """Return f(x), and the images A x, Aᵀ y, ∇f(x) and the proximal step."""
    fidelity = LeastSquaresFidelity(operator, y)
    value, gradient = fidelity.compute_value_and_gradient(x)
    proximal = fidelity.apply_proximal_step(x, weight)
    return value, [operator.apply(x), operator.apply_adjoint(y), gradient, proximal]


def test_forward_map_matches_reference(case):
    assert_close(case.operator.apply(case.x), case.apply_reference(case.x), atol=1e-12, rtol=0)


def test_adjoint_identity_holds(case):
    operator, x, y = case.operator, case.x - 0.5, case.y - 0.5
    linear_part = operator.apply(x) - operator.apply(torch.zeros_like(x))
    assert_close((linear_part * y).sum(), (x * operator.apply_adjoint(y)).sum(), atol=1e-11, rtol=0)


def test_value_and_gradient_match_autograd(case):
    fidelity = LeastSquaresFidelity(case.operator, case.y)
    value, gradient = fidelity.compute_value_and_gradient(case.x)
    assert_close(value, case.compute_value(case.x), atol=1e-10, rtol=0)
    assert_close(gradient, case.compute_gradient(case.x), atol=1e-10, rtol=0)


@pytest.mark.parametrize("weight", [1e-3, 0.3, "per-image"])
def test_proximal_step_is_stationary(case, weight):
    weight = create_per_image_weights(case.x) if weight == "per-image" else weight
    x = LeastSquaresFidelity(case.operator, case.y).apply_proximal_step(case.x, weight)
    assert (case.compute_gradient(x) + weight * (x - case.x)).abs().max() < 1e-10


def test_proximal_step_is_differentiable_in_anchor_and_weight(case):
    fidelity = LeastSquaresFidelity(case.operator, case.y)
    inputs = case.x.requires_grad_(), (create_per_image_weights(case.x) + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(fidelity.apply_proximal_step, inputs, fast_mode=True)


def test_lipschitz_constant_is_largest_curvature(case):
    # No operator mixes images or channels, so one impulse gives a matrix row of each of them.
    pixel_count = case.y[0, 0].numel()
    impulses = torch.eye(pixel_count, dtype=torch.float64).view(-1, 1, 1, *case.y.shape[2:])
    _, apply_transpose = torch.func.vjp(case.apply_reference, case.x)
    (rows,) = torch.vmap(apply_transpose)(impulses.expand(-1, *case.y.shape))
    spectral_norm = torch.linalg.matrix_norm(rows.flatten(-2).movedim(0, 2), ord=2).max()
    lipschitz = LeastSquaresFidelity(case.operator, case.y).lipschitz
    assert lipschitz == pytest.approx(case.factor * float(spectral_norm) ** 2)


def test_batch_equals_its_images_one_by_one(case):
    weights, total = create_per_image_weights(case.x), 0
    batch_value, batch_images = compute_outputs(case.operator, case.x, case.y, weights)
    for index in range(len(case.x)):
        single = slice(index, index + 1)
        operator, weight = case.create_operator(single, "cpu"), float(weights[index])
        value, images = compute_outputs(operator, case.x[single], case.y[single], weight)
        assert_close(images, [each[single] for each in batch_images])
        total += value
    assert_close(total, batch_value)


def test_outputs_are_new_tensors_and_inputs_are_unchanged(case):
    x, y, operator = case.x.clone(), case.y.clone(), case.operator
    _, expected = compute_outputs(operator, x, y, 0.5)
    for output in compute_outputs(operator, x, y, 0.5)[1]:
        output.fill_(torch.nan)
    assert torch.equal(x, case.x)
    assert torch.equal(y, case.y)
    assert_close(compute_outputs(operator, x, y, 0.5)[1], expected, atol=0, rtol=0)


@requires_cuda
def test_cuda_agrees_with_cpu(case):
    arguments = case.x, case.y, create_per_image_weights(case.x)
    operator = case.create_operator(slice(None), "cuda")
    outputs = compute_outputs(operator, *(each.cuda() for each in arguments))
    assert all(image.is_cuda for image in outputs[1])
    assert_close(outputs, compute_outputs(case.operator, *arguments), check_device=False)
    expected_lipschitz = LeastSquaresFidelity(case.operator, case.y).lipschitz
    lipschitz = LeastSquaresFidelity(operator, case.y.cuda()).lipschitz
    assert lipschitz == pytest.approx(expected_lipschitz)
