"""`deblur` and `super_resolve` conserve local flux, also in dark scenes with bright points."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import block_reduce

from dpe_cli import deblur, super_resolve
from dpe_cli.imaging.kernels import create_gaussian_kernel
from support.degradations import add_noise
from support.metrics import compute_psnr
from support.star_fields import measure_fluxes, select_annuli, simulate_star_field
from tests.helpers import assert_converges, requires_cuda, run_with_records

PSF = create_gaussian_kernel(1.3)
SKY = 60
COUNTS, POSITIONS = simulate_star_field(PSF, SKY, (2e3, 4e5))

ENCODINGS = {
    "counts": lambda counts: counts,
    "uint16": lambda counts: counts.astype(np.uint16),
    "unit_peak": lambda counts: counts / counts.max(),
    "physical_units": lambda counts: counts * np.float32(1e-18),
    "uint8": lambda counts: np.rint(counts / SKY * 4).clip(0, 255).astype(np.uint8),
}


def assert_flux_is_conserved(result, pixels, positions=POSITIONS):
    assert result.sum(dtype=float) == pytest.approx(pixels.sum(dtype=float), rel=0.01, abs=0)
    expected = measure_fluxes(pixels, positions)
    np.testing.assert_allclose(measure_fluxes(result, positions), expected, rtol=0.02)


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if name != "uint8"])
def test_deblurred_stars_are_sharper_with_equal_flux_and_no_pattern(encoding):
    pixels = ENCODINGS[encoding](COUNTS)
    result, records = run_with_records(deblur, pixels, PSF)
    assert_converges(records)
    assert_flux_is_conserved(result, pixels)
    assert (
        measure_fluxes(result, POSITIONS, 2) > 1.05 * measure_fluxes(pixels, POSITIONS, 2)
    ).all()
    counts = result * (COUNTS.sum(dtype=float) / pixels.sum(dtype=float))
    surroundings = np.concatenate(select_annuli(counts, POSITIONS, (5, 14)))
    assert np.abs(surroundings - SKY).max() < 4 * SKY**0.5
    assert counts.min() > SKY / 2


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_enlarged_stars_have_equal_flux(encoding, scale):
    pixels = ENCODINGS[encoding](COUNTS)[:64, :64]
    result = block_reduce(super_resolve(pixels, scale).astype(float), scale, np.mean)
    assert_flux_is_conserved(result, pixels, POSITIONS[(POSITIONS < 64).all(axis=1)])


def test_enlarged_stars_have_no_dark_rings():
    assert super_resolve(COUNTS, 2).min() > 0.4 * SKY


def test_stars_that_sharpen_beyond_white_keep_their_flux():
    counts, positions = simulate_star_field(PSF, 80, (4e3, 4e4))
    pixels = np.rint(counts / 20).astype(np.uint8)
    assert pixels.max() < 250
    result = deblur(pixels, PSF)
    assert result.max() == 255
    expected = measure_fluxes(pixels, positions)
    np.testing.assert_allclose(measure_fluxes(result, positions), expected, rtol=0.05)


def test_subtracted_sky_stays_at_zero():
    result = deblur(COUNTS - SKY, PSF)
    assert abs(np.concatenate(select_annuli(result, POSITIONS, (8, 14))).mean()) < 0.01 * SKY
    assert_flux_is_conserved(result + SKY, COUNTS)


def test_tiles_conserve_flux(enable_tiling):
    counts, positions = simulate_star_field(PSF, SKY, (2e3, 4e5), size=256)
    enable_tiling(320)
    result, records = run_with_records(deblur, counts, PSF)
    assert records[0].tiles > 1
    assert_flux_is_conserved(result, counts, positions)


@pytest.mark.parametrize("restore_image", [lambda y: deblur(y, PSF), super_resolve])
def test_shadows_of_a_photo_keep_their_level(restore_image, image, rng):
    scene = image[:96, :96].copy()
    scene[:, 48:] = 0.004
    blurred = ndimage.convolve(scene, PSF[..., None]) + rng.normal(0, 0.001, scene.shape)
    result = restore_image(blurred.clip(0, 1))
    assert result[:, -result.shape[1] // 3 : -4].mean() == pytest.approx(0.004, rel=0.02)


@pytest.mark.parametrize("restore_image", [lambda y: deblur(y, PSF), super_resolve])
def test_a_sun_leaves_no_pattern_in_the_rest_of_a_float_image(restore_image, image, rng):
    scene = image[:96, :96].copy()
    noise = rng.normal(0, 0.003, scene.shape)
    expected = restore_image(ndimage.convolve(scene, PSF[..., None]) + noise)
    scene[14:26, 14:26] = 300
    result = restore_image(ndimage.convolve(scene, PSF[..., None]) + noise)
    rows = slice(len(result) // 2, None)
    assert compute_psnr(result[rows], expected[rows]) > 40


@pytest.mark.parametrize("background", [0, 8])
def test_a_graphic_on_a_dark_background_is_restored_as_well_in_16_bits_as_in_8(psf, background):
    text = np.full((160, 160), background, np.uint8)
    cv2.putText(text, "Hello", (30, 80), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2, cv2.LINE_AA)
    text[100:116, 60:76] = 255
    blurred = ndimage.convolve(text / 255, psf)
    psnr_8, psnr_16 = (
        compute_psnr(deblur(add_noise(blurred, 0.0005, 0, dtype), psf), text)
        for dtype in (np.uint8, np.uint16)
    )
    assert psnr_16 > psnr_8 - 1


@pytest.mark.parametrize("seed", range(4))
def test_a_measured_psf_with_negative_noise_keeps_each_star_whole(seed):
    rng = np.random.default_rng(seed)
    psf = np.pad(create_gaussian_kernel(1.3 * rng.uniform(0.92, 1.08)), 3)
    result = deblur(COUNTS, psf + rng.normal(0, 0.002 * psf.max(), psf.shape))
    assert_flux_is_conserved(result, COUNTS)
    assert (measure_fluxes(result, POSITIONS, 2) > measure_fluxes(COUNTS, POSITIONS, 2)).all()


@requires_cuda
def test_flux_is_conserved_on_cuda():
    assert_flux_is_conserved(deblur(COUNTS, PSF, device="cuda"), COUNTS)
    enlarged = super_resolve(COUNTS, 2, device="cuda")
    assert_flux_is_conserved(block_reduce(enlarged, 2, np.mean), COUNTS)
