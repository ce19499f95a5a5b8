"""The example plugin, installed from its own package."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dpe_cli.io.image_file import ImageFile
from dpe_cli.io.images import read_image
from dpe_cli.io.metadata.color_profiles import SRGB_CHROMATICITIES, create_icc_profile
from support.files import write_image
from support.metrics import compute_psnr
from tests.helpers import to_uint8

EXAMPLE = Path(__file__).parents[2] / "examples" / "dpe-demosaic"


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, directory / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    install = [sys.executable, "-m", "pip", "install", "-q", *offline]
    subprocess.run([*install, "--target", directory / "site", source], check=True)
    return directory / "site"


def sample_mosaic(image, pattern="RGGB"):
    mosaic = np.empty(image.shape[:2])
    for index, color in enumerate(pattern):
        pixels = np.s_[index // 2 :: 2, index % 2 :: 2]
        mosaic[pixels] = image[..., "RGB".index(color)][pixels]
    return to_uint8(mosaic)


def test_example_imports_only_the_plugin_module():
    sources = [path.read_text(encoding="utf-8") for path in EXAMPLE.rglob("*.py")]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    assert [module for module in modules if module.startswith("dpe_cli")] == ["dpe_cli.plugin"]


def test_installed_example_beats_bilinear_interpolation(site_directory, tmp_path, image):
    mosaic = sample_mosaic(image, "GRBG")
    write_image(tmp_path / "in" / "mosaic.png", mosaic)
    process = subprocess.run(
        [
            sys.executable,
            "-m",
            "dpe_cli",
            "demosaic",
            "in",
            "-o",
            "out",
            "--pattern=GRBG",
            "--json",
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "stage 1 learned" in process.stderr
    assert json.loads(process.stdout)["all_met"]
    result = np.asarray(Image.open(tmp_path / "out" / "mosaic.png"))
    np.testing.assert_array_equal(sample_mosaic(result / 255, "GRBG"), mosaic)
    bilinear = cv2.cvtColor(mosaic, cv2.COLOR_BayerGRBG2RGB)
    assert compute_psnr(result, image) > compute_psnr(bilinear, image) + 2


@pytest.mark.parametrize("method", ["ensemble", "classic"])
def test_tiles_agree_with_the_whole_image(
    site_directory, add_site_directory, run_dpe, enable_tiling, image, method
):
    add_site_directory(site_directory)
    write_image(Path("in.png"), sample_mosaic(image))
    options = ["--method", method, "--stages", 3]
    assert run_dpe("demosaic", "in.png", "-o", "whole.png", *options)[0] == 0
    enable_tiling(220)
    _, _, messages = run_dpe("demosaic", "in.png", "-o", "tiled.png", *options)
    assert "tiles" in messages[0]
    whole, tiled = (np.asarray(Image.open(name)) for name in ("whole.png", "tiled.png"))
    assert compute_psnr(tiled, whole) > 50


def test_gray_profile_does_not_reach_the_rgb_output(
    site_directory, add_site_directory, run_dpe, image
):
    add_site_directory(site_directory)
    profile = create_icc_profile(SRGB_CHROMATICITIES, 1.8, True)
    write_image(Path("in.png"), ImageFile(sample_mosaic(image), icc=profile))
    assert read_image(Path("in.png")).icc == profile
    assert run_dpe("demosaic", "in.png", "--method", "classic")[0] == 0
    assert read_image(Path("in_demosaic.png")).icc is None
