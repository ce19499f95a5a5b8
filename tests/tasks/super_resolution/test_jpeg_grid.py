import numpy as np
import pytest
import torch

from dpe_cli.tasks.super_resolution.analysis import detect_jpeg_grid
from dpe_cli.tasks.super_resolution.problem import build_artifact_map
from support.degradations import downsample_area, downsample_image


@pytest.mark.parametrize("quality", [40, 75, 90])
@pytest.mark.parametrize("is_gray", [False, True])
def test_grid_is_detected_after_cropping_and_rotation(image, quality, is_gray):
    sharp = image[..., 1] if is_gray else image
    pixels, _ = downsample_image(sharp, 2, downsampler=downsample_area, jpeg_quality=quality)
    assert detect_jpeg_grid(pixels) == (0, 0)
    assert detect_jpeg_grid(pixels[3:, 2:]) == (5, 6)
    assert detect_jpeg_grid(np.rot90(pixels)) == (pixels.shape[1] % 8, 0)


def test_uncompressed_images_have_no_grid(image, rng):
    upscaled = image[::2, ::2].repeat(2, axis=0).repeat(2, axis=1)
    for pixels in (image[::2, ::2], upscaled, rng.random((60, 60)), np.ones((60, 60)), np.eye(9)):
        assert detect_jpeg_grid(pixels) is None


def test_artifact_map_decreases_where_a_block_starts():
    channel = build_artifact_map(torch.zeros(1, 1, 16, 16), (13, 2), False)[0].numpy()
    assert (np.flatnonzero(np.diff(channel[:, 0]) < 0) + 1).tolist() == [5, 13]
    assert (np.flatnonzero(np.diff(channel[0]) < 0) + 1).tolist() == [2, 10]


@pytest.mark.parametrize("grid_offset", [None, (3, 5)])
def test_artifact_map_marks_a_known_noise_level(grid_offset):
    like = torch.zeros(1, 3, 9, 12)
    estimated, known = (build_artifact_map(like, grid_offset, each) for each in (False, True))
    torch.testing.assert_close(known - estimated, torch.full((1, 9, 12), 0.5))
