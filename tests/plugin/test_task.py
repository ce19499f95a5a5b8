"""A task with its own data term, bounds and proposer runs through the interface unchanged."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dpe_cli import plugin
from support.files import write_image

GROUND_TRUTH = np.tile(np.arange(60, 100, dtype=np.uint8), (30, 1))


@dataclass(frozen=True)
class FillOptions(plugin.Options):
    hole_level: int = plugin.declare_option(
        0, plugin.OptionSpec(int, "The value of a hole.", bounds=(0, 255))
    )


@dataclass(frozen=True, kw_only=True)
class FillAnalysis(plugin.Analysis):
    hole_level: int


class MaskedFidelity:
    lipschitz = 1.0

    def __init__(self, y, known):
        self.y, self.known = y, known.float()

    def compute_value_and_gradient(self, x):
        residual = self.known * (x - self.y)
        return residual.double().square().sum() / 2, residual

    def apply_proximal_step(self, anchor, weight):
        return (self.known * self.y + weight * anchor) / (self.known + weight)


class BoxFilterProposer:
    stage_count = 6

    def compute_eta(self, index):
        return torch.tensor(0.1)

    def propose(self, index, warm_start, previous, is_last):
        z = torch.nn.functional.avg_pool2d(warm_start, 3, 1, 1, count_include_pad=False)
        return plugin.Proposal(z, auxiliary=(index, is_last))


class FillProblem(plugin.TaskProblem):
    def __init__(self, y, known):
        bounds = torch.where(known, y, 0), torch.where(known, y, 1)
        super().__init__(MaskedFidelity(y, known), y, bounds)

    def get_classic_config(self):
        prior = plugin.CauchyGradientPrior(0.01, 5)
        return plugin.SolverConfig(prior, 0, prior.weak_convexity, 1e-5, 200)

    def create_proposer(self, model, allow_self_ensemble):
        return BoxFilterProposer()


class FillTask(plugin.Task):
    name = "fill"
    help = "Fill pixels of one level."
    options_type = FillOptions
    auxiliary_outputs = (plugin.AuxiliaryOutput("holes", "Write the mask"),)

    def get_model_descriptor(self, variant):
        return plugin.IMAGE_DENOISERS if variant == "ensemble" else None

    def analyze_image(self, image, options):
        if not (image.pixels == options.hole_level).any():
            warning = plugin.Message("no pixel equals ", plugin.Parameter("hole_level"))
            return plugin.Unchanged(warnings=[warning])
        return FillAnalysis(pixels=image.pixels, hole_level=options.hole_level)

    def build_problem(self, analysis, y, tile):
        return FillProblem(y, (255 * y).round() != analysis.hole_level)

    def render_result(self, analysis, solution):
        last_index, is_last = solution.auxiliary or (-1, False)
        statistics = {"last_index": last_index, "is_last": float(is_last)}
        return plugin.TaskResult(super().render_result(analysis, solution).pixels, statistics)

    def render_auxiliary_output(self, name, analysis, solution):
        return (analysis.pixels == analysis.hole_level).astype(np.float32)


@pytest.fixture
def hole_mask(install_entry_points, run_dpe, rng):
    install_entry_points(fill=f"{__name__}:FillTask")
    mask = rng.random(GROUND_TRUTH.shape) < 0.3
    write_image(Path("in.png"), GROUND_TRUTH * ~mask)
    return mask


def test_entry_point_becomes_a_command(run_dpe, hole_mask):
    arguments = ["--hole-level", 0, "--method", "classic", "--save-holes", "holes.png", "--json"]
    exit_code, output, _ = run_dpe("fill", "in.png", *arguments)
    assert exit_code == 0
    assert json.loads(output)["all_met"]
    result = np.asarray(Image.open("in_fill.png"))
    np.testing.assert_array_equal(result[~hole_mask], GROUND_TRUTH[~hole_mask])
    assert np.abs(result.astype(int) - GROUND_TRUTH).max() <= 2
    np.testing.assert_array_equal(np.asarray(Image.open("holes.png")) > 0, hole_mask)
    assert "Fill pixels" in run_dpe("--help")[1]


@pytest.mark.parametrize(
    ("arguments", "expected_index"), [([], 5), (["--fast"], 3), (["--stages", 2], 1)]
)
def test_stage_limits_apply_to_a_plugins_own_proposer(
    run_dpe, hole_mask, arguments, expected_index
):
    summary = json.loads(run_dpe("fill", "in.png", "--json", *arguments)[1])
    assert (summary["last_index"], summary["is_last"]) == (expected_index, 1)


def test_declared_bounds_and_methods_are_usage_errors(run_dpe, hole_mask):
    for arguments in (["--hole-level", 256], ["--method", "paper"]):
        exit_code, _, (message,) = run_dpe("fill", "in.png", *arguments)
        assert exit_code == 2
        assert arguments[0] in message


def test_unchanged_analysis_copies_the_input_and_names_the_flag(run_dpe, hole_mask):
    summary = json.loads(run_dpe("fill", "in.png", "--hole-level", 200, "--json")[1])
    assert summary["warnings"] == ["no pixel equals --hole-level"]
    np.testing.assert_array_equal(Image.open("in_fill.png"), Image.open("in.png"))
