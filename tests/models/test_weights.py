"""The registry, the detection of architectures, and weight files."""

import os

import pytest
import safetensors.torch
import torch

from dpe_cli.errors import DpeError
from dpe_cli.models.blind import BlindNetwork
from dpe_cli.models.denoiser import DenoiserBank
from dpe_cli.models.registry import MODEL_REGISTRY, SHIPPED_WEIGHTS_DIRECTORY
from dpe_cli.models.scene import SceneModel
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.models.weights import (
    ARCHITECTURES,
    load_weights,
    read_tensors,
    save_weights,
    write_tensors,
)

CPU = torch.device("cpu")

ENSEMBLE_ARCHITECTURES = {
    **dict.fromkeys(["deblur", "inpaint", "sr"], UnrolledNetwork),
    **dict.fromkeys(["dehaze", "underwater"], SceneModel),
    "denoise": BlindNetwork,
}

SMALL_MODELS = {
    "unrolled": lambda: UnrolledNetwork(2, (8, 12, 16), max_scale=3),
    "kriging": lambda: UnrolledNetwork(1, (4, 4, 8), has_kriging=True),
    "blind": lambda: BlindNetwork(2, (4, 8, 12)),
    "scene": lambda: SceneModel(2, (4, 8, 12)),
    "denoisers": lambda: DenoiserBank(4, has_batch_norm=False),
    "training-denoisers": lambda: DenoiserBank(6),
}


def find_accepting_architectures(tensors):
    return [each for each in ARCHITECTURES if each.detect(tensors) is not None]


def test_registry_covers_both_learned_methods_of_every_task():
    variants = ("ensemble", "paper")
    expected = {(task, variant) for task in ENSEMBLE_ARCHITECTURES for variant in variants}
    assert MODEL_REGISTRY.keys() == expected


def test_every_shipped_file_is_registered_and_the_total_is_small():
    registered = {descriptor.get_path() for descriptor in MODEL_REGISTRY.values()}
    assert set(SHIPPED_WEIGHTS_DIRECTORY.glob("*.safetensors")) == registered
    assert sum(path.stat().st_size for path in SHIPPED_WEIGHTS_DIRECTORY.iterdir()) < 60e6


@pytest.mark.parametrize(("task", "variant"), MODEL_REGISTRY)
def test_shipped_file_is_float16_and_loads_frozen_with_its_own_architecture(task, variant):
    path = MODEL_REGISTRY[task, variant].get_path()
    expected = DenoiserBank if variant == "paper" else ENSEMBLE_ARCHITECTURES[task]
    tensors, _ = read_tensors(path)
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float16}
    assert find_accepting_architectures(tensors) == [expected]
    model = load_weights(path, CPU)
    assert (type(model), model.training) == (expected, False)
    assert all(each.isfinite().all() and not each.requires_grad for each in model.parameters())


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_only_its_own_architecture_detects_a_model_and_recovers_its_shapes(name):
    model = SMALL_MODELS[name]()
    tensors = model.state_dict()
    assert find_accepting_architectures(tensors) == [type(model)]
    detected = type(model).detect(tensors).state_dict()
    assert {key: each.shape for key, each in detected.items()} == {
        key: each.shape for key, each in tensors.items()
    }


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_weights_of_any_shape_round_trip(tmp_path, name):
    save_weights(path := tmp_path / "model", model := SMALL_MODELS[name](), {})
    expected = model.to_inference_model().state_dict()
    torch.testing.assert_close(load_weights(path, CPU).state_dict(), expected, atol=1e-3, rtol=1e-3)


def test_loading_is_cached_until_the_file_changes_and_keeps_the_random_state(tmp_path):
    save_weights(path := tmp_path / "model", SMALL_MODELS["unrolled"](), {})
    random_state = torch.get_rng_state()
    assert load_weights(path, CPU) is load_weights(path, CPU)
    assert torch.equal(torch.get_rng_state(), random_state)
    save_weights(path, SMALL_MODELS["scene"](), {})
    os.utime(path, (0, 0))
    assert isinstance(load_weights(path, CPU), SceneModel)


def test_file_without_metadata_has_format_1(tmp_path):
    tensors = {
        name: each.contiguous() for name, each in SMALL_MODELS["scene"]().state_dict().items()
    }
    safetensors.torch.save_file(tensors, path := tmp_path / "model")
    assert isinstance(load_weights(path, CPU), SceneModel)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"not tensors", "cannot read"),
        (safetensors.torch.save({"a": torch.ones(1)}), "unknown architecture"),
        (safetensors.torch.save({"a": torch.ones(1)}, {"dpe_format": "2"}), "upgrade dpe"),
    ],
    ids=["malformed", "other-architecture", "newer-format"],
)
def test_unusable_file_is_named_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "model").write_bytes(content)
    with pytest.raises(DpeError, match=cause) as caught:
        load_weights(path, CPU)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_file_with_a_missing_tensor_is_rejected(tmp_path, name):
    tensors = SMALL_MODELS[name]().state_dict()
    del tensors["nets.0.head.weight"]
    write_tensors(path := tmp_path / "model", tensors, {})
    with pytest.raises(DpeError, match="unknown architecture"):
        load_weights(path, CPU)
