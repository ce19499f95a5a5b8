import numpy as np
import pytest
from PIL import Image

from dpe_cli import DpeError, deblur, dehaze, inpaint, super_resolve
from support.degradations import apply_scattering, downsample_image, mask_random_pixels
from support.metrics import compute_psnr
from tests.helpers import assert_converges, run_with_records, simulate_blur


def count_learned_stages(records):
    return sum(record.phase == "learned" for record in records)


@pytest.mark.parametrize("function", [deblur, inpaint, super_resolve])
def test_fast_runs_fewer_stages_and_still_exceeds_classic(image, psf, function):
    sharp = image[:144, :160]
    pixels, ground_truth, argument = {
        deblur: (*simulate_blur(image, psf), psf),
        inpaint: mask_random_pixels(sharp, percent=60),
        super_resolve: (*downsample_image(sharp, 2), 2),
    }[function]
    full, full_records = run_with_records(function, pixels, argument)
    fast, fast_records = run_with_records(function, pixels, argument, fast=True)
    assert_converges(fast_records)
    assert count_learned_stages(fast_records) == 2 * count_learned_stages(full_records) // 3
    classic_psnr = compute_psnr(function(pixels, argument, method="classic"), ground_truth)
    assert classic_psnr + 0.5 < compute_psnr(fast, ground_truth) < compute_psnr(full, ground_truth)


def test_dehaze_ignores_fast_option(image):
    hazy, _ = apply_scattering(image, "dehaze")
    np.testing.assert_array_equal(dehaze(hazy, fast=True), dehaze(hazy))


@pytest.mark.parametrize("method", ["classic", "paper"])
def test_other_methods_reject_fast_and_suggest_stages(image, method):
    with pytest.raises(DpeError, match=r"fast=True.* stages"):
        super_resolve(image, method=method, fast=True)


def test_flag_equals_keyword(run_dpe, image, psf):
    Image.fromarray(blurred := simulate_blur(image, psf)[0]).save("in.png")
    np.save("k.npy", psf)
    assert run_dpe("deblur", "in.png", "-k", "k.npy", "--fast", "-o", "out.png")[0] == 0
    np.testing.assert_array_equal(Image.open("out.png"), deblur(blurred, psf, fast=True))
