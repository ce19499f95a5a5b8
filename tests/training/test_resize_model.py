from pathlib import Path

import pytest
import torch

from dpe_cli.models.weights import load_weights
from dpe_cli.training.resize_model import resize_model

CPU = torch.device("cpu")


@pytest.mark.parametrize("task_name", ["deblur", "inpaint"])
def test_added_channels_do_not_change_the_output(load_training_case, task_name):
    config, batch, model = load_training_case(task_name, 1, patch_size=48)
    widths = tuple(width + 8 for width in model.widths)
    resized = resize_model(model, None, widths, is_trained=True)
    assert resized.widths == widths
    actual, expected = (config.compute_stage_errors(each, batch) for each in (resized, model))
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0)


def test_command_resizes_the_initial_model(run_dpe, image_directory, small_weights):
    command = "train", "deblur", image_directory, "-o", "run", "--init", small_weights.parent
    options = "--patch", 32, "--batch", 1, "--steps", 1, "--stages", 3, "--widths", 8, 24, 16
    assert run_dpe(*command, *options)[0] == 0
    model = load_weights(Path("run/deblur.safetensors"), CPU)
    assert (len(model.nets), model.widths) == (3, (8, 24, 16))


def test_scene_model_cannot_be_resized(run_dpe, image_directory):
    exit_code, _, (message,) = run_dpe(
        "train", "dehaze", image_directory, "-o", "run", "--stages", 2
    )
    assert exit_code == 1
    assert "omit --stages and --widths" in message


def test_untrained_stages_are_initialized_independently(run_dpe, image_directory):
    command = "train", "inpaint", image_directory, "-o", "run", "--patch", 32, "--batch", 1
    assert run_dpe(*command, "--steps", 1, "--stages", 6, "--widths", 8, 8, 8)[0] == 0
    model = load_weights(Path("run/inpaint.safetensors"), CPU)
    heads = torch.stack([network.head.weight.flatten() for network in model.nets])
    assert len(heads) == 6
    assert torch.pdist(heads).min() > 1
    assert model.has_kriging
