"""Reading and writing models as safetensors files."""

import functools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.io.atomic import write_atomically
from dpe_cli.models.base import StagedModel, StateDict
from dpe_cli.models.blind import BlindNetwork
from dpe_cli.models.denoiser import DenoiserBank
from dpe_cli.models.scene import SceneModel
from dpe_cli.models.unrolled import UnrolledNetwork

FORMAT_VERSION = "1"
"""The version of weight and checkpoint files. A change needs a migration and a test of it."""

ARCHITECTURES: tuple[type[StagedModel], ...] = (
    DenoiserBank,
    SceneModel,
    BlindNetwork,
    UnrolledNetwork,
)

type TrainingMetadata = Mapping[str, float | Sequence[int] | None]


def write_tensors(path: Path, tensors: StateDict, metadata: Mapping[str, str]) -> None:
    """Write a safetensors file atomically, with the format version in its metadata."""
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = safetensors.torch.save(contiguous, {"dpe_format": FORMAT_VERSION, **metadata})
    write_atomically(path, content)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a weights or checkpoint file."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise DpeError(f"cannot read {path} ({error}); use a file made by `dpe train`") from error
    # Tools that edit tensors often drop the metadata. Such a file has format 1.
    if (version := metadata.get("dpe_format", "1")) != FORMAT_VERSION:
        raise DpeError(f"{path} has weight format {version}; upgrade dpe to read it")
    return tensors, metadata


def build_model(tensors: StateDict, source: Path) -> StagedModel:
    """Return the trainable model that `tensors` describe. `source` is named in errors."""
    with suppress(KeyError, RuntimeError), torch.random.fork_rng(devices=[]):
        for architecture in ARCHITECTURES:
            if (model := architecture.detect(tensors)) is not None:
                model.load_state_dict(tensors)
                return model
    raise DpeError(f"{source} has an unknown architecture; use weights made by `dpe train`")


def save_weights(path: Path, model: StagedModel, training_metadata: TrainingMetadata) -> None:
    """Write the inference weights of `model` in float16."""
    tensors = model.to_inference_model().state_dict()
    halves = {name: tensor.half() for name, tensor in tensors.items()}
    write_tensors(path, halves, {"training": json.dumps(training_metadata)})


def load_weights(path: Path, device: torch.device) -> StagedModel:
    """Return the model in `path`, frozen for inference. An unmodified file is read only once."""
    if not path.is_file():
        raise DpeError(
            f"{path} does not exist; set ",
            Parameter("weights"),
            " to a directory written by `dpe train`",
        )
    return _load_cached(path.resolve(), path.stat().st_mtime_ns, device)


@functools.lru_cache(maxsize=8)
def _load_cached(path: Path, _modification_time: int, device: torch.device) -> StagedModel:
    tensors, _ = read_tensors(path)
    return build_model(tensors, path).to(device).requires_grad_(False).eval()
