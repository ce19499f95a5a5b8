"""Graphics stay unchanged, and hazy photos are not taken for graphics."""

import cv2
import numpy as np
import pytest
from skimage import data

from dpe_cli import dehaze, underwater
from dpe_cli.tasks.scattering.analysis import analyze_scattering
from dpe_cli.tasks.scattering.haze.medium import Air
from support.degradations import apply_scattering, compress_jpeg
from tests.helpers import convert_to_readonly
from tests.tasks.scattering.graphic_cases import GRAPHIC_FACTORIES, draw_chart


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("draw_graphic", GRAPHIC_FACTORIES)
def test_graphic_is_unchanged_also_as_jpeg(draw_graphic, seed):
    pixels = draw_graphic(np.random.default_rng(seed))
    for each in (pixels, compress_jpeg(pixels, 60)):
        np.testing.assert_array_equal(dehaze(each, method="classic"), each)


@pytest.mark.parametrize("method", ["ensemble", "paper", "classic"])
@pytest.mark.parametrize("restore_image", [dehaze, underwater])
def test_qr_code_is_unchanged_and_has_a_clear_map(restore_image, method, rng):
    modules = np.pad(rng.random((25, 25)) < 0.5, 4, constant_values=True)
    pixels, maps = np.kron(modules, np.full((8, 8), 255, np.uint8)), []
    result = restore_image(pixels, method=method, on_transmission=maps.append)
    np.testing.assert_array_equal(result, pixels)
    np.testing.assert_array_equal(maps[0], np.ones(pixels.shape))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_graphic_of_any_dtype_is_unchanged(rng, dtype):
    pixels, _ = convert_to_readonly(draw_chart(rng), dtype)
    np.testing.assert_array_equal(dehaze(pixels, method="classic"), pixels)


def test_logo_on_a_transparent_background_is_unchanged():
    pixels = np.zeros((200, 300, 4), np.uint8)
    cv2.circle(pixels, (100, 100), 80, (200, 210, 240, 255), -1)
    cv2.putText(pixels, "logo", (60, 120), cv2.FONT_HERSHEY_SIMPLEX, 3, (120, 90, 160, 255), 6)
    np.testing.assert_array_equal(dehaze(pixels, method="classic"), pixels)


@pytest.mark.parametrize("load_image", [data.page, data.text])
def test_photographed_text_is_unchanged(load_image):
    np.testing.assert_array_equal(dehaze(load_image()), load_image())


@pytest.mark.parametrize("quality", [30, 95])
@pytest.mark.parametrize("load_image", [data.astronaut, data.coffee, data.rocket, data.camera])
def test_hazy_photo_with_a_constant_sky_and_a_caption_is_not_a_graphic(load_image, quality):
    pixels = apply_scattering(load_image() / 255, "dehaze").pixels
    pixels[: len(pixels) // 2] = 220
    cv2.putText(pixels, "CAM 3  07:15", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    assert analyze_scattering(compress_jpeg(pixels, quality), Air(), 1).strength == 1
