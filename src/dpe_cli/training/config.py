"""The interfaces that define a training run: its data, its model and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, override

import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array
from dpe_cli.models.base import StagedModel, Widths
from dpe_cli.models.unrolled import UnrolledNetwork, get_fast_stage_count
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.plugin.registry import TRAINING_GROUP, find_entry_points, wrap_plugin_errors
from dpe_cli.plugin.unrolling import StageOutput, run_stages
from dpe_cli.training.losses import compute_log_mse, compute_masked_mean
from dpe_cli.training.patches import BatchSpec, load_images, sample_patches

EARLY_STAGE_WEIGHT = 0.03
"""The weight in the loss of each stage before the last, whose weight is 1."""

FAST_STAGE_WEIGHT = 0.1
"""The additional weight of the last stage that runs with `fast=True`."""

FINAL_MSE_FRACTION = 0.15
"""The last fraction of a run, in which the image loss is log MSE, the quantity of PSNR."""

type ImageLoss = Callable[[Tensor, Tensor], Tensor]
"""A function of `dpe_cli.training.losses`."""

type AnyTrainingStrategy = TrainingStrategy[Any, Any, Any]
"""A strategy that is known only by name."""


class Sample(Protocol):
    """A `NamedTuple` of tensors. A batch has the same type, with a leading axis on each field."""

    @property
    def ground_truth(self) -> Tensor:
        """The expected C×H×W result."""

    @property
    def loss_mask(self) -> Tensor:
        """1×H×W: 1 on the pixels that the loss includes, and otherwise 0."""

    def __iter__(self) -> Iterator[Tensor]: ...


class TrainingStrategy[SourceT, SpecT: BatchSpec, SampleT: Sample](ABC):
    """The data, the model and the loss of a run.

    The constructor takes no arguments. An instance must be picklable and must not change, because
    `plan_batch` and `create_samples` run on the CPU in worker processes. They must take all their
    randomness from `rng`, so that a resumed run gets the same batches.

    Attributes:
        default_batch_size: The default of `TrainingOptions.batch_size`.
        default_patch_size: The default of `TrainingOptions.patch_size`.
    """

    default_batch_size: ClassVar[int] = 12
    default_patch_size: ClassVar[int] = 96

    @abstractmethod
    def load_sources(self, directory: Path) -> list[SourceT]:
        """Read the training data as at least two items, such as images, in a fixed order."""

    @abstractmethod
    def plan_batch(self, rng: Generator, step: int, patch_size: int, batch_size: int) -> SpecT:
        """Return the parameters of the batch of `step`, given the sizes in the run's options."""

    @abstractmethod
    def create_samples(
        self, rng: Generator, sources: Sequence[SourceT], spec: SpecT
    ) -> list[SampleT]:
        """Return the samples of one batch. Each field must have the same shape in all of them."""

    @abstractmethod
    def initialize_model(self, pretrained: StagedModel | None, is_same_task: bool) -> StagedModel:
        """Return the model at step 0, starting from any `pretrained` one."""

    def split_phases(self, step_count: int) -> list[range]:
        """Partition the steps. Each phase restarts the learning rate and the weight average."""
        return [range(step_count)]

    def start_phase(self, model: StagedModel, phase_index: int) -> None:  # noqa: B027
        """Modify `model` in place before the first step of a phase. The default does nothing."""

    @abstractmethod
    def compute_loss(
        self, model: StagedModel, batch: SampleT, step: int, step_count: int
    ) -> Tensor:
        """Return the 0-d loss of `batch` at `step` of a run of `step_count` steps."""

    def get_graph_key(self, batch: SampleT, step: int, step_count: int) -> Hashable | None:
        """Return a key for the CUDA graph of `compute_loss`, or None to run without a graph.

        Steps with equal keys and equal batch shapes must launch the same kernels. The key must be
        None if `compute_loss` copies data between the host and the device.
        """
        return None

    @abstractmethod
    def compute_psnr(self, model: StagedModel, batches: Sequence[SampleT]) -> float:
        """Return the mean PSNR of `model` on the validation `batches`, in decibels."""


class TrainingConfig[SourceT, SpecT: BatchSpec, SampleT: Sample](
    TrainingStrategy[SourceT, SpecT, SampleT]
):
    """End-to-end training of a task's `ensemble` model, through the solver's own steps.

    Attributes:
        default_widths: The channel counts of a model that is trained from scratch.
    """

    default_widths: ClassVar[Widths] = (48, 64, 96)

    @abstractmethod
    def build_problem(self, batch: SampleT) -> TaskProblem:
        """Build one problem from all samples of `batch`, which is on the training device."""

    def create_model(self, widths: Widths) -> StagedModel:
        """Return the untrained model."""
        return UnrolledNetwork(widths=widths)

    def render_image(self, problem: TaskProblem, output: StageOutput) -> Tensor:
        """Return the image that the loss compares with `Sample.ground_truth`."""
        return problem.extract_image(output.x)

    def compute_image_loss(self, squared_errors: Tensor, loss_mask: Tensor) -> Tensor:
        """Return each sample's loss for one stage, before the last `FINAL_MSE_FRACTION`."""
        return compute_log_mse(squared_errors, loss_mask)

    def supports_cuda_graph(self, batch: SampleT) -> bool:
        """Return whether the problem and the stages of `batch` exchange no data with the host."""
        return False

    @override
    def initialize_model(self, pretrained: StagedModel | None, is_same_task: bool) -> StagedModel:
        if pretrained is None:
            return self.create_model(self.default_widths)
        if is_same_task:
            return pretrained
        model = self.create_model(pretrained.widths)
        model.load_backbone(pretrained)
        return model

    @override
    def compute_loss(
        self, model: StagedModel, batch: SampleT, step: int, step_count: int
    ) -> Tensor:
        image_loss = compute_log_mse if _is_final(step, step_count) else self.compute_image_loss
        losses = self.compute_stage_errors(model, batch, image_loss).mean(dim=1)
        fast_loss = losses[get_fast_stage_count(len(losses)) - 1]
        return losses[-1] + EARLY_STAGE_WEIGHT * losses[:-1].sum() + FAST_STAGE_WEIGHT * fast_loss

    @override
    def get_graph_key(self, batch: SampleT, step: int, step_count: int) -> Hashable | None:
        return _is_final(step, step_count) if self.supports_cuda_graph(batch) else None

    @override
    def compute_psnr(self, model: StagedModel, batches: Sequence[SampleT]) -> float:
        errors = torch.cat([self.compute_stage_errors(model, batch)[-1] for batch in batches])
        return float(-10 * (errors + 1e-6).log10().mean())

    def compute_stage_errors(
        self, model: StagedModel, batch: SampleT, image_loss: ImageLoss = compute_masked_mean
    ) -> Tensor:
        """Return `image_loss`, by default the MSE, of each stage (rows) and sample (columns)."""
        problem = self.build_problem(batch)
        images = (self.render_image(problem, output) for output in run_stages(problem, model))
        return torch.stack(
            [image_loss((image - batch.ground_truth).square(), batch.loss_mask) for image in images]
        )


class PatchTrainingConfig[SpecT: BatchSpec, SampleT: Sample](TrainingConfig[Array, SpecT, SampleT]):
    """A `TrainingConfig` whose samples are degraded patches of the images in a directory.

    A subclass implements `plan_batch`, `degrade_patch` and `build_problem`.
    """

    @abstractmethod
    def degrade_patch(self, rng: Generator, patch: Tensor, spec: SpecT) -> SampleT:
        """Return the sample for a sharp C×S×S `patch` in 0..1. This runs in a worker process."""

    @override
    def load_sources(self, directory: Path) -> list[Array]:
        return load_images(directory)

    @override
    def create_samples(
        self, rng: Generator, sources: Sequence[Array], spec: SpecT
    ) -> list[SampleT]:
        patches = sample_patches(rng, sources, spec)
        return [self.degrade_patch(rng, patch, spec) for patch in patches]


def load_training_strategy(name: str) -> AnyTrainingStrategy:
    """Import and instantiate the class that the entry point group `dpe.training` has for `name`.

    Raises:
        DpeError: There is no such entry point, its package fails to import, or it is not a complete
            `TrainingStrategy` class.
    """
    entries = find_entry_points(TRAINING_GROUP)
    if name not in entries:
        raise DpeError(f"{name!r} cannot be trained; use one of {', '.join(sorted(entries))}")
    with wrap_plugin_errors(name):
        strategy_type = entries[name].load()
        if not (isinstance(strategy_type, type) and issubclass(strategy_type, TrainingStrategy)):
            raise TypeError(
                f"its {TRAINING_GROUP} entry point is not a subclass of "
                "dpe_cli.training.TrainingStrategy"
            )
        return strategy_type()


def _is_final(step: int, step_count: int) -> bool:
    return step >= (1 - FINAL_MSE_FRACTION) * step_count
