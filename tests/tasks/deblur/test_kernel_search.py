"""The parts of the kernel search, and the kinds of blur that it finds."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from dpe_cli.imaging.kernels import create_disk_kernel, create_motion_kernel
from dpe_cli.tasks.deblur.blind import spectra
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.estimation import estimate_blur
from dpe_cli.tasks.deblur.blind.kernel_cost import compute_sparsity_cost
from dpe_cli.tasks.deblur.blind.kernel_fit import FitSettings, fit_kernel
from dpe_cli.tasks.deblur.blind.kernel_geometry import center_kernel, prune_kernel, resize_kernel
from dpe_cli.tasks.deblur.blind.printed_page import detect_print
from dpe_cli.tasks.deblur.blind.pyramid import estimate_kernel
from dpe_cli.tasks.deblur.blind.regions import RegionSelector
from support.degradations import blur_image, sample_shake_kernel
from tests.helpers import compute_similarity

PHOTO = data.camera() / 255


def draw_page(rng):
    page = np.full((320, 420), 200, np.uint8)
    for baseline in range(40, 300, 34):
        line = "".join(rng.choice(list("abdeghkmnorstwy   "), 26))
        cv2.putText(page, line, (20, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 40)
    return page / 255 * np.linspace(0.8, 1, 420)


@pytest.mark.parametrize("shape", [(20, 24), (15, 27), (15, 16)])
def test_packed_spectra_match_periodic_filters(shape, rng):
    image, kernel = rng.random(shape, np.float32), rng.random((3, 5))
    spectrum, otf = spectra.compute_spectrum(image), spectra.compute_packed_otf(kernel, shape)
    blurred = ndimage.convolve(image, kernel, mode="wrap")
    for product, expected in [
        (spectra.convolve_spectra(spectrum, otf), blurred),
        (
            spectrum * spectra.compute_power_gain(otf),
            ndimage.correlate(blurred, kernel, mode="wrap"),
        ),
        (
            spectrum * spectra.compute_laplacian_gain(shape),
            spectra.apply_gradient_adjoint(*spectra.compute_gradients(image)),
        ),
    ]:
        np.testing.assert_allclose(spectra.invert_spectrum(product), expected, atol=1e-3)


def test_extrapolation_changes_only_the_padding(rng, psf):
    gray = rng.random((3, 40, 50), np.float32)
    canvas = Canvas(gray, margin=30)
    ramp = canvas.values.copy()
    canvas.extrapolate_padding(psf)
    np.testing.assert_array_equal(canvas.crop_regions(canvas.values), gray)
    assert not np.allclose(canvas.values, ramp)


@pytest.mark.parametrize("seed", range(4))
def test_kernel_step_recovers_the_kernel_from_true_gradients(seed):
    rng = np.random.default_rng(seed)
    kernel, image = sample_shake_kernel(rng, 9), rng.random((96, 80), np.float32)
    latent, observed = (
        [spectra.compute_spectrum(gradient) for gradient in spectra.compute_gradients(each)]
        for each in (image, ndimage.convolve(image, kernel, mode="wrap"))
    )
    estimate = fit_kernel(latent, observed, np.zeros((19, 19)), FitSettings(0.01, 0, 0, 60))
    assert compute_similarity(estimate, kernel) > 0.95
    assert estimate.min() >= 0


def test_pruning_keeps_a_faint_line_only_as_a_ridge():
    kernel = np.zeros((21, 41), np.float32)
    kernel[10, :35], kernel[10, 35], kernel[2, 5] = 0.03, 1, 0.03
    assert prune_kernel(kernel, 0.04).shape == (1, 1)
    assert prune_kernel(kernel, 0.04, keeps_ridges=True).shape[1] > 30


@pytest.mark.parametrize("factor", [0.5, 1, 4 / 3, 3])
def test_resized_disk_matches_the_disk_of_that_radius(factor):
    resized = resize_kernel(create_disk_kernel(8), factor)
    assert resized.sum() == pytest.approx(1)
    assert compute_similarity(resized, create_disk_kernel(8 * factor)) > 0.97


def test_centering_moves_the_centroid_to_the_center(psf):
    centered = center_kernel(np.pad(psf, ((0, 8), (12, 0))))
    centroid = ndimage.center_of_mass(centered)
    np.testing.assert_allclose(centroid, np.array(centered.shape) // 2, atol=0.5)


def test_true_kernel_costs_less_than_another_length_or_angle():
    kernels = [create_motion_kernel(*each) for each in [(15, 30), (9, 30), (15, 60), (25, 30)]]
    pixels, _ = blur_image(PHOTO[60:340, 130:410], kernels[0], 0.002)
    costs = []
    for kernel in kernels:
        canvas = Canvas(RegionSelector(pixels).select_regions(1).gray, margin=40)
        canvas.extrapolate_padding(kernel)
        costs.append(compute_sparsity_cost(canvas, kernel))
    assert np.argmin(costs) == 0


def test_long_shake_is_found_and_progress_rises_to_one():
    kernel, fractions = sample_shake_kernel(np.random.default_rng(2), 80), []
    pixels, _ = blur_image(PHOTO, kernel, 0.004)
    result = estimate_kernel(RegionSelector(pixels), fractions.append)
    assert not result.is_disk
    assert compute_similarity(result.kernel, kernel) > 0.7
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)


@pytest.mark.parametrize(("is_page", "radius"), [(False, 14), (True, 8)])
def test_wide_defocus_is_found_as_a_disk(is_page, radius, rng):
    kernel = create_disk_kernel(radius)
    pixels, _ = blur_image(draw_page(rng) if is_page else PHOTO[:400, 50:450], kernel, 0.004)
    assert compute_similarity(estimate_blur(pixels, 1).kernel.numpy(), kernel) > 0.96


def test_print_is_detected_in_a_page_but_not_in_a_photo(rng):
    page, photo = (RegionSelector(each).select_regions(0.5) for each in (draw_page(rng), PHOTO))
    assert detect_print(page)
    assert not detect_print(photo)
