import numpy as np
import pytest

from dpe_cli.imaging.tiles import compute_tiles, to_slices


@pytest.mark.parametrize("is_periodic", [False, True])
def test_cores_cover_an_image_exactly_once(rng, is_periodic):
    for _ in range(30):
        pixels = rng.random(rng.integers(1, 90, size=2))
        merged = np.zeros_like(pixels)
        for tile in compute_tiles(pixels.shape, rng.integers(8, 50, size=2), 16, 8, is_periodic):
            merged[to_slices(tile.core)] += tile.extract(pixels)[tile.to_local_slices(tile.core)]
            assert [span.start % 8 for span in tile.core] == [0, 0]
        np.testing.assert_array_equal(merged, pixels)


def test_periodic_halo_continues_on_the_opposite_edge(rng):
    pixels = rng.random((20, 37, 3))
    padded = np.pad(pixels, ((8, 8), (8, 8), (0, 0)), "wrap")
    for tile in compute_tiles(pixels.shape, (8, 16), 8, 8, is_periodic=True):
        slices = tuple(slice(span.start, span.stop + 16) for span in tile.core)
        np.testing.assert_array_equal(tile.extract(pixels), padded[slices])
