"""The batches of a run: synthesis in worker processes, transfer to the device, and reuse."""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import override

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from dpe_cli.training.config import Sample, TrainingStrategy
from dpe_cli.training.patches import BatchSpec

REUSE_INTERVAL = 100
"""The number of new batches between two uses of the same batch."""

MAX_WORKER_COUNT = 14


class BatchDataset[SourceT, SpecT: BatchSpec, SampleT: Sample](Dataset[SampleT]):
    """An unbounded sequence of batches. Each depends only on `seed` and its index."""

    def __init__(
        self,
        strategy: TrainingStrategy[SourceT, SpecT, SampleT],
        sources: Sequence[SourceT],
        patch_size: int,
        batch_size: int,
        seed: int,
    ) -> None:
        self._strategy, self._sources = strategy, sources
        self._patch_size, self._batch_size, self._seed = patch_size, batch_size, seed

    @override
    def __getitem__(self, index: int) -> SampleT:
        rng = np.random.default_rng([self._seed, index])
        spec = self._strategy.plan_batch(rng, index, self._patch_size, self._batch_size)
        batch: SampleT = default_collate(self._strategy.create_samples(rng, self._sources, spec))
        return batch


def iterate_batches[SampleT: Sample](
    dataset: Dataset[SampleT], start_step: int, reuse: int, device: torch.device
) -> Iterator[SampleT]:
    """Yield the batch of each step from `start_step`, on `device`.

    Only every `reuse`-th step takes a new batch. The others repeat earlier ones, which stay on
    `device`. The sequence does not depend on `start_step`, so a resumed run continues it.
    """
    first_index = _get_batch_index(start_step // reuse, reuse - 1)
    new_batches = enumerate(_create_loader(dataset, first_index, device), first_index)
    cache: dict[int, SampleT] = {}
    for step in itertools.count(start_step):
        newest_index, repetition = divmod(step, reuse)
        index = _get_batch_index(newest_index, repetition)
        while index not in cache:
            new_index, batch = next(new_batches)
            cache[new_index] = move_to_device(batch, device)
        yield cache[index]
        cache.pop(_get_batch_index(newest_index, reuse - 1) - 1, None)


def move_to_device[SampleT: Sample](batch: SampleT, device: torch.device) -> SampleT:
    """Return `batch` with every field on `device`."""
    return type(batch)(*(tensor.to(device, non_blocking=True) for tensor in batch))


def _get_batch_index(newest_index: int, repetition: int) -> int:
    """Return the batch for a repetition. Early in a run, the interval has to be shorter."""
    return max(newest_index - repetition * REUSE_INTERVAL, newest_index // (repetition + 1))


def _create_loader[SampleT](
    dataset: Dataset[SampleT], first_index: int, device: torch.device
) -> DataLoader[SampleT]:
    # OpenCV's thread pool is not usable in a forked process.
    cv2.setNumThreads(0)
    is_cuda = device.type == "cuda"
    worker_count = min(max((os.cpu_count() or 1) - 2, 1), MAX_WORKER_COUNT) if is_cuda else 1
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=itertools.count(first_index),
        num_workers=worker_count,
        pin_memory=is_cuda,
        # Forked workers share the images' memory, whereas each spawned worker holds a copy.
        multiprocessing_context="fork" if sys.platform == "linux" else "spawn",
    )
