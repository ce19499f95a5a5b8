"""The haze gate leaves clear photos unchanged, and passes hazy ones."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from dpe_cli import dehaze
from dpe_cli.tasks.scattering.cells import CellStatistics
from dpe_cli.tasks.scattering.haze.gate import compute_haze_confidence
from support.degradations import apply_scattering
from support.metrics import compute_psnr
from tests.helpers import run_with_records, to_uint8

BACKGROUNDS = {
    "overcast sky": (0.45, 0.48, 0.55),
    "blue sky": (0.45, 0.62, 0.85),
    "studio": (0.75, 0.75, 0.75),
    "snow": (0.86, 0.88, 0.92),
}


def create_subject_on_background(rng, color):
    """Return a small, clear subject in front of a background with soft shading."""
    subject = cv2.resize(data.astronaut(), (480, 320), interpolation=cv2.INTER_AREA) / 255
    mask = cv2.ellipse(np.zeros((320, 480), np.uint8), ((250, 170), (260, 110), 20), 1, -1)
    shading = sum(
        cv2.resize(rng.normal(0, 0.3 / count, (count, count)), (480, 320)) for count in (5, 12, 30)
    )
    background = np.array(color) * (1 + shading[..., None])
    return to_uint8(np.where(mask[..., None], subject, background).clip(0, 1))


@pytest.mark.parametrize("name", BACKGROUNDS)
def test_clear_subject_on_a_plain_background_is_unchanged(name, rng):
    pixels = create_subject_on_background(rng, BACKGROUNDS[name])
    result, records = run_with_records(dehaze, pixels)
    assert records, "the image was taken for a graphic, so the gate did not run"
    np.testing.assert_array_equal(result, pixels)


@pytest.mark.parametrize("load_image", [data.camera, data.chelsea, data.rocket])
def test_photo_is_changed_only_if_it_has_haze(load_image):
    np.testing.assert_array_equal(dehaze(load_image()), load_image())
    hazy, ground_truth = apply_scattering(load_image() / 255, "dehaze")
    assert compute_psnr(dehaze(hazy), ground_truth) > compute_psnr(hazy, ground_truth) + 2


def test_classic_corrects_a_photo_that_is_judged_clear():
    assert compute_psnr(dehaze(data.coffee(), method="classic"), data.coffee()) < 40


@pytest.mark.parametrize("scale", [0, 1, -1, 4])
def test_confidence_is_bounded_monotonic_and_independent_of_the_batch(scale):
    thumbnails = scale * torch.rand(1, 3, 32, 48).expand(3, -1, -1, -1)
    transmission, logits = torch.full((3, 1, 32, 48), 0.6), torch.tensor([-99.0, 2.5, 99])
    arguments = (transmission, logits.view(3, 1, 1, 1))
    confidence = compute_haze_confidence(CellStatistics.from_image(thumbnails), *arguments)
    single = compute_haze_confidence(
        CellStatistics.from_image(thumbnails[1:2]), *(each[1:2] for each in arguments)
    )
    assert 0 == confidence[0] <= confidence[1] <= confidence[2] == 1
    torch.testing.assert_close(confidence[1:2], single)
