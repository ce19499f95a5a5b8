import numpy as np
import pytest
from scipy import ndimage

from dpe_cli.training.camera.optics import (
    BlurRange,
    blur_scene,
    sample_defocus_family,
    sample_motion_family,
)


def measure_rms_radius(kernel):
    offsets = np.arange(len(kernel)) - len(kernel) // 2
    return np.sqrt((kernel * (offsets**2 + offsets[:, None] ** 2)).sum())


@pytest.mark.parametrize("sample_family", [sample_defocus_family, sample_motion_family])
@pytest.mark.parametrize("size", [1, 5, 12])
def test_kernels_have_unit_sum_and_no_shift(sample_family, size):
    for seed in range(10):
        kernel = sample_family(np.random.default_rng(seed), size)(0.8)
        assert kernel.min() >= 0
        assert kernel.sum() == pytest.approx(1, abs=1e-5)
        assert ndimage.center_of_mass(kernel) == pytest.approx([len(kernel) // 2] * 2, abs=0.03)


@pytest.mark.parametrize("sample_family", [sample_defocus_family, sample_motion_family])
def test_factor_scales_the_kernel(sample_family):
    family = sample_family(np.random.default_rng(0), 30)
    ratio = measure_rms_radius(family(0.5)) / measure_rms_radius(family(1))
    assert ratio == pytest.approx(0.5, abs=0.03)


def test_blur_removes_detail_and_keeps_the_mean():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        blur_range = BlurRange(30, mild_probability=0, sharp_probability=0, layer_probability=0.3)
        sharp, blurred = blur_scene(rng, rng.random((96, 128, 3), dtype=np.float32), blur_range)
        assert np.diff(blurred, axis=0).std() < 0.95 * np.diff(sharp, axis=0).std()
        assert blurred.mean() == pytest.approx(sharp.mean(), rel=0.02)
