"""Functions that several test directories share."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import signal

from support.degradations import blur_image

DEBLUR_STAGE_COUNT = 6

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")


def simulate_blur(sharp, kernel, sigma=0.01):
    """Return `sharp` convolved without wrap-around, as noisy uint8, and its ground truth."""
    return blur_image(sharp, kernel, sigma, seed=0)


def to_uint8(image):
    """Quantize an image in 0..1 to 8 bits."""
    return np.round(image * 255).astype(np.uint8)


def convert_to_readonly(pixels, dtype):
    """Return uint8 `pixels` as a read-only array of `dtype`, and that dtype's value for white."""
    white = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    converted = (pixels.astype(float) * white / 255).astype(dtype)
    converted.flags.writeable = False
    return converted, white


def read_directory_tree(directory="."):
    """Return the content of every file below `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def run_with_records(function, *args, **kwargs):
    """Call an API function, and return its result and its stage records."""
    records = []
    return function(*args, on_stage=records.append, **kwargs), records


def assert_converges(records):
    """Assert that a stage ran, and that each stage met the condition and lowered the energy."""
    assert records, "no stage ran"
    assert [record.stage for record in records] == list(range(1, len(records) + 1))
    for record in records:
        assert record.met
        assert record.m_norm <= record.c * record.step_norm
        assert 0 < record.c < record.eta / 2
        assert record.energy_after < record.energy_before


def compute_similarity(estimate, kernel):
    """Return the maximum of the normalized cross-correlation of two kernels."""
    norm = np.linalg.norm(estimate) * np.linalg.norm(kernel)
    return signal.correlate(estimate, kernel).max() / norm
