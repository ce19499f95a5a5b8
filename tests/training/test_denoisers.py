from pathlib import Path

import pytest
import torch

from dpe_cli import DpeError
from dpe_cli.models.denoiser import NOISE_LEVELS, DenoiserBank
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.weights import load_weights, read_tensors, save_weights
from dpe_cli.training.denoisers import INITIALIZATION_LEVELS, PHASE_LEVELS, ImageDenoiserTraining


@pytest.mark.parametrize("step_count", [10, 11, 37, 10_000])
def test_phases_partition_the_steps(step_count):
    phases = ImageDenoiserTraining().split_phases(step_count)
    assert [step for phase in phases for step in phase] == list(range(step_count))
    assert len(phases) == len(NOISE_LEVELS)
    assert all(phases)


def test_fewer_steps_than_levels_are_rejected():
    with pytest.raises(DpeError, match=r"steps must be at least 10.*got 9"):
        ImageDenoiserTraining().split_phases(9)


def test_every_level_is_trained_after_its_initialization_level():
    assert sorted(PHASE_LEVELS) == list(NOISE_LEVELS)
    for index, level in enumerate(PHASE_LEVELS[1:], 1):
        assert INITIALIZATION_LEVELS[level] in PHASE_LEVELS[:index]


@pytest.mark.parametrize(
    ("name", "command"), [("paper", "deblur -k disk:1"), ("paper-transmission", "dehaze")]
)
def test_levels_start_from_a_neighbor_and_the_weights_run(run_dpe, image_directory, name, command):
    descriptor = ModelDescriptor(name)
    save_weights(descriptor.get_path(Path("small")), DenoiserBank(8), {})
    options = "--init", "small", "--steps", 20, "--batch", 2, "--patch", 32
    assert run_dpe("train", name, image_directory, "-o", "run", *options)[0] == 0

    path = descriptor.get_path(Path("run"))
    bank = load_weights(path, torch.device("cpu"))
    for levels in INITIALIZATION_LEVELS.items():
        denoiser, neighbor = map(bank.get_denoiser, levels)
        hidden_weights = (each.body[2].weight.flatten() for each in (denoiser, neighbor))
        assert torch.cosine_similarity(*hidden_weights, dim=0) > 0.99
        assert not torch.equal(denoiser.tail.weight, neighbor.tail.weight)
    assert not any("norms" in tensor_name for tensor_name in read_tensors(path)[0])
    options = "--method", "paper", "--weights", "run"
    assert run_dpe(*command.split(), image_directory / "a.png", *options)[0] == 0
