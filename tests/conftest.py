"""Fixtures that several test directories share."""

__lazy_modules__ = [
    "dpe_cli.cli.main",
    "dpe_cli.tasks.deblur.local_blur",
    "dpe_cli.training.kernels",
]

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli.cli.main import run
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.weights import read_tensors, write_tensors
from dpe_cli.pipeline import tiling
from dpe_cli.tasks.deblur.local_blur import LocalPass
from dpe_cli.training.kernels import create_shake_kernel, smooth_kernel

pytest.register_assert_rewrite("tests.helpers")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def image():
    """A sharp 150×170 RGB image in 0..1 that is not in the training data."""
    return data.astronaut()[40:190, 140:310] / 255


@pytest.fixture(scope="session")
def psf():
    """The point spread function of a camera shake with an extent of 11 pixels."""
    return smooth_kernel(create_shake_kernel(np.random.default_rng(3), 11), 0.5)


@pytest.fixture
def run_dpe(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory, and return its exit code, stdout and stderr lines."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        exit_code = run([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return exit_code, captured.out, captured.err.splitlines()

    return run_command


@pytest.fixture
def create_corrupt_weights(tmp_path):
    """Write a copy of the shipped weights of `task`, and return its directory.

    `transform` is applied to each convolution weight whose name starts with `prefix`.
    """

    def write_weights(transform, prefix="nets.", task="deblur"):
        descriptor = ModelDescriptor(task)
        tensors, _ = read_tensors(descriptor.get_path())
        for name, tensor in tensors.items():
            if tensor.ndim == 4 and name.startswith(prefix):
                tensors[name] = transform(tensor)
        directory = tmp_path / "corrupt"
        write_tensors(descriptor.get_path(directory), tensors, {})
        return directory

    return write_weights


@pytest.fixture
def force_local_pass(monkeypatch):
    """Make blind deblurring run its local pass at a reduction, or not at all for None."""

    def replace_policy(reduction):
        policy = Mock(return_value=reduction and LocalPass(reduction))
        monkeypatch.setattr("dpe_cli.tasks.deblur.passes.select_local_pass", policy)
        return policy

    return replace_policy


@pytest.fixture
def enable_tiling(monkeypatch):
    """Make the API and the command line solve every image in tiles of `side`² pixels."""

    def set_default_limits(side):
        monkeypatch.setattr(tiling, "DEFAULT_LIMITS", tiling.TilingLimits(0, side**2))

    return set_default_limits
