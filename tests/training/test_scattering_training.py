import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import dpe_cli
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.scene import SceneModel
from dpe_cli.models.weights import load_weights, save_weights
from dpe_cli.pipeline.methods import Method
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.stage import FullImageSolver
from dpe_cli.tasks.scattering.training_data import load_scenes, sample_crops
from dpe_cli.training.config import load_training_strategy
from dpe_cli.training.data import BatchDataset
from dpe_cli.training.patches import BatchSpec
from support.degradations import apply_scattering
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, to_uint8

TASK_NAMES = ["dehaze", "underwater"]


def save_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path)


@pytest.fixture
def scene_directory(tmp_path, image):
    """A directory with an image without sidecar files, one with depth and sky, and a pair."""
    pixels = to_uint8(image)
    files = {
        "a.jpg": pixels,
        "outdoor/rgb/b.png": pixels,
        "outdoor/depth/b.png": pixels[::2, ::2, 1].astype(np.uint16) * 257,
        "outdoor/sky/b.png": np.uint8(255) * (pixels[..., 2] > 200),
        "pairs/truth/c.png": pixels,
        "pairs/input/c.tif": 255 - pixels,
    }
    for name, content in files.items():
        save_pixels(tmp_path / "scenes" / name, content)
    return tmp_path / "scenes"


def test_sidecar_files_stay_aligned_with_their_image(scene_directory, rng):
    _, outdoor, pair = scenes = load_scenes(scene_directory)
    assert [
        [name for name in ("depth", "sky", "observed") if getattr(scene, name) is not None]
        for scene in scenes
    ] == [[], ["depth", "sky"], ["observed"]]
    for crop in sample_crops(rng, [pair], BatchSpec(48, 20)):
        torch.testing.assert_close(crop.observed, 1 - crop.image, atol=0.005, rtol=0)
    for crop in sample_crops(rng, [outdoor], BatchSpec(48, 20)):
        assert np.corrcoef(crop.depth.flatten(), crop.image[1].flatten())[0, 1] > 0.95


def test_pair_with_different_shapes_is_reported(scene_directory, image):
    save_pixels(scene_directory / "pairs/input/c.tif", to_uint8(image[:90]))
    with pytest.raises(dpe_cli.DpeError, match=r"c\.tif and .*c\.png differ in shape"):
        load_scenes(scene_directory)


@pytest.mark.parametrize("name", ["pairs/input/d.png", "outdoor/depth/d.png"])
def test_orphaned_sidecar_file_is_reported(scene_directory, image, name):
    save_pixels(scene_directory / name, to_uint8(image))
    with pytest.raises(dpe_cli.DpeError, match=r"d\.png has no image"):
        load_scenes(scene_directory)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_samples_are_in_range_and_clear_ones_equal_the_ground_truth(scene_directory, task_name):
    config = load_training_strategy(task_name)
    batch = BatchDataset(config, load_scenes(scene_directory), 32, 200, seed=0)[0]
    for values in (batch.observed, batch.ground_truth, batch.transmission):
        assert 0 <= values.min() <= values.max() <= 1
    is_clear, errors = batch.has_haze == 0, (batch.observed - batch.ground_truth).abs()
    assert 10 < is_clear.sum() < 60
    assert errors[is_clear].mean() < 0.01
    assert errors[~is_clear].mean() > 0.08


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_last_stage_error_matches_the_solver(scene_directory, task_name):
    config = load_training_strategy(task_name)
    model = load_weights(ModelDescriptor(task_name).get_path(), torch.device("cpu"))
    batch = BatchDataset(config, load_scenes(scene_directory)[:1], 128, 1, seed=1)[0]
    problem = config.build_problem(batch)
    with torch.no_grad():
        solver = FullImageSolver(*Method("ensemble", model).configure_solver(problem))
        run_iteration(solver, lambda _: None)
        restored = problem.render_thumbnail(solver.iterate.x, solver.auxiliary)
        actual = float(config.compute_stage_errors(model, batch)[-1])
    assert actual == pytest.approx(float((restored - batch.ground_truth).square().mean()), rel=0.03)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_resumed_training_improves_validation_psnr(run_dpe, image, task_name):
    for name in ("a.png", "b.png"):
        save_pixels(Path("data", name), to_uint8(image))
    save_weights(ModelDescriptor(task_name).get_path(Path("small")), SceneModel(1, (8, 8, 8)), {})
    options = "-o", "run", "--init", "small", "--batch", 6, "--patch", 32
    psnrs = []
    for step_count in (1, 150):
        exit_code, _, messages = run_dpe(
            "train", task_name, "data", *options, "--steps", step_count
        )
        assert exit_code == 0
        psnrs.append(float(re.search(r"validation (\S+) dB", messages[0])[1]))
    assert psnrs[1] > psnrs[0] + 0.5
    pixels = apply_scattering(image, task_name).pixels
    assert_converges(run_with_records(getattr(dpe_cli, task_name), pixels, weights="run")[1])


def test_init_task_with_another_architecture_is_rejected(run_dpe, scene_directory):
    command = "train", "dehaze", scene_directory, "-o", "run", "--init-task", "sr"
    exit_code, _, (message,) = run_dpe(*command)
    assert exit_code == 1
    assert "another task" in message


def test_format_1_weights_open(image):
    """`format1/underwater.safetensors` is a short run of a small network. Never regenerate it."""
    pixels, ground_truth = apply_scattering(image, "underwater")
    weights = Path(__file__).with_name("format1")
    restored, records = run_with_records(dpe_cli.underwater, pixels, weights=weights)
    assert records
    assert not any(record.refused for record in records)
    assert compute_psnr(restored, ground_truth) > compute_psnr(pixels, ground_truth) + 3
