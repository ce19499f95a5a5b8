"""What follows when the guard rejects a proposal for an estimated kernel."""

import json

import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli.io.images import read_image
from support.files import write_image
from tests.helpers import simulate_blur


@pytest.mark.parametrize("is_tiled", [False, True])
def test_refused_estimate_leaves_the_image_unchanged(
    run_dpe, tmp_path, psf, create_corrupt_weights, enable_tiling, force_local_pass, is_tiled
):
    force_local_pass(None)
    pixels, _ = simulate_blur(data.camera()[60:340, 130:410] / 255, psf, 0.004)
    write_image("in.png", pixels)
    weights = create_corrupt_weights(torch.randn_like)
    if is_tiled:
        enable_tiling(360)
    exit_code, output, _ = run_dpe("deblur", "in.png", "--weights", weights, "--json")
    summary = json.loads(output)
    assert (exit_code, summary["refused"], summary["method"]) == (0, True, "ensemble")
    assert "the pixels are unchanged" in summary["warnings"][0]
    np.testing.assert_array_equal(read_image(tmp_path / "in_deblur.png").pixels, pixels)
