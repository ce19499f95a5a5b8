import pytest
import torch

from dpe_cli.imaging.chunks import (
    compute_max_abs,
    compute_squared_distance,
    compute_squared_norm,
    sum_float64,
)


def test_reductions_over_millions_of_values_keep_their_precision():
    values = torch.rand(2000, 3000)
    exact = values.double()
    assert float(sum_float64(values)) == pytest.approx(float(exact.sum()), rel=1e-7)
    squared_norm = float(exact.square().sum())
    assert float(compute_squared_norm(values)) == pytest.approx(squared_norm, rel=1e-6)
    assert float(compute_squared_distance(values, -values)) == pytest.approx(
        4 * squared_norm, rel=1e-6
    )


def test_max_abs_covers_both_signs_and_propagates_nan():
    assert compute_max_abs(torch.tensor([1.0, -3.0])) == 3
    assert compute_max_abs(torch.tensor([4.0, -3.0])) == 4
    assert compute_max_abs(torch.tensor([1.0, torch.nan, 2.0])).isnan()
