"""Tiled solving, under limits that are low enough for small images."""

from itertools import count, pairwise

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from dpe_cli import DpeError, deblur, denoise, inpaint, super_resolve
from dpe_cli.imaging.image import Image
from dpe_cli.pipeline.restore import Reporting, restore
from dpe_cli.pipeline.tiling import TilingLimits, plan_tiles
from dpe_cli.plugin.results import Analysis
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from dpe_cli.tasks.inpaint.analysis import analyze_mask
from dpe_cli.tasks.inpaint.task import InpaintOptions, InpaintTask
from dpe_cli.tasks.super_resolution.task import SuperResolutionOptions, SuperResolutionTask
from support.degradations import add_noise, downsample_image, mask_random_pixels
from support.metrics import compute_psnr
from tests.helpers import DEBLUR_STAGE_COUNT, assert_converges, run_with_records, simulate_blur
from tests.pipeline.custom_tasks import create_task_with_filter, run_task

SCENE = data.astronaut()[:400, :480, 1] / 255


def create_limits(side):
    return TilingLimits(max_untiled_pixels=0, max_tile_pixels=side**2)


def create_job(name, psf):
    """Return a function, its keywords, the ground truth, and a side that gives about 4 tiles."""
    if name == "deblur":
        blurred, ground_truth = simulate_blur(SCENE, psf)
        return deblur, {"image": blurred / 255, "kernel": psf}, ground_truth, 420
    if name == "periodic":
        # At this size, a discontinuity at the wrap would dominate the PSNR.
        scene = np.pad(SCENE[:200, :240], ((0, 200), (0, 240)), "symmetric")
        blurred = add_noise(ndimage.convolve(scene, psf, mode="wrap"), 0.01, seed=0)
        return deblur, {"image": blurred / 255, "kernel": psf, "boundary": "periodic"}, scene, 420
    if name == "denoise":
        return denoise, {"image": add_noise(SCENE, 0.04, seed=0) / 255}, SCENE, 450
    if name == "sr":
        return super_resolve, {"image": downsample_image(SCENE, 4)[0] / 255, "scale": 4}, SCENE, 500
    _, scene, mask = mask_random_pixels(SCENE[:200, :260], percent=60)
    return inpaint, {"image": scene, "mask": mask}, scene, 290


@pytest.mark.parametrize("method", ["ensemble", "paper", "classic"])
@pytest.mark.parametrize("name", ["deblur", "periodic", "denoise", "sr", "inpaint"])
def test_tiled_result_matches_whole_without_seams(psf, enable_tiling, name, method):
    function, keywords, ground_truth, side = create_job(name, psf)
    keywords |= {"method": method, "stages": 5 if method == "paper" else None}
    whole, whole_records = run_with_records(function, **keywords)
    enable_tiling(side)
    result, records = run_with_records(function, **keywords)
    if method != "paper":
        assert_converges(records)
    assert len({record.tiles for record in records}) == 1 < records[0].tiles
    assert abs(compute_psnr(result, ground_truth) - compute_psnr(whole, ground_truth)) < 0.05
    assert len(records) == len(whole_records)
    if (name, method) == ("sr", "ensemble"):
        assert compute_psnr(result, whole) > 62
    for axis in (0, 1):
        differences = np.diff((result - whole)[16:-16, 16:-16], axis=axis)
        assert np.sqrt(np.square(differences).mean(axis=1 - axis)).max() < 1.5 / 255


def test_tiles_share_the_noise_level_and_the_stages(psf):
    blurred = simulate_blur(SCENE, psf)[0] / 255
    blurred[:, :300] = 0.5
    configs = []

    class LoggingTask(DeblurTask):
        def build_problem(self, analysis, y, tile):
            problem = super().build_problem(analysis, y, tile)
            configs.append(problem.get_classic_config())  # Its λ depends on the noise level.
            return problem

    result = run_task(LoggingTask(), blurred, DeblurOptions(psf), create_limits(330))
    records = result.solver_result.records
    assert_converges(records)
    assert len(set(configs)) == 1 < records[0].tiles
    assert [record.phase for record in records].count("learned") == DEBLUR_STAGE_COUNT
    for previous, record in pairwise(records[DEBLUR_STAGE_COUNT - 1 :]):
        assert record.energy_before == pytest.approx(previous.energy_after, rel=1e-6)
    np.testing.assert_allclose(result.pixels[:, :100], 0.5, atol=0.5 / 255)


def test_rejection_in_one_tile_restarts_all_tiles_with_classic():
    call_numbers = count(1)
    task = create_task_with_filter(
        SuperResolutionTask, lambda z: z + 99 * (next(call_numbers) == 5)
    )
    job = SCENE[:96, :128], SuperResolutionOptions(), create_limits(220)
    result = run_task(task, *job)
    records = result.solver_result.records
    assert result.solver_result.refused
    assert [record.refused for record in records] == [True] + [False] * (len(records) - 1)
    assert records[0].tiles > 2
    expected = run_task(SuperResolutionTask(), *job, method="classic")
    np.testing.assert_array_equal(result.pixels, expected.pixels)


def test_hole_wider_than_a_tile_gets_the_color_of_its_border():
    class SmallHaloTask(InpaintTask):
        def analyze_image(self, image, options):
            return analyze_mask(image.pixels, options.mask, options.invert_mask, max_halo=32)

    ramp = np.tile(np.linspace(0.3, 0.9, 400), (400, 1))
    options = InpaintOptions(np.pad(np.ones((360, 360), bool), 20))
    whole, tiled = (
        run_task(SmallHaloTask(), ramp, options, limits, method="classic")
        for limits in (None, create_limits(150))
    )
    assert tiled.solver_result.records[0].tiles > 9
    assert all("one hole" in result.warnings[0] for result in (whole, tiled))
    assert compute_psnr(tiled.pixels, whole.pixels) > 50


def create_memory_limited_task(max_element_count, error=torch.OutOfMemoryError):
    def check_size(z):
        if z.numel() > max_element_count:
            raise error
        return z

    return create_task_with_filter(SuperResolutionTask, check_size)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_out_of_memory_restarts_on_smaller_tiles(error):
    pixels = SCENE[:200, :240]
    result = run_task(create_memory_limited_task(400**2, error), pixels, SuperResolutionOptions())
    assert_converges(result.solver_result.records)
    assert result.solver_result.records[0].tiles > 1
    (warning,) = result.warnings
    assert "smaller tiles" in warning
    assert compute_psnr(result.pixels, super_resolve(pixels)) > 50


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_text"),
    [
        (torch.OutOfMemoryError, DpeError, "out of GPU memory"),
        (RuntimeError("shape mismatch"), RuntimeError, "shape mismatch"),
    ],
)
def test_error_that_smaller_tiles_cannot_fix_is_raised(error, expected_type, expected_text):
    with pytest.raises(expected_type, match=expected_text):
        run_task(create_memory_limited_task(0, error), SCENE[:200, :240], SuperResolutionOptions())


def test_task_without_tiling_support_is_solved_whole():
    task = type("WholeImageTask", (SuperResolutionTask,), {"supports_tiling": False})()
    job = SCENE[:96, :128], SuperResolutionOptions(), create_limits(220)
    records = run_task(task, *job, method="classic").solver_result.records
    assert {record.tiles for record in records} == {1}


def test_progress_counts_the_tiles_of_each_pass():
    events = []
    job = SuperResolutionTask(), Image(SCENE[:96, :128]), SuperResolutionOptions()
    result = restore(*job, reporting=Reporting(on_tile=events.append), limits=create_limits(220))
    tile_count = result.solver_result.records[0].tiles
    expected = [(index, tile_count) for index in range(tile_count + 1)]
    progress = [(event.completed_count, event.tile_count) for event in events]
    assert progress == expected * max(len(events) // len(expected), 1)
    assert events[tile_count].records[0].m_norm == result.solver_result.records[0].m_norm


def test_tiled_image_cannot_be_scored(enable_tiling):
    enable_tiling(220)
    with pytest.raises(DpeError, match=r"tiles.*reference"):
        super_resolve(SCENE[:96, :128], reference=SCENE[:192, :256])


@pytest.mark.parametrize("scale", [1, 3])
def test_planned_tiles_are_near_the_pixel_limit(rng, scale):
    limits = TilingLimits()
    for shape in rng.integers(5000, 20000, (20, 2)) // scale:
        analysis = Analysis(pixels=np.broadcast_to(np.uint8(0), shape), halo=100)
        for halving_count in (0, 1):
            tiles = plan_tiles(analysis, scale, limits, halving_count)
            max_area = max(len(tile.outer[0]) * len(tile.outer[1]) for tile in tiles) * scale**2
            # Cores are rounded up to the alignment.
            assert 0.3 < max_area * 2**halving_count / limits.max_tile_pixels < 1.02
