"""The guided upsampling and the noise suppression of the full-size rendering."""

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.tasks.scattering.guided_filter import (
    apply_coefficients,
    fit_coefficients,
    iterate_upsampled_rows,
)
from dpe_cli.tasks.scattering.noise_suppression import detect_flat_regions, extract_noise


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (333, 47), (700, 900)])
def test_upsampled_rows_equal_bilinear_interpolation(shape):
    maps, result = torch.rand(1, 2, 16, 32), torch.full((1, 2, *shape), torch.nan)
    for rows, chunk in iterate_upsampled_rows(maps, *shape):
        result[:, :, rows] = chunk
    expected = functional.interpolate(maps, shape, mode="bilinear")
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


def test_guided_upsampling_recovers_an_edge_that_the_thumbnail_does_not_resolve():
    triangle = np.array([[0, 319], [170, 90], [319, 319]])
    mask = cv2.fillPoly(np.zeros((320, 320), np.uint8), [triangle], 1)
    guide = to_tensor(np.where(mask[..., None], [0.4, 0.35, 0.3], 0.85))
    expected = to_tensor(0.3 + 0.4 * mask)
    coefficients = fit_coefficients(*(functional.avg_pool2d(x, 10) for x in (guide, expected)))
    coefficients = functional.interpolate(coefficients, (320, 320), mode="bilinear")
    assert (apply_coefficients(coefficients, guide) - expected).abs().max() < 0.03


def test_noise_is_extracted_from_flat_regions_and_not_from_faint_texture():
    image = torch.linspace(0.6, 0.62, 64)[:, None].repeat(1, 3, 1, 64)
    image[..., 40:, :] += 0.01 * torch.randn(24, 64)
    noise = 0.005 * torch.randn_like(image).clamp(-3, 3)
    extracted = extract_noise(image + noise, detect_flat_regions(image))
    torch.testing.assert_close(extracted[..., :30, :], noise[..., :30, :], atol=1e-3, rtol=0)
    assert not extracted[..., 44:, :].any()
