"""A border is detected, excluded from all estimates, and kept."""

import cv2
import numpy as np
import pytest
from skimage import data

from dpe_cli import dehaze, underwater
from dpe_cli.imaging.border import detect_content_region
from support.degradations import apply_scattering, compress_jpeg
from support.metrics import compute_psnr
from tests.helpers import convert_to_readonly

WHITE, CREAM, BLACK = (255, 255, 255), (243, 235, 212), (0, 0, 0)

# The widths are top, bottom, left and right.
BORDERS = {
    "white": ((13, 13, 13, 13), WHITE),
    "thin": ((4, 4, 4, 4), WHITE),
    "instant print": ((20, 75, 17, 17), CREAM),
    "letterbox": ((40, 40, 0, 0), BLACK),
    "pillarbox": ((0, 0, 150, 150), (16, 16, 16)),
    "scanner corner": ((0, 120, 0, 45), (250, 250, 250)),
    "black top bar": ((25, 0, 0, 0), BLACK),
    "white bottom bar": ((0, 25, 0, 0), WHITE),
}


def create_photo(task_name="dehaze"):
    scene = cv2.resize(data.coffee(), (300, 200), interpolation=cv2.INTER_AREA)
    return apply_scattering(scene / 255, task_name).pixels


def add_border(pixels, widths, color):
    return cv2.copyMakeBorder(pixels, *widths, cv2.BORDER_CONSTANT, value=color)


def detect_widths(pixels):
    rows, columns = detect_content_region(pixels).bounds
    return rows.start, len(pixels) - rows.stop, columns.start, pixels.shape[1] - columns.stop


@pytest.mark.parametrize("name", BORDERS)
@pytest.mark.parametrize("restore_image", [dehaze, underwater])
def test_result_and_map_equal_those_of_the_cropped_image(restore_image, name):
    photo, (widths, color), maps = create_photo(restore_image.__name__), BORDERS[name], []
    expected = restore_image(photo, on_transmission=maps.append)
    result = restore_image(add_border(photo, widths, color), on_transmission=maps.append)
    assert compute_psnr(expected, photo) < 25
    np.testing.assert_array_equal(result, add_border(expected, widths, color))
    np.testing.assert_array_equal(maps[1], add_border(maps[0], widths, 1))


@pytest.mark.parametrize("name", BORDERS)
def test_border_is_detected_despite_blur_noise_and_compression(name, rng):
    widths, color = BORDERS[name]
    pixels = cv2.GaussianBlur(add_border(create_photo(), widths, color), None, 0.7)
    pixels = (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    assert detect_widths(compress_jpeg(pixels, 70)) == pytest.approx(widths, abs=1)


@pytest.mark.parametrize("seed", range(12))
def test_random_widths_are_detected_exactly_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    widths = tuple(rng.integers(1, 60, 4).tolist())
    pixels = add_border(create_photo(), widths, [WHITE, CREAM, BLACK][seed % 3])
    layouts = [pixels, pixels[..., 1], cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)]
    dtype = [np.uint8, ">u2", np.float16, np.float64][seed % 4]
    assert detect_widths(convert_to_readonly(layouts[seed // 4], dtype)[0]) == widths


def test_caption_is_part_of_the_border():
    widths, color = BORDERS["instant print"]
    pixels = add_border(create_photo(), widths, color)
    cv2.putText(pixels, "The lake, May 1974", (25, 265), cv2.FONT_HERSHEY_SIMPLEX, 0.9, BLACK, 1)
    assert detect_widths(pixels) == widths


def test_nested_borders_are_detected():
    pixels = add_border(add_border(create_photo(), (10,) * 4, WHITE), (0, 0, 60, 60), BLACK)
    assert detect_widths(pixels) == (10, 10, 70, 70)


@pytest.mark.parametrize("angle", [-3, 0.7])
def test_rotated_print_is_restored_and_its_border_is_kept(angle):
    rotation = cv2.getRotationMatrix2D((180, 130), angle, 1)

    def scan_print(pixels, color=WHITE):
        pixels = add_border(pixels, (30,) * 4, color)
        return cv2.warpAffine(pixels, rotation, (360, 260), borderValue=color)

    photo, kernel = create_photo(), np.ones((5, 5), np.uint8)
    coverage = scan_print(np.full(photo.shape[:2], 255, np.uint8), BLACK)
    is_inside, is_outside = cv2.erode(coverage, kernel) == 255, cv2.dilate(coverage, kernel) == 0
    result, expected = dehaze(scan_print(photo)), scan_print(dehaze(photo))
    assert result[is_outside].min() == 255
    assert np.abs(result.astype(int) - expected)[is_inside].mean() < 8


@pytest.mark.parametrize("sky_color", [WHITE, (228, 230, 233)])
@pytest.mark.parametrize("roughness", [0, 15])
def test_sky_is_not_a_border(sky_color, roughness, rng):
    pixels = create_photo()
    horizon = 70 + roughness * rng.random(20).repeat(15)
    pixels[np.arange(200)[:, None] < horizon] = sky_color
    assert detect_widths(pixels) == (0, 0, 0, 0)
    assert detect_widths(add_border(pixels, (0, 30, 0, 0), BLACK)) == (0, 30, 0, 0)


def test_saturated_sky_is_separated_from_a_white_border(rng):
    pixels = create_photo()
    pixels[np.arange(200)[:, None] < rng.uniform(30, 80, 20).repeat(15)] = WHITE
    assert detect_widths(add_border(pixels, (12,) * 4, WHITE)) == (12,) * 4
