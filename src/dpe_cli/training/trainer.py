"""The resumable training loop."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.models.base import StagedModel, Widths
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.weights import TrainingMetadata, build_model, read_tensors, save_weights
from dpe_cli.training.checkpoint import TrainingState
from dpe_cli.training.config import AnyTrainingStrategy, Sample, TrainingStrategy
from dpe_cli.training.cuda_graph import GraphedBackward
from dpe_cli.training.data import BatchDataset, iterate_batches, move_to_device
from dpe_cli.training.patches import BatchSpec
from dpe_cli.training.resize_model import resize_model

VALIDATION_INTERVAL = 40
"""One source image in this many, starting with the first, is held out for validation."""

VALIDATION_BATCH_COUNT = 15
MAX_VALIDATION_BATCH_SIZE = 8


@dataclass(frozen=True)
class TrainingOptions:
    """The options of a run.

    Attributes:
        steps: The step at which the run ends, and at which the learning rate reaches 0.
        batch_size: The number of samples in a batch, or None for the strategy's default.
        patch_size: The side of a patch in pixels, or None for the strategy's default.
        seed: The seed of the initial weights and of the batches.
        save_every: The number of steps between checkpoints.
        reuse: The number of steps that use each batch.
        stage_count: Replaces the initial model's number of stages.
        widths: Replaces the initial model's channel counts.
    """

    steps: int
    batch_size: int | None
    patch_size: int | None
    seed: int
    save_every: int
    reuse: int = 1
    stage_count: int | None = None
    widths: Widths | None = None


@dataclass(frozen=True)
class TrainingProgress:
    """The state of a run after one step.

    Attributes:
        step: The number of completed steps.
        seconds: The elapsed training time, summed over resumptions.
        psnr: The validation PSNR in decibels if this step was saved, and otherwise None.
    """

    step: int
    seconds: float
    psnr: float | None


def train[SourceT, SpecT: BatchSpec, SampleT: Sample](
    name: str,
    strategy: TrainingStrategy[SourceT, SpecT, SampleT],
    data_directory: Path,
    output_directory: Path,
    options: TrainingOptions,
    device: torch.device,
    initial_weights: Path | None = None,
) -> Iterator[TrainingProgress]:
    """Train until `options.steps`, and yield after each step.

    Args:
        name: The stem of the output files, `name`.safetensors and `name`.checkpoint.safetensors.
        strategy: The data, the model and the loss.
        data_directory: The input of `strategy.load_sources`.
        output_directory: The directory of both files. If it has the checkpoint, the run resumes,
            and `initial_weights`, `options.stage_count` and `options.widths` are ignored.
        options: The options of the run.
        device: The training device.
        initial_weights: A weights file to start from. If its stem is not `name`, it belongs to
            another task, and only its backbone is used.
    """
    phases = strategy.split_phases(options.steps)
    weights_path = ModelDescriptor(name).get_path(output_directory)
    checkpoint_path = weights_path.with_suffix(".checkpoint.safetensors")
    if checkpoint_path.exists():
        state = TrainingState.load_checkpoint(checkpoint_path, device)
    elif weights_path.exists():
        raise DpeError(
            f"{weights_path} exists without a checkpoint; set ",
            Parameter("output"),
            " to another directory, and add ",
            Parameter("init", str(output_directory)),
            " to start from these weights",
        )
    else:
        state = TrainingState(_initialize_model(name, strategy, options, initial_weights), device)

    batch_size = options.batch_size or strategy.default_batch_size
    patch_size = options.patch_size or strategy.default_patch_size
    options = replace(options, batch_size=batch_size, patch_size=patch_size)
    sources = strategy.load_sources(data_directory)
    validation_dataset = BatchDataset(
        strategy,
        sources[::VALIDATION_INTERVAL],
        patch_size,
        min(batch_size, MAX_VALIDATION_BATCH_SIZE),
        seed=0,
    )
    validation_batches = [
        move_to_device(validation_dataset[index], device) for index in range(VALIDATION_BATCH_COUNT)
    ]
    del sources[::VALIDATION_INTERVAL]
    dataset = BatchDataset(strategy, sources, patch_size, batch_size, options.seed)

    start_time = time.monotonic() - state.seconds
    backward = GraphedBackward(list(state.optimizer.parameters.values()))
    batches = iterate_batches(dataset, state.step, options.reuse, device)
    for phase_index, phase in enumerate(phases):
        if state.step == phase.start:
            strategy.start_phase(state.model, phase_index)
        while (step := state.step) in phase:
            batch = next(batches)
            gradients = backward.compute_gradients(
                partial(strategy.compute_loss, state.model, step=step, step_count=options.steps),
                batch,
                strategy.get_graph_key(batch, step, options.steps),
            )
            state.optimizer.step(gradients, step - phase.start, len(phase))
            state.finish_step(phase.start)
            state.seconds = time.monotonic() - start_time
            psnr = None
            if state.step % options.save_every == 0 or state.step == options.steps:
                with torch.no_grad():
                    psnr = strategy.compute_psnr(state.averaged_model, validation_batches)
                metadata = _build_metadata(options, state.step, psnr)
                save_weights(weights_path, state.averaged_model, metadata)
                state.save_checkpoint(checkpoint_path)
            yield TrainingProgress(state.step, state.seconds, psnr)


def _initialize_model(
    name: str, strategy: AnyTrainingStrategy, options: TrainingOptions, weights_path: Path | None
) -> StagedModel:
    pretrained = build_model(read_tensors(weights_path)[0], weights_path) if weights_path else None
    torch.manual_seed(options.seed)
    is_same_task = weights_path is not None and weights_path.stem == name
    model = strategy.initialize_model(pretrained, is_same_task)
    return resize_model(model, options.stage_count, options.widths, pretrained is not None)


def _build_metadata(options: TrainingOptions, step: int, psnr: float) -> TrainingMetadata:
    """Return the `training` metadata of a weights file, with the keys of format 1."""
    return {
        "steps": options.steps,
        "batch": options.batch_size,
        "patch": options.patch_size,
        "seed": options.seed,
        "save_every": options.save_every,
        "reuse": options.reuse,
        "stages": options.stage_count,
        "widths": options.widths,
        "step": step,
        "validation_psnr": round(psnr, 3),
    }
