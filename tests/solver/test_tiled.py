import errno
import io
import math

import pytest
import torch

from dpe_cli.errors import DpeError
from dpe_cli.solver.records import StageRecord
from dpe_cli.solver.tiled import DiskTensorStore, combine_records, open_tensor_store


def create_record(m_norm, step_norm, eta=1.0, step_count=1, energies=(2.0, 1.0), convex=True):
    c = 0.49 * eta
    is_met = m_norm <= c * step_norm
    return StageRecord(
        0, "learned", eta, c, m_norm, step_norm, is_met, step_count, *energies, False, convex=convex
    )


def test_records_combine_as_root_sums_of_squares():
    records = [create_record(3, 5, energies=(9, 7)), create_record(4, 12, step_count=3)]
    assert [record.met for record in records] == [False, True]
    combined = combine_records(records)
    assert (combined.m_norm, combined.step_norm, combined.c) == pytest.approx((5, 13, 0.49))
    assert (combined.met, combined.projection_steps, combined.tiles) == (True, 3, 2)
    assert (combined.energy_before, combined.energy_after) == (11, 8)


def test_tiles_with_different_etas_combine_their_bounds():
    combined = combine_records([create_record(1, 3), create_record(1, 1, eta=4, convex=False)])
    assert combined.bound == pytest.approx(0.49 * 5)
    assert combined.c == pytest.approx(0.49 * combined.eta)
    assert not combined.convex


def test_tiles_without_a_step_combine_to_no_step():
    combined = combine_records([create_record(0, 0, step_count=0)] * 2)
    assert (combined.step_norm, combined.projection_steps, combined.met) == (0, 0, True)


@pytest.mark.parametrize(
    ("m_norm", "step_norm", "expected"), [(0.49, 2, 0.5), (0, 0, 0), (1, 0, math.inf)]
)
def test_ratio_is_defined_without_a_step(m_norm, step_norm, expected):
    assert create_record(m_norm, step_norm).ratio == expected


def test_store_returns_the_latest_tensor_of_each_key():
    first, second, replacement = torch.rand(2, 3), torch.rand(5, 4).double().mT, torch.rand(2, 3)
    with open_tensor_store() as store:
        for key, tensor in [("a", first), ("b", second), ("a", replacement)]:
            store.save(key, tensor)
        assert ("a" in store, "c" in store) == (True, False)
        assert torch.equal(store.load("a", first), replacement)
        assert torch.equal(store.load("b", second), second)


def test_full_disk_error_names_the_remedy():
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(DpeError, match=r"No space left.*TMPDIR"):
        DiskTensorStore(FullFile()).save("a", torch.zeros(1))
