"""Fixtures of the training tests."""

import PIL.Image
import pytest

from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.models.weights import build_model, read_tensors, save_weights
from dpe_cli.training.config import load_training_strategy
from dpe_cli.training.data import BatchDataset
from tests.helpers import to_uint8


@pytest.fixture
def image_directory(tmp_path, image):
    """A directory with two RGB images, a gray one, and a hidden file that is not an image."""
    directory = tmp_path / "images"
    directory.mkdir()
    pixels = to_uint8(image)
    for name, content in {"a.png": pixels, "b.JPG": pixels[::-1], "c.tif": pixels[..., 0]}.items():
        PIL.Image.fromarray(content).save(directory / name)
    (directory / "._a.png").write_bytes(b"AppleDouble metadata")
    return directory


@pytest.fixture
def small_weights(tmp_path):
    """The path of untrained `deblur` weights with two narrow stages."""
    path = ModelDescriptor("deblur").get_path(tmp_path / "small")
    save_weights(path, UnrolledNetwork(stage_count=2, widths=(16, 16, 16)), {})
    return path


@pytest.fixture
def load_training_case(image):
    """Return a task's configuration, its batch at `step` with one sample, and its shipped model."""

    def load(task_name, step, patch_size=96):
        config = load_training_strategy(task_name)
        batch = BatchDataset(config, [to_uint8(image)], patch_size, 1, seed=1)[step]
        path = ModelDescriptor(task_name).get_path()
        model = build_model(read_tensors(path)[0], path)
        return config, batch._make(tensor[:1] for tensor in batch), model

    return load
