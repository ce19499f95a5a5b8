import numpy as np
import PIL.Image
import pytest
import tifffile

from dpe_cli import DpeError
from dpe_cli.training.patches import BatchSpec, load_image, load_images, sample_patches
from tests.helpers import to_uint8


def test_images_load_as_rgb_without_hidden_files(image_directory, image):
    png, jpeg, gray = load_images(image_directory)
    np.testing.assert_array_equal(png, to_uint8(image))
    assert jpeg.shape == png.shape
    np.testing.assert_array_equal(gray, png[..., [0, 0, 0]])


def test_large_image_is_downscaled(image_directory):
    assert load_image(image_directory / "c.tif", max_side=68).shape == (60, 68, 3)


def test_empty_directory_is_reported(run_dpe, tmp_path):
    (tmp_path / "empty").mkdir()
    exit_code, _, (message,) = run_dpe("train", "deblur", "empty", "-o", "run")
    assert exit_code == 1
    assert "empty contains 0 images" in message


def test_small_image_is_reported(image_directory):
    PIL.Image.new("RGB", (40, 31)).save(image_directory / "icon.png")
    with pytest.raises(DpeError, match=r"icon\.png.*40×31.*32 px"):
        load_images(image_directory)


def test_nonfinite_image_is_reported(image_directory):
    tifffile.imwrite(image_directory / "nan.tif", np.full((40, 40), np.nan, np.float32))
    with pytest.raises(DpeError, match=r"nan\.tif.*NaN"):
        load_images(image_directory)


@pytest.mark.parametrize(("is_gray", "channel_count"), [(False, 3), (True, 1)])
def test_patches_match_the_spec(rng, image, is_gray, channel_count):
    spec = BatchSpec(160, 20, is_gray=is_gray, discard_count=5)
    patches = np.stack(sample_patches(rng, [to_uint8(image)], spec))
    assert patches.shape == (20, channel_count, 160, 160)
    assert 0 <= patches.min() < patches.max() <= 1


def test_flat_patches_are_discarded(rng, image):
    images = [to_uint8(image), np.full((64, 64, 3), 128, np.uint8)]

    def count_flat_patches(discard_count):
        patches = sample_patches(rng, images, BatchSpec(32, 40, discard_count=discard_count))
        return sum(patch[0].std() < 1e-3 for patch in patches)

    assert count_flat_patches(0) > 10
    assert count_flat_patches(80) == 0
