"""`dpe deblur` without a kernel, and `--save-kernel`."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from skimage import data

from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.kernels import load_kernel
from dpe_cli.tasks.deblur import analysis
from support.files import write_image
from support.metrics import compute_psnr
from tests.helpers import simulate_blur


@pytest.fixture(autouse=True)
def blurred(run_dpe, psf):
    pixels = simulate_blur(data.camera()[60:260, 150:350] / 255, psf, 0.004)[0]
    Image.fromarray(pixels).save("in.png")
    return pixels


@pytest.mark.parametrize("path", ["k.png", "k.tif", "k.npy", "k.txt", "k.CSV"])
def test_saved_kernel_reproduces_the_output(run_dpe, force_local_pass, path):
    force_local_pass(None)
    exit_code, stdout, _ = run_dpe("deblur", "in.png", "--save-kernel", path, "--json")
    summary = json.loads(stdout)
    assert (exit_code, summary["kernel"], summary["warnings"]) == (0, path, [])
    assert summary["blur_spread"] > 2
    options = ["-k", path, "--noise", summary["noise"], "-o", "non_blind.png"]
    assert run_dpe("deblur", "in.png", *options)[0] == 0
    blind, non_blind = (np.asarray(Image.open(each)) for each in ("in_deblur.png", "non_blind.png"))
    assert compute_psnr(non_blind, blind / 255) > 45


def test_given_kernel_is_saved_unchanged(run_dpe):
    assert run_dpe("deblur", "in.png", "-k", "motion:9,30", "--save-kernel", "k.png")[0] == 0
    np.testing.assert_allclose(load_kernel("k.png"), load_kernel("motion:9,30"), atol=1e-5)


def test_kernel_is_plotted_without_being_saved(run_dpe):
    assert run_dpe("deblur", "in.png", "-k", "motion:9,30", "--plot", "p.svg")[0] == 0
    assert "Kernel, " in Path("p.svg").read_text()


def test_kernel_is_never_saved_lossily_or_over_a_file(run_dpe):
    assert run_dpe("deblur", "in.png", "--save-kernel", "k.jpg")[0] == 2
    Path("k.txt").write_text("original")
    assert run_dpe("deblur", "in.png", "--save-kernel", "k.txt")[0] == 1
    assert run_dpe("deblur", "in.png", "--save-kernel", "in.png", "--overwrite")[0] == 1
    assert Path("k.txt").read_text() == "original"


def test_each_file_of_a_directory_gets_its_own_kernel(run_dpe):
    Image.fromarray(data.camera()[:200, 150:350]).save("sharp.png")
    exit_code, _, (warning,) = run_dpe("deblur", ".", "--save-kernel", "kernels", "-q")
    assert exit_code == 0
    assert warning.startswith("dpe: sharp.png: warning: ")
    assert "--kernel" in warning
    assert load_kernel("kernels/sharp_kernel.png").shape == (1, 1)
    assert load_kernel("kernels/in_kernel.png").size > 50


def test_cmyk_channels_share_one_estimate(run_dpe, blurred, monkeypatch):
    estimate_blur = Mock(wraps=analysis.estimate_blur)
    monkeypatch.setattr(analysis, "estimate_blur", estimate_blur)
    write_image("cmyk.tif", ImageFile(np.dstack([255 - blurred] * 4), is_cmyk=True))
    exit_code, _, messages = run_dpe("deblur", "cmyk.tif")
    assert (exit_code, estimate_blur.call_count) == (0, 1)
    assert any("part 2" in line for line in messages)
