from functools import partial

import cv2
import numpy as np
import pytest

from dpe_cli import inpaint
from dpe_cli.tasks.inpaint import analysis
from dpe_cli.tasks.inpaint.atlas import RegionAtlas
from support.metrics import compute_psnr


def create_sparse_mask(rng, height, width):
    """Return a mask with one long line, four small disks, and a rectangle in a corner."""
    mask = np.zeros((height, width), np.uint8)
    cv2.line(mask, (0, int(rng.integers(height))), (width, int(rng.integers(height))), 1, 4)
    for center in rng.integers(0, (width, height), (4, 2)).tolist():
        cv2.circle(mask, center, int(rng.integers(1, 9)), 1, -1)
    mask[-20:, -25:] = 1
    return mask > 0


def compute_area_fraction(missing):
    return RegionAtlas(missing, missing).pack(missing, background=False).size / missing.size


@pytest.mark.parametrize("seed", range(10))
def test_unpack_returns_every_missing_pixel_to_its_position(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(30, 1500, 2).tolist()
    missing = create_sparse_mask(rng, height, width)
    indices = np.arange(1, height * width + 1).reshape(height, width, 1)
    atlas, result = RegionAtlas(missing, missing), np.zeros_like(indices)
    atlas.unpack(atlas.pack(indices, background=0), result)
    np.testing.assert_array_equal(result, indices * missing[..., None])


def test_atlas_of_a_sparse_mask_is_small(rng):
    assert compute_area_fraction(create_sparse_mask(rng, 4000, 6000)) < 0.1


def test_regions_are_filled_as_well_as_the_whole_image(image, rng, monkeypatch):
    ground_truth = np.pad(image[..., 1], ((0, 350), (0, 500)), "symmetric")
    missing = create_sparse_mask(rng, *ground_truth.shape)
    assert compute_area_fraction(missing) < 0.7
    packed = inpaint(ground_truth, missing)
    monkeypatch.setattr(analysis, "RegionAtlas", partial(RegionAtlas, min_margin=100))
    whole = inpaint(ground_truth, missing)
    assert compute_psnr(packed, ground_truth) > compute_psnr(whole, ground_truth) - 0.3
    # Only a packed region has a reflected margin, so the fills of the corner differ.
    missing[-20:, -25:] = False
    assert 45 < compute_psnr(packed[missing], whole[missing]) < 150
