import pytest
import torch

from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.training.optimizer import MUON_LEARNING_RATE, MUON_WEIGHT_DECAY, Optimizer


def copy_as_matrix(weight):
    return weight.detach().permute(0, 2, 3, 1).flatten(1).clone()


def test_muon_update_matches_torch():
    optimizer = Optimizer(UnrolledNetwork(stage_count=1, widths=(8, 48, 8)))
    parameters = optimizer.parameters
    names = ["nets.0.head.weight", "nets.0.to_middle.weight", "nets.0.fine_in.first.weight"]
    expected = {name: copy_as_matrix(parameters[name]) for name in names}
    reference = torch.optim.Muon(expected.values(), MUON_LEARNING_RATE, MUON_WEIGHT_DECAY)
    for _ in range(3):
        gradients = {name: 1e-3 * torch.randn_like(each) for name, each in parameters.items()}
        for name, matrix in expected.items():
            matrix.grad = copy_as_matrix(gradients[name])
        optimizer.step(list(gradients.values()), step=100, step_count=10**9)
        reference.step()
    actual = {name: copy_as_matrix(parameters[name]) for name in names}
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_nonfinite_gradient_leaves_parameters_and_state_finite(value):
    optimizer = Optimizer(UnrolledNetwork(stage_count=1, widths=(8, 8, 8)))
    parameters = optimizer.parameters.values()
    optimizer.step([torch.full_like(parameter, value) for parameter in parameters], 100, 1000)
    assert all(parameter.isfinite().all() for parameter in parameters)
    assert all(tensor.isfinite().all() for tensor in optimizer.state_dict().values())
