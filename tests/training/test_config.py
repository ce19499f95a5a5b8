import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from dpe_cli import DpeError, training
from dpe_cli.models.weights import load_weights
from dpe_cli.pipeline.methods import Method
from dpe_cli.plugin.registry import find_entry_points
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.stage import FullImageSolver
from dpe_cli.training.config import load_training_strategy
from dpe_cli.training.losses import compute_log_mse

PLUGIN_SOURCE = """
    from typing import NamedTuple

    import torch

    from dpe_cli.tasks.inpaint.problem import InpaintProblem
    from dpe_cli.training import BatchSpec, PatchTrainingConfig


    class InterlacedSample(NamedTuple):
        ground_truth: torch.Tensor
        loss_mask: torch.Tensor


    class DeinterlaceTraining(PatchTrainingConfig[BatchSpec, InterlacedSample]):
        default_batch_size, default_patch_size, default_widths = 2, 32, (8, 8, 8)

        def plan_batch(self, rng, step, patch_size, batch_size):
            return BatchSpec(patch_size, batch_size)

        def degrade_patch(self, rng, patch, spec):
            missing = torch.zeros_like(patch[:1])
            missing[:, ::2] = 1
            return InterlacedSample(patch, missing)

        def build_problem(self, batch):
            return InpaintProblem(batch.ground_truth, batch.loss_mask == 0)
"""


@pytest.fixture
def register_strategy(tmp_path, monkeypatch):
    """Return a function that sets the `dpe.training` entry point `deinterlace` to `value`."""

    def register(value):
        metadata_directory = tmp_path / "site" / "deinterlace-1.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text("Name: deinterlace\nVersion: 1\n")
        entry_points = f"[dpe.training]\ndeinterlace = {value}\n"
        (metadata_directory / "entry_points.txt").write_text(entry_points)
        (tmp_path / "site" / "deinterlace.py").write_text(textwrap.dedent(PLUGIN_SOURCE))
        monkeypatch.syspath_prepend(tmp_path / "site")
        find_entry_points.cache_clear()

    yield register
    find_entry_points.cache_clear()
    sys.modules.pop("deinterlace", None)


@pytest.mark.parametrize("step", [0, 1, 2, 10])
@pytest.mark.parametrize("task_name", ["deblur", "inpaint", "sr"])
@torch.no_grad()
def test_last_stage_error_matches_the_solver(load_training_case, task_name, step):
    config, batch, model = load_training_case(task_name, step)
    problem = config.build_problem(batch)
    schedule = Method("ensemble", model).configure_solver(problem).schedule
    proposer = problem.create_proposer(model, allow_self_ensemble=False)
    run_iteration(solver := FullImageSolver(problem, schedule, proposer), lambda _: None)
    errors = (problem.extract_image(solver.iterate.x) - batch.ground_truth).square()
    expected = float(errors[batch.loss_mask.expand_as(errors) > 0].mean())
    assert float(config.compute_stage_errors(model, batch)[-1]) == pytest.approx(expected, rel=0.03)


@torch.no_grad()
def test_final_steps_use_log_mse_and_another_graph(load_training_case):
    config, batch, model = load_training_case("inpaint", 1, patch_size=32)
    first, second, third, last = config.compute_stage_errors(model, batch, compute_log_mse)[:, 0]
    expected = pytest.approx(float(last + 0.03 * (first + second + third) + 0.1 * second))
    assert float(config.compute_loss(model, batch, 84, 100)) != expected
    assert float(config.compute_loss(model, batch, 85, 100)) == expected
    keys = [config.get_graph_key(batch, step, 100) for step in (0, 84, 85, 99)]
    assert keys[0] == keys[1] != keys[2] == keys[3]


def test_plugin_can_be_trained(run_dpe, register_strategy, image_directory):
    register_strategy("deinterlace:DeinterlaceTraining")
    assert run_dpe("train", "deinterlace", image_directory, "-o", "run", "--steps", 2)[0] == 0
    model = load_weights(Path("run/deinterlace.safetensors"), torch.device("cpu"))
    assert model.widths == (8, 8, 8)
    assert model.nets[-1].tail.weight.any()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("deinterlace:InterlacedSample", "not a subclass"),
        ("deinterlace:PatchTrainingConfig", "abstract"),
        ("missing_module:Training", "ModuleNotFoundError"),
    ],
)
def test_invalid_entry_point_is_reported(register_strategy, value, cause):
    register_strategy(value)
    with pytest.raises(DpeError, match=f"deinterlace cannot be loaded.*{cause}"):
        load_training_strategy("deinterlace")


def test_unknown_name_is_reported_with_the_alternatives():
    with pytest.raises(DpeError, match=r"'sharpen' cannot be trained.*deblur.*paper"):
        load_training_strategy("sharpen")


def test_all_exports_resolve():
    assert all(getattr(training, name).__name__ == name for name in training.__all__)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="requires lazy imports")
def test_importing_the_package_does_not_load_torch():
    code = "import sys, dpe_cli.training; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
