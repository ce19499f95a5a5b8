from functools import partial

import cv2
import numpy as np
import pytest
from skimage import data

from dpe_cli import deblur
from dpe_cli.tasks.deblur import highlights
from dpe_cli.tasks.deblur.highlights import estimate_saturated_pixels
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, simulate_blur

NIGHT_SCENE = data.rocket()[270:, 180:380] / 255
PAGE = np.full((120, 200), 255, np.uint8)
for baseline in range(14, 120, 20):
    cv2.putText(PAGE, "Quick brown foxes jump", (2, baseline), 0, 0.6, 0)

SCENES = {
    "light-sources": NIGHT_SCENE + 4 * (NIGHT_SCENE.mean(axis=2, keepdims=True) > 0.85),
    "overexposed": 1.4 * data.coffee()[20:200, 160:360] / 255,
    "white-page": PAGE / 255,
}


@pytest.mark.parametrize("name", SCENES)
def test_saturated_scene_is_restored_without_a_rejection(psf, name):
    blurred, radiance = simulate_blur(SCENES[name], psf, 0.005)
    result, records = run_with_records(deblur, blurred, psf)
    assert_converges(records)
    assert not any(record.refused for record in records)
    ground_truth = radiance.clip(0, 1)
    assert compute_psnr(result, ground_truth) > compute_psnr(blurred, ground_truth) + 4


def test_estimating_saturated_pixels_improves_the_result(psf, monkeypatch):
    blurred, radiance = simulate_blur(SCENES["overexposed"], psf, 0.005)
    psnr = compute_psnr(deblur(blurred, psf), radiance.clip(0, 1))
    without_iterations = partial(estimate_saturated_pixels, max_iterations=0)
    monkeypatch.setattr(highlights, "estimate_saturated_pixels", without_iterations)
    assert psnr > compute_psnr(deblur(blurred, psf), radiance.clip(0, 1)) + 2


def test_float_result_is_clipped_at_white(psf):
    result = deblur(simulate_blur(SCENES["light-sources"], psf)[0] / 255, psf)
    assert (result.min(), result.max()) == (pytest.approx(0, abs=0.1), 1)
