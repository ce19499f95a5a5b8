"""Graphics whose white is exact, as opposed to clipped by a sensor."""

import cv2
import numpy as np
import pytest
from skimage import data

from dpe_cli import deblur
from dpe_cli.io.kernels import load_kernel
from dpe_cli.tasks.deblur import highlights
from support.degradations import compress_jpeg
from support.metrics import compute_psnr
from tests.helpers import simulate_blur

MUTED_COLORS = [(31, 119, 180), (255, 127, 14), (44, 160, 44)]
PRIMARY_COLORS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def draw_chart(colors):
    chart = np.full((160, 180, 3), 255, np.uint8)
    for left, top, color in zip((42, 78, 114), (80, 35, 60), colors, strict=True):
        cv2.rectangle(chart, (left, top), (left + 24, 125), color, -1)
    cv2.polylines(chart, [np.array([[32, 28], [32, 125], [150, 125]])], False, (0, 0, 0), 2)
    return chart / 255


def measure_ghosts(scene, kernel):
    """Return the largest error of the restored background, in levels, 3 px away from any shape."""
    blurred, ground_truth = simulate_blur(scene, kernel, sigma=0)
    is_background = (ground_truth == ground_truth[0, 0]).all(axis=2).astype(np.uint8)
    error = np.abs(deblur(blurred, kernel) - 255 * ground_truth)
    return error[cv2.erode(is_background, np.ones((7, 7))) > 0].max()


@pytest.fixture
def clipping_decisions(monkeypatch):
    """The results of all clipping tests so far."""
    decisions, detect_clipping = [], highlights._detect_clipping

    def record_decision(*arguments):
        decisions.append(detect_clipping(*arguments))
        return decisions[-1]

    monkeypatch.setattr(highlights, "_detect_clipping", record_decision)
    return decisions


@pytest.mark.parametrize("is_inverted", [False, True], ids=["white", "black"])
def test_chart_on_an_exact_background_has_no_ghosts(is_inverted):
    chart = draw_chart(MUTED_COLORS)
    assert measure_ghosts(1 - chart if is_inverted else chart, load_kernel("motion:15,30")) < 10


@pytest.mark.parametrize(
    ("kernel_spec", "sigma", "jpeg_quality"),
    [("disk:4", 0, None), ("gaussian:1.5", 0.01, None), ("motion:21,70", 0.003, 90)],
)
def test_white_and_primaries_are_restored_as_well_as_lower_values(kernel_spec, sigma, jpeg_quality):
    kernel, psnrs = load_kernel(kernel_spec), []
    for gain in (1, 0.94):
        blurred, ground_truth = simulate_blur(gain * draw_chart(PRIMARY_COLORS), kernel, sigma)
        pixels = compress_jpeg(blurred, jpeg_quality) if jpeg_quality else blurred
        psnrs.append(compute_psnr(deblur(pixels, kernel) / 255 / gain, ground_truth / gain))
    assert psnrs[0] > psnrs[1] - 0.7


@pytest.mark.parametrize(
    ("scene", "is_clipped"),
    [
        (draw_chart(MUTED_COLORS), False),
        (draw_chart(MUTED_COLORS)[..., 0], False),
        (1.5 * draw_chart(MUTED_COLORS), True),
        (1.6 * data.camera()[40:200, 150:330] / 255, True),
    ],
    ids=["chart", "gray-chart", "overexposed-chart", "overexposed-sky"],
)
def test_white_is_clipped_only_if_the_scene_exceeds_it(psf, clipping_decisions, scene, is_clipped):
    deblur(simulate_blur(scene, psf, 0.004)[0], psf, method="classic", stages=1)
    assert clipping_decisions == [is_clipped]


def test_transparent_pixels_are_estimated_beside_exact_white(psf, clipping_decisions):
    blurred, ground_truth = simulate_blur(draw_chart(MUTED_COLORS), psf, sigma=0)
    pixels = np.dstack([blurred, np.full(blurred.shape[:2], 255, np.uint8)])
    pixels[60:80, 60:100] = 0
    result, visible_mask = deblur(pixels, psf)[..., :3] / 255, pixels[..., 3] > 0
    assert clipping_decisions == [False]
    assert compute_psnr(result[visible_mask], ground_truth[visible_mask]) > 30
