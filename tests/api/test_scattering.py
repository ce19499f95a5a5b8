"""The functions `dehaze` and `underwater`."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
from skimage import data

import dpe_cli
from dpe_cli import DpeError, dehaze, underwater
from dpe_cli.imaging.image import Image
from dpe_cli.imaging.tensors import to_pixels, to_tensor
from dpe_cli.imaging.tiles import Tile
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.plugin.registry import load_task
from dpe_cli.plugin.results import Solution
from support.degradations import SCATTERING_MEDIA, apply_scattering
from support.metrics import compute_psnr
from tests.helpers import assert_converges, convert_to_readonly, run_with_records, to_uint8


@pytest.fixture(params=list(SCATTERING_MEDIA))
def task_name(request):
    return request.param


@pytest.fixture
def restore_image(task_name):
    return getattr(dpe_cli, task_name)


@pytest.fixture(scope="module")
def radiance():
    """A desaturated image whose mean is gray, like that of a sea floor."""
    image = cv2.resize(data.astronaut(), (230, 220), interpolation=cv2.INTER_AREA) / 255
    image = (image + image.mean(axis=2, keepdims=True)) / 2
    return np.clip(image * image.mean() / image.mean(axis=(0, 1)), 0, 1)


@pytest.fixture
def degraded(task_name, radiance):
    return apply_scattering(radiance, task_name).pixels


def render_initial_estimate(task_name, pixels):
    """Return the output for the haze-lines transmission, without any stage of the solver."""
    task = load_task(task_name)
    analysis = task.analyze_image(Image(pixels), task.options_type())
    thumbnail = analysis.pixels
    problem = task.build_problem(analysis, to_tensor(thumbnail), Tile.from_shape(thumbnail.shape))
    solution = Solution(to_pixels(problem.initial_estimate, thumbnail.dtype), torch.device("cpu"))
    return task.render_result(analysis, solution).pixels


def test_ensemble_converges_and_improves_on_its_initial_estimate(
    restore_image, task_name, degraded, radiance
):
    result, records = run_with_records(restore_image, degraded)
    assert_converges(records)
    assert [record.phase for record in records[:4]] == ["learned"] * 3 + ["settling"]
    assert not any(record.refused for record in records)
    psnr = compute_psnr(result, radiance)
    assert psnr > compute_psnr(degraded, radiance) + 6
    assert psnr > compute_psnr(render_initial_estimate(task_name, degraded), radiance)


def test_classic_converges_and_improves_the_image(restore_image, degraded, radiance):
    result, records = run_with_records(restore_image, degraded, method="classic")
    assert_converges(records)
    assert compute_psnr(result, radiance) > compute_psnr(degraded, radiance) + 2


@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_and_contents_converge(restore_image, seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 2, 7, 33, 200, 1500], 2).tolist()
    knots = rng.uniform(*np.sort(rng.random(2)), (*rng.integers(1, 40, 2), 3))
    pixels = to_uint8(cv2.resize(knots, size))
    is_flat = np.ptp(pixels, axis=(0, 1)).max() < 4
    is_graphic = min(knots.shape[:2]) == 1 and min(size) > 7  # Stripes of constant color.
    for method in ("ensemble", "classic"):
        result, records = run_with_records(restore_image, pixels, method=method)
        assert (result.shape, result.dtype) == (pixels.shape, pixels.dtype)
        if is_flat or is_graphic:
            np.testing.assert_array_equal(result, pixels)
        else:
            assert_converges(records)


@pytest.mark.parametrize("load_image", [data.astronaut, data.coffee])
def test_image_without_scattering_is_unchanged(restore_image, load_image):
    maps = []
    result = restore_image(load_image(), on_transmission=maps.append)
    np.testing.assert_array_equal(result, load_image())
    assert maps[0].min() == 1


@pytest.mark.parametrize("method", ["ensemble", "paper", "classic"])
@pytest.mark.parametrize("color", [0, 255, 128, (190, 200, 210), (10, 120, 160)])
def test_constant_image_is_unchanged(restore_image, method, color):
    pixels, maps = np.full((50, 70, 3), color, np.uint8), []
    result, records = run_with_records(
        restore_image, pixels, method=method, on_transmission=maps.append
    )
    np.testing.assert_array_equal(result, pixels)
    np.testing.assert_array_equal(maps[0], np.ones((50, 70), np.float32), strict=True)
    assert records == []


@pytest.mark.parametrize("mean", [2, 180])
def test_image_of_pure_noise_is_unchanged(restore_image, rng, mean):
    noise = rng.normal(mean, 2, (1000, 1500, 3)).clip(0, 255).astype(np.uint8)
    np.testing.assert_array_equal(restore_image(noise), noise)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_strength_interpolates_and_extrapolates_from_the_input(restore_image, degraded, dtype):
    pixels, white = convert_to_readonly(degraded, dtype)
    unchanged, half, full, extrapolated = (
        restore_image(pixels, strength=strength) for strength in (0, 0.5, 1, 1.3)
    )
    np.testing.assert_array_equal(unchanged, pixels)
    assert not np.shares_memory(unchanged, pixels)
    np.testing.assert_allclose(half, pixels / 2 + full / 2, atol=white / 255)
    assert extrapolated.std() > full.std()
    assert 0 <= extrapolated.min() < extrapolated.max() <= white


@pytest.mark.parametrize("strength", [-0.1, 2.5, float("nan")])
def test_strength_out_of_range_is_rejected(restore_image, degraded, strength):
    with pytest.raises(DpeError, match=f"strength.*0 to 2.*{strength}"):
        restore_image(degraded, strength=strength)


@pytest.mark.parametrize("dtype", [np.uint16, ">u2", np.float16, np.float32, np.float64])
def test_result_does_not_depend_on_dtype(restore_image, degraded, dtype):
    pixels, white = convert_to_readonly(degraded, dtype)
    result = restore_image(pixels)
    assert result.dtype == pixels.dtype
    assert compute_psnr(result / white, restore_image(degraded)) > 42


@pytest.mark.parametrize("factor", [1 / 16, 40])
def test_result_is_nearly_invariant_to_the_scale_of_floats(restore_image, degraded, factor):
    pixels = degraded / 255
    result, expected = restore_image(pixels * factor) / factor, restore_image(pixels)
    assert np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.97
    assert 0.5 < result.mean() / expected.mean() < 2


def test_highlights_above_white_are_not_clipped(radiance):
    pixels = apply_scattering(radiance, "dehaze").pixels / 255
    pixels[98:105, 98:105] += 5 * np.outer(*[np.hanning(7)] * 2)[..., None]
    result, expected = dehaze(pixels), radiance[110:]
    assert result[101, 101].min() > 4
    assert compute_psnr(result[110:], expected) > compute_psnr(pixels[110:], expected) + 3


@pytest.mark.parametrize("method", ["ensemble", "classic"])
def test_gray_image_is_restored_and_stays_gray(restore_image, task_name, radiance, method):
    pixels, ground_truth = apply_scattering(radiance.mean(axis=2), task_name)
    result = restore_image(pixels, method=method)
    assert compute_psnr(result, ground_truth) > compute_psnr(pixels, ground_truth) + 2
    rgb_result = restore_image(np.dstack([pixels] * 3), method=method)
    np.testing.assert_allclose(rgb_result.astype(int), np.dstack([result] * 3), atol=1)


def test_alpha_is_kept_and_transparent_pixels_are_ignored(restore_image, degraded, radiance):
    alpha = np.full(degraded.shape[:2], 255, np.uint8)
    alpha[:, :50], alpha[:, 50:55] = 0, 100
    with_black, with_white = (
        restore_image(np.dstack([np.where(alpha[..., None], degraded, np.uint8(fill)), alpha]))
        for fill in (0, 255)
    )
    np.testing.assert_array_equal(with_black[..., 3], alpha)
    np.testing.assert_array_equal(with_black[:, 50:], with_white[:, 50:])
    psnr = compute_psnr(with_black[:, 50:, :3], radiance[:, 50:])
    assert psnr > compute_psnr(degraded, radiance) + 5


def test_fully_transparent_image_is_unchanged(restore_image, degraded):
    pixels = np.dstack([degraded, np.zeros_like(degraded[..., 0])])
    np.testing.assert_array_equal(restore_image(pixels), pixels)


def test_restoration_commutes_with_downscaling(restore_image, task_name):
    pixels = apply_scattering(cv2.resize(data.astronaut(), (1800, 1500)) / 255, task_name).pixels
    downscale = partial(cv2.resize, dsize=(360, 300), interpolation=cv2.INTER_AREA)
    assert compute_psnr(downscale(restore_image(pixels)), restore_image(downscale(pixels))) > 36


def test_transmission_map_is_close_to_the_ground_truth(radiance):
    maps = []
    dehaze(apply_scattering(radiance, "dehaze").pixels, on_transmission=maps.append)
    (transmission,) = maps
    assert (transmission.shape, transmission.dtype) == (radiance.shape[:2], np.float32)
    assert np.abs(transmission - np.linspace(0.3, 0.75, len(radiance))[:, None]).mean() < 0.08


def test_dense_dim_haze_is_removed_without_underexposure_or_clipping(radiance):
    hazy = to_uint8(0.25 * 0.7 * radiance + 0.75 * 0.62)
    result = dehaze(hazy)
    assert result.std() > 2.5 * hazy.std()
    assert result.mean() > 0.7 * hazy.mean()
    assert (result.max(axis=2) < 3).mean() < 0.01


def test_sky_has_no_halo_noise_or_color_cast(rng):
    foreground = cv2.resize(data.coffee(), (480, 360)) / 255
    outline = np.array([[0, 359], [0, 200], [240, 110], [479, 200], [479, 359]])
    sky_mask = cv2.fillPoly(np.ones((360, 480), np.uint8), [outline], 0)
    airlight = np.array([0.78, 0.8, 0.83])
    hazy = np.where(sky_mask[..., None], airlight, 0.45 * 0.8 * foreground + 0.55 * airlight)
    result = dehaze(to_uint8(hazy + rng.normal(0, 0.004, hazy.shape))) / 255
    distance = cv2.distanceTransform(sky_mask, cv2.DIST_L2, 3)
    near_sky = result[(distance > 0) & (distance < 8)]
    far_sky = result[(distance > 40) & (distance < 80)]
    assert np.abs(near_sky.mean(axis=0) - far_sky.mean(axis=0)).max() < 0.025
    assert far_sky.std(axis=0).max() < 0.025
    red, green, blue = far_sky.mean(axis=0)
    assert red < green < blue < red + 0.15
    assert green == pytest.approx((red + blue) / 2, abs=0.015)


@pytest.mark.parametrize("airlight", [(0.15, 0.6, 0.3), (0.05, 0.55, 0.7)])
def test_gray_sand_gets_no_pink_or_sepia_cast(airlight):
    sand = data.gravel()[:300, :400, None] / 255
    transmission = np.linspace(0.2, 0.6, 300)[:, None, None]
    pixels = to_uint8(np.array(airlight) * (1 - transmission + 1.4 * transmission * sand))
    red, green, blue = underwater(pixels)[100:].mean(axis=(0, 1)) / 255
    assert 0.6 * green < red < green + 0.02
    assert blue > green - 0.06


@pytest.mark.parametrize("factor", [30, torch.nan])
@pytest.mark.parametrize("prefix", ["nets.", "nets.2."])
def test_rejected_proposal_gives_the_classic_result(
    restore_image, task_name, degraded, create_corrupt_weights, factor, prefix
):
    weights = create_corrupt_weights(lambda weight: weight * factor, prefix, task_name)
    result, records = run_with_records(restore_image, degraded, weights=weights)
    assert sum(record.refused for record in records) == 1
    np.testing.assert_array_equal(result, restore_image(degraded, method="classic"))


@pytest.mark.parametrize(
    ("function_name", "stem", "source_stem"),
    [("dehaze", "dehaze", "sr"), ("super_resolve", "sr", "dehaze")],
)
def test_weights_of_another_architecture_are_rejected(
    tmp_path, radiance, function_name, stem, source_stem
):
    content = ModelDescriptor(source_stem).get_path().read_bytes()
    ModelDescriptor(stem).get_path(tmp_path).write_bytes(content)
    with pytest.raises(DpeError, match="another task"):
        getattr(dpe_cli, function_name)(radiance, weights=tmp_path)
