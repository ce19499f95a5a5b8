import pickle
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest
import torch

from dpe_cli.training.config import load_training_strategy
from dpe_cli.training.data import REUSE_INTERVAL, BatchDataset, iterate_batches


class IndexBatch(NamedTuple):
    ground_truth: torch.Tensor


class IndexDataset:
    def __getitem__(self, index):
        return IndexBatch(torch.tensor(index))


@pytest.mark.parametrize(
    "name",
    ["deblur", "blind", "inpaint", "sr", "dehaze", "underwater", "paper", "paper-transmission"],
)
def test_batch_depends_only_on_seed_and_index_and_survives_pickling(image_directory, name):
    strategy = load_training_strategy(name)
    sources = strategy.load_sources(image_directory)
    dataset, reseeded = (BatchDataset(strategy, sources, 48, 2, seed) for seed in (0, 1))
    batch = dataset[1]
    assert all(map(torch.equal, pickle.loads(pickle.dumps(dataset))[1], batch))
    assert not torch.equal(dataset[7].ground_truth, batch.ground_truth)
    assert not torch.equal(reseeded[1].ground_truth, batch.ground_truth)


def test_reused_batches_occur_equally_often_and_far_apart():
    batches = iterate_batches(IndexDataset(), 1500, 3, torch.device("cpu"))
    indices = [int(batch.ground_truth) for batch in islice(batches, 1500)]
    steps = [step for step, index in enumerate(indices) if index == 600]
    assert len(steps) == 3
    assert np.diff(steps).min() > REUSE_INTERVAL
    assert [indices.count(index) for index in range(500, 800)] == [3] * 300
