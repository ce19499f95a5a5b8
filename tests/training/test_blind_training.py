import numpy as np
import pytest
import torch

from dpe_cli.models.blind import BlindNetwork
from dpe_cli.models.registry import BLIND_MODEL
from dpe_cli.models.weights import load_weights
from dpe_cli.pipeline.methods import Method
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.stage import FullImageSolver
from dpe_cli.tasks.blind_model.training import BlindTraining
from dpe_cli.training.data import BatchDataset
from dpe_cli.training.optimizer import Optimizer
from dpe_cli.training.resize_model import resize_model
from tests.helpers import to_uint8
from tests.training.test_cuda_graph import HOST_TRANSFER_OPERATIONS, record_operations

CONFIG = BlindTraining()
MODES = ["blur", "noise"]


def create_batch(image, mode, batch_size=1, patch_size=64):
    dataset = BatchDataset(CONFIG, [to_uint8(image)], patch_size, batch_size, seed=1)
    return dataset[MODES.index(mode)]


def create_small_model():
    torch.manual_seed(0)
    return BlindNetwork(3, (8, 8, 8))


@pytest.mark.parametrize("mode", MODES)
@torch.no_grad()
def test_last_stage_error_matches_the_solver(image, mode):
    batch, model = (
        create_batch(image, mode),
        load_weights(BLIND_MODEL.get_path(), torch.device("cpu")),
    )
    arguments = Method("ensemble", model).configure_solver(CONFIG.build_problem(batch))
    solver, records = FullImageSolver(*arguments), []
    run_iteration(solver, records.append)
    assert records
    assert all(record.met for record in records)
    expected = float((solver.iterate.x - batch.ground_truth).square().mean())
    assert float(CONFIG.compute_stage_errors(model, batch)[-1]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("mode", MODES)
def test_step_has_no_host_transfer(image, mode):
    names = record_operations(CONFIG, create_small_model(), create_batch(image, mode), step=0)
    assert "convolution_backward" in names
    assert not names & HOST_TRANSFER_OPERATIONS


@pytest.mark.parametrize("mode", MODES)
def test_optimizer_steps_lower_the_loss(image, mode):
    batch, model = create_batch(image, mode, batch_size=2), create_small_model()
    optimizer, losses = Optimizer(model), []
    for step in range(6):
        losses.append(loss := CONFIG.compute_loss(model, batch, step, 100))
        parameters = list(optimizer.parameters.values())
        optimizer.step(torch.autograd.grad(loss, parameters, allow_unused=True), step, 100)
    assert losses[-1] < losses[0]


def test_denoising_runs_only_the_first_stages(image):
    model = create_small_model()
    errors = [CONFIG.compute_stage_errors(model, create_batch(image, mode)) for mode in MODES]
    assert list(map(len, errors)) == [3, 2]


def test_given_noise_level_is_that_of_the_noise_to_remove(image):
    batch = create_batch(image, "noise", batch_size=40)
    removed = (batch.observed / 255 - batch.ground_truth).flatten(1).std(dim=1)
    is_given = batch.noise >= 0
    assert 0 < is_given.sum() < 20
    np.testing.assert_allclose(batch.noise[is_given], removed[is_given], atol=1e-6)


@torch.no_grad()
def test_widening_keeps_the_architecture_and_the_result(image):
    batch, model = create_batch(image, "blur"), create_small_model()
    for parameter in model.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    widened = resize_model(model, None, (12, 16, 16), is_trained=True)
    assert (type(widened), widened.widths) == (BlindNetwork, (12, 16, 16))
    torch.testing.assert_close(
        *(CONFIG.compute_stage_errors(each, batch) for each in (widened, model))
    )
