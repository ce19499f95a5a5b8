import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from dpe_cli import DpeError, deblur, denoise
from dpe_cli.models.weights import load_weights, read_tensors
from dpe_cli.tasks.deblur.training import DeblurTraining
from dpe_cli.training.trainer import TrainingOptions, train
from support.metrics import compute_psnr
from tests.helpers import requires_cuda, simulate_blur

CPU = torch.device("cpu")


@pytest.mark.parametrize("reuse", [1, 2])
def test_resumed_run_equals_uninterrupted_run(tmp_path, image_directory, small_weights, reuse):
    options = TrainingOptions(6, batch_size=2, patch_size=32, seed=0, save_every=3, reuse=reuse)

    def start_run(name):
        output = tmp_path / name
        return train(
            "deblur", DeblurTraining(), image_directory, output, options, CPU, small_weights
        )

    updates = list(start_run("uninterrupted"))
    assert [update.step for update in updates] == [1, 2, 3, 4, 5, 6]
    assert [update.step for update in updates if update.psnr is not None] == [3, 6]
    assert any(update.step == 4 for update in start_run("resumed"))
    assert [update.step for update in start_run("resumed")] == [4, 5, 6]
    assert not list(start_run("resumed"))
    expected, resumed = (
        read_tensors(tmp_path / name / "deblur.checkpoint.safetensors")[0]
        for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(resumed, expected)


def test_metadata_has_format_1_keys_and_resolved_defaults(tmp_path, image_directory):
    class SmallTraining(DeblurTraining):
        default_batch_size, default_patch_size = 1, 40

    options = TrainingOptions(1, None, None, seed=7, save_every=5, stage_count=1, widths=(8, 8, 16))
    (update,) = train("deblur", SmallTraining(), image_directory, tmp_path, options, CPU)
    _, metadata = read_tensors(tmp_path / "deblur.safetensors")
    assert json.loads(metadata["training"]) == {
        "steps": 1,
        "batch": 1,
        "patch": 40,
        "seed": 7,
        "save_every": 5,
        "reuse": 1,
        "stages": 1,
        "widths": [8, 8, 16],
        "step": 1,
        "validation_psnr": round(update.psnr, 3),
    }


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_training_improves_deblurring(run_dpe, image_directory, small_weights, image, psf, device):
    initial = small_weights.parent
    command = "train", "deblur", image_directory, "-o", "run", "--init", initial, "--device", device
    options = "--steps", 120, "--batch", 4, "--patch", 32, "--save-every", 60
    exit_code, _, messages = run_dpe(*command, *options)
    assert exit_code == 0
    assert "step 120/120" in messages[1]
    blurred, ground_truth = simulate_blur(image, psf, 0.03)
    before, after = (
        compute_psnr(deblur(blurred, psf, weights=weights), ground_truth)
        for weights in (initial, "run")
    )
    assert after > before + 0.2


def test_format_1_weights_open_and_checkpoint_resumes(run_dpe, image_directory, image, psf):
    """`format1/` holds two steps of a small network. It must never be regenerated."""
    shutil.copytree(Path(__file__).with_name("format1"), "run")
    blurred, ground_truth = simulate_blur(image, psf)
    restored = deblur(blurred, psf, weights="run")
    assert compute_psnr(restored, ground_truth) > compute_psnr(blurred, ground_truth) + 3

    checkpoint = Path("run/deblur.checkpoint.safetensors")
    original_names = set(read_tensors(checkpoint)[0])
    command = "train", "deblur", image_directory, "-o", "run", "--batch", 1, "--patch", 32
    exit_code, _, messages = run_dpe(*command, "--steps", 3, "--save-every", 1)
    assert exit_code == 0
    assert messages[0].startswith("step 3/3")
    assert set(read_tensors(checkpoint)[0]) == original_names


def test_denoise_trains_the_blind_model(run_dpe, image_directory, image):
    options = "--steps", 1, "--batch", 1, "--patch", 64, "--stages", 2, "--widths", 16, 16, 16
    exit_code, _, messages = run_dpe("train", "denoise", image_directory, "-o", "run", *options)
    assert (exit_code, messages[-1]) == (0, "run/blind.safetensors: training is complete")
    assert not np.array_equal(denoise(image, weights="run"), denoise(image))


def test_weights_without_checkpoint_are_not_overwritten(run_dpe, image_directory, small_weights):
    content, directory = small_weights.read_bytes(), small_weights.parent
    exit_code, _, (message,) = run_dpe("train", "deblur", image_directory, "-o", directory)
    assert (exit_code, small_weights.read_bytes()) == (1, content)
    assert f"--init {directory}" in message


def test_weights_file_is_rejected_as_checkpoint(image_directory, small_weights):
    shutil.copy(small_weights, small_weights.with_suffix(".checkpoint.safetensors"))
    options = TrainingOptions(1, 1, 32, seed=0, save_every=1)
    with pytest.raises(DpeError, match="is not a checkpoint"):
        next(train("deblur", DeblurTraining(), image_directory, small_weights.parent, options, CPU))


@pytest.mark.parametrize("task_name", ["inpaint", "sr"])
def test_init_task_copies_the_backbone(run_dpe, image_directory, small_weights, task_name):
    command = "train", task_name, image_directory, "-o", "run", "--batch", 1, "--patch", 32
    options = "--init", small_weights.parent, "--init-task", "deblur", "--steps", 11
    assert run_dpe(*command, *options)[0] == 0
    source, trained = (
        load_weights(path, CPU).nets[-1]
        for path in (small_weights, Path("run", f"{task_name}.safetensors"))
    )
    torch.testing.assert_close(trained.head.weight, source.head.weight, atol=0.005, rtol=0)
    assert trained.tail.weight.any()
