"""Statistics of an image's values, from one pass over it or from a sample."""

import math

import numpy as np

from dpe_cli.imaging.image import Array

SAMPLE_SIZE = 10**5

TAIL_FRACTION = 0.002
"""The fraction of values at each end that a robust range leaves out."""

_MIN_TAIL_COUNT = 3
"""The same as a count, for tiny images: the channels of one pixel."""


def compute_extremes(color: Array, mask: Array | None = None) -> tuple[float, float]:
    """Return the minimum and maximum of H×W×C `color`, or of its pixels within an H×W `mask`.

    Both are NaN if a value is NaN, and 0 if `mask` is empty.
    """
    if mask is None:
        return float(color.min()), float(color.max())
    if not mask.any():
        return 0.0, 0.0
    initial = color[np.unravel_index(mask.argmax(), mask.shape)][0]
    minimum, maximum = (
        float(reduce(color, initial=initial, where=mask[..., None])) for reduce in (np.min, np.max)
    )
    return minimum, maximum


def sample_sorted_values(color: Array, mask: Array | None = None) -> Array:
    """Return about `SAMPLE_SIZE` values of H×W×C `color` within `mask`, as sorted float64.

    The result has at least one value, which is 0 if `mask` is empty.
    """
    value_count = color.size if mask is None else np.count_nonzero(mask) * color.shape[2]
    stride = math.isqrt(value_count // SAMPLE_SIZE) + 1
    sample = color[::stride, ::stride]
    if mask is not None:
        sampled_mask = mask[::stride, ::stride]
        sample = sample[sampled_mask] if sampled_mask.any() else color[mask]
    return np.sort(sample.astype(np.float64), axis=None) if sample.size else np.zeros(1)


def get_quantile(sorted_values: Array, fraction: float) -> float:
    """Return the value that `fraction` of the 1-D `sorted_values` precede."""
    return float(sorted_values[round(fraction * (len(sorted_values) - 1))])


def get_robust_range(sorted_values: Array) -> tuple[float, float]:
    """Return the extremes of 1-D `sorted_values` without `TAIL_FRACTION` at each end."""
    tail_count = max(int(TAIL_FRACTION * len(sorted_values)), _MIN_TAIL_COUNT)
    tail_count = min(tail_count, len(sorted_values) // 8)
    return float(sorted_values[tail_count]), float(sorted_values[-1 - tail_count])
