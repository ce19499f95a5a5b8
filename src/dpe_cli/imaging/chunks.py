"""Row-chunked iteration and reductions over large tensors.

Chunks keep temporaries small and in cache. A float32 sum of millions of terms loses the digits in
which consecutive energies differ, so rows are summed in float32 and the row sums in float64.
Reductions return 0-d tensors, and so do not synchronize with the device.
"""

import functools
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

CHUNK_ELEMENT_COUNT = {"cpu": 2**20, "cuda": 2**25}
"""The approximate size of a chunk, by device type."""


def iterate_row_chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield views of the same rows of each …×H×W tensor. The first tensor sets the chunk size."""
    *leading_shape, height, width = tensors[0].shape
    row_size = max(math.prod(leading_shape) * width, 1)
    row_count = CHUNK_ELEMENT_COUNT[tensors[0].device.type] // row_size + 1
    if row_count >= height:
        return iter([tensors])
    return zip(*(torch.split(tensor, row_count, dim=-2) for tensor in tensors), strict=True)


def sum_tensors(terms: Iterable[Tensor]) -> Tensor:
    """Return the sum of one or more small tensors of equal shape."""
    return functools.reduce(torch.add, terms)


def sum_float64(values: Tensor) -> Tensor:
    """Return the sum of all elements, in float64."""
    return values.sum(dim=-1).sum(dtype=torch.float64)


def compute_squared_norm(values: Tensor) -> Tensor:
    """Return the squared Euclidean norm of all elements, in float64."""
    row_norms: Tensor = torch.linalg.vector_norm(values, dim=-1)
    return row_norms.double().square().sum()


def compute_squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return ‖first − second‖² in float64, without a full-size temporary."""
    return sum_tensors(compute_squared_norm(a - b) for a, b in iterate_row_chunks(first, second))


def compute_max_abs(values: Tensor) -> Tensor:
    """Return the largest absolute value, or NaN if any value is NaN, without copying `values`."""
    minimum, maximum = values.aminmax()
    return maximum.maximum(-minimum)
