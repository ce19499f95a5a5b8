"""Regions that contradict a given kernel stay unchanged, and a correct kernel finds none."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from dpe_cli import deblur
from dpe_cli.imaging.image import Image, convert_dtype
from dpe_cli.imaging.tiles import Tile
from dpe_cli.io.kernels import load_kernel
from dpe_cli.pipeline.restore import Reporting, restore
from dpe_cli.pipeline.tiling import TilingLimits
from dpe_cli.tasks.deblur.kernel_mismatch import KeptRegions
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from support.degradations import CAMERA_FAULTS, add_noise, compress_jpeg, convolve_valid
from support.metrics import compute_psnr
from tests.helpers import run_with_records, simulate_blur

SCENE = data.astronaut()[20:212, 110:350] / 255
SUBJECT = np.s_[120:180, 150:225]
BACKGROUND = np.s_[:, :100]

pytestmark = pytest.mark.filterwarnings("ignore:.*is unchanged")


def blur_scene(kernel_spec):
    return ndimage.convolve(SCENE, load_kernel(kernel_spec)[..., None], mode="wrap")


def compose_subject(kernel_spec):
    """Return a blurred scene with sharp text in `SUBJECT`, as uint8."""
    composite = blur_scene(kernel_spec)
    composite[SUBJECT] = data.text()[:60, :75, None] / 255 * 1.6 - 0.2
    return add_noise(composite, 0.003, seed=0)


def analyze_pixels(pixels, kernel, **options):
    return DeblurTask().analyze_image(Image(pixels), DeblurOptions(kernel=kernel, **options))


def measure_gain(result, pixels, region):
    """Return the increase of the PSNR within `region` of `SCENE`, in dB."""
    after, before = (convert_dtype(each[region], np.float64) for each in (result, pixels))
    return compute_psnr(after, SCENE[region]) - compute_psnr(before, SCENE[region])


@pytest.mark.parametrize(
    ("kernel_spec", "jpeg_quality"), [("disk:4", 90), ("gaussian:2", None), ("motion:15,30", None)]
)
def test_sharp_subject_is_kept_and_the_background_is_restored(kernel_spec, jpeg_quality):
    pixels = compose_subject(kernel_spec)
    pixels = compress_jpeg(pixels, jpeg_quality) if jpeg_quality else pixels
    with pytest.warns(UserWarning, match=r"^[1-4]\d% of the image is unchanged"):
        result = deblur(pixels, kernel_spec)
    assert compute_psnr(result[SUBJECT], pixels[SUBJECT]) > 45
    assert measure_gain(result, pixels, BACKGROUND) > 1.5
    # The transition is no worse than the input, so it has no halo or ringing.
    assert measure_gain(result, pixels, np.s_[85:120, 115:]) > 0


def test_moving_object_in_a_sharp_scene_is_restored():
    object_region, pixels = np.s_[20:170, 40:190], SCENE.copy()
    pixels[object_region] = blur_scene("motion:13,0")[object_region]
    pixels[:, 200:] = data.gravel()[:192, :40, None] / 255
    pixels = add_noise(pixels, 0.003, seed=0)
    result = deblur(pixels, "motion:13,0")
    assert compute_psnr(result[:, 200:], pixels[:, 200:]) > 45
    assert measure_gain(result, pixels, np.s_[55:135, 75:155]) > 2


@pytest.mark.parametrize("color", [(255, 255, 255), (255, 160, 0), (0, 0, 0)])
def test_timestamp_is_kept(color):
    pixels = add_noise(blur_scene("disk:3"), 0.003, seed=0)
    blurred = pixels.copy()
    cv2.putText(pixels, "2024-05-17", (120, 30), 0, 0.55, color, 1, cv2.LINE_AA)
    result, text_mask = deblur(pixels, "disk:3"), (pixels != blurred).any(axis=2)
    assert compute_psnr(result[text_mask], pixels[text_mask]) > 45
    assert measure_gain(result, pixels, np.s_[80:]) > 2


@pytest.mark.parametrize(("kernel_spec", "level"), [("motion:9,0", 255), ("disk:4", 0)])
def test_picture_in_a_frame_is_restored_as_if_cropped(kernel_spec, level):
    picture = add_noise(blur_scene(kernel_spec)[:120, :140], 0.003, seed=0)
    margins = [(12, 30), (12, 12), (0, 0)]
    with pytest.warns(UserWarning, match="37% of the image is unchanged"):
        result = deblur(np.pad(picture, margins, constant_values=level), kernel_spec)
    expected = np.pad(deblur(picture, kernel_spec), margins, constant_values=level)
    assert compute_psnr(result, expected) > 50


@pytest.mark.parametrize("kernel_spec", ["disk:3", "disk:8", "gaussian:2", "motion:21,60"])
@pytest.mark.parametrize("name", ["coins", "page"])
def test_sharp_picture_is_unchanged(name, kernel_spec):
    pixels = getattr(data, name)()[:190, :200]
    with pytest.warns(UserWarning, match="100% of the image is unchanged"):
        result, records = run_with_records(deblur, pixels, kernel_spec)
    np.testing.assert_array_equal(result, pixels)
    assert records == []


@pytest.mark.parametrize(
    ("dtype", "gain"), [(np.uint16, 1), (np.uint16, 1 / 16), (np.float16, 1), (np.float64, 1000)]
)
def test_gray_subject_is_kept_exactly_at_any_depth_and_exposure(dtype, gain):
    pixels = convert_dtype(compose_subject("disk:4").mean(axis=2) / 255 * gain, dtype)
    result, interior = deblur(pixels, "disk:4", method="classic", stages=1), np.s_[130:170, 160:215]
    np.testing.assert_array_equal(result[interior], pixels[interior])
    assert (result[BACKGROUND] != pixels[BACKGROUND]).mean() > 0.5


@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_tiles_keep_the_same_regions(boundary):
    pixels = np.tile(compose_subject("disk:3").mean(axis=2).astype(np.uint8), (1, 2))
    arguments = DeblurTask(), Image(pixels), DeblurOptions(kernel="disk:3", boundary=boundary)
    whole, tiled = restore(*arguments), restore(*arguments, limits=TilingLimits(0, 160_000))
    assert compute_psnr(tiled.pixels[SUBJECT], pixels[SUBJECT]) > 45
    assert compute_psnr(tiled.pixels, whole.pixels) > 40


def test_reference_scores_the_output_with_its_kept_regions():
    image = Image(np.pad(compose_subject("disk:4"), [(10, 10), (10, 10), (0, 0)]))
    reference = np.pad(SCENE, [(10, 10), (10, 10), (0, 0)])
    options, records = DeblurOptions(kernel="disk:4"), []
    result = restore(DeblurTask(), image, options, None, Reporting(reference, (), records.append))
    assert records[-1].psnr == pytest.approx(compute_psnr(result.pixels / 255, reference), abs=0.01)


def test_black_channel_keeps_the_regions_of_the_color_channels():
    color = compose_subject("disk:4")
    pixels = np.dstack([color, add_noise(blur_scene("disk:4")[..., 0], 0.003, seed=1)])
    result = restore(DeblurTask(), Image(pixels, is_cmyk=True), DeblurOptions(kernel="disk:4"))
    assert compute_psnr(result.pixels[SUBJECT], pixels[SUBJECT]) > 45
    assert compute_psnr(result.pixels[BACKGROUND][..., 3], pixels[BACKGROUND][..., 3]) < 35
    assert len(result.warnings) == 1


def test_colors_under_transparent_pixels_are_no_evidence():
    pixels = np.dstack([compose_subject("disk:4"), np.full(SCENE.shape[:2], 255, np.uint8)])
    assert analyze_pixels(pixels, "disk:4").kept_regions
    pixels[*SUBJECT, 3] = 0
    assert analyze_pixels(pixels, "disk:4").warnings == []


def draw_scene(name):
    scene = np.ones((200, 220))
    if name == "text":
        page = np.full(scene.shape, 255, np.uint8)
        for baseline in range(30, 190, 22):
            cv2.putText(page, "Quick brown foxes", (25, baseline), 0, 0.6, 0)
        return page / 255
    if name == "rule":
        scene[:, 40:42] = 0
        return scene
    return 0.2 + 0.6 * scene * (np.arange(220) % 6 < 3)


@pytest.mark.parametrize("kernel_spec", ["disk:5", "gaussian:1.5", "motion:15,30"])
class TestCorrectKernel:
    @pytest.mark.parametrize("sigma", [0, 0.01, 0.08])
    @pytest.mark.parametrize("noise_option", [None, 0])
    def test_noise_is_no_contradiction(self, kernel_spec, sigma, noise_option):
        pixels, _ = simulate_blur(SCENE, load_kernel(kernel_spec), sigma)
        assert analyze_pixels(pixels, kernel_spec, noise=noise_option).warnings == []

    def test_correlated_noise_is_no_contradiction(self, kernel_spec, rng):
        noise = ndimage.gaussian_filter(rng.normal(0, 0.12, SCENE.shape[:2]), 0.8)
        pixels = convert_dtype(blur_scene(kernel_spec) + noise[..., None], np.uint8)
        assert analyze_pixels(pixels, kernel_spec).warnings == []

    @pytest.mark.parametrize("fault_name", CAMERA_FAULTS)
    def test_camera_fault_is_no_contradiction(self, kernel_spec, fault_name):
        pixels, _, kernel = CAMERA_FAULTS[fault_name](SCENE, load_kernel(kernel_spec), 0)
        assert analyze_pixels(pixels, kernel).warnings == []

    @pytest.mark.parametrize("name", ["text", "rule", "stripes"])
    def test_graphics_are_no_contradiction(self, kernel_spec, name):
        pixels, _ = simulate_blur(draw_scene(name), load_kernel(kernel_spec), sigma=0)
        assert analyze_pixels(pixels, kernel_spec).warnings == []

    def test_stars_with_a_measured_kernel_are_no_contradiction(self, kernel_spec, rng):
        kernel, sky = load_kernel(kernel_spec), np.full((220, 220), 30.0)
        sky[*rng.integers(220, size=(2, 80))] += 3000 * rng.pareto(1, 80).clip(max=100)
        pixels = rng.poisson(convolve_valid(sky, kernel)[0]).astype(np.float32)
        measured_kernel = ndimage.gaussian_filter(np.pad(kernel, 2), 0.4)
        assert analyze_pixels(pixels, measured_kernel).warnings == []


def test_weights_of_a_tile_are_those_of_the_whole_image(rng):
    regions = KeptRegions(rng.random((5, 7), np.float32), (37, 56))
    whole = regions.upsample_weights(range(37), range(56))
    np.testing.assert_allclose(whole, cv2.resize(regions.weights, (56, 40))[:37], atol=1e-5)
    tile = Tile((range(8), range(48, 56)), (range(-8, 16), range(40, 64)))
    np.testing.assert_array_equal(regions.upsample_weights(*tile.outer), tile.extract(whole))
