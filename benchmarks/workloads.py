"""The workloads of the speed benchmark, each with its peers."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import restoration

import dpe_cli
from benchmarks.cases import Case, Peer, list_images, read_float_image
from benchmarks.networks import PeerNetwork
from benchmarks.networks.five_a_plus import FiveAPlus
from benchmarks.networks.imdn import IMDN
from benchmarks.networks.light_dehaze import LightDehazeNet
from benchmarks.networks.spandrel_models import DPIR, SWINIR_LIGHT_X4, USRNET_TINY
from benchmarks.suites import PEERS, inpaint
from benchmarks.suites.deblur import create_blur_case, load_levin_kernel
from benchmarks.suites.super_resolution import create_downsampling_case, get_scale
from dpe_cli.imaging.image import Array
from dpe_cli.io.kernels import load_kernel
from dpe_cli.tasks.super_resolution.task import SCALES
from support.degradations import MASK_DEGRADATIONS, SCATTERING_MEDIA, add_noise, apply_scattering

WORKLOAD_NAMES = [
    "deblur",
    "blind",
    "denoise",
    *MASK_DEGRADATIONS,
    *(f"x{scale}" for scale in SCALES),
    *SCATTERING_MEDIA,
]

NOISE_SIGMA = 10 / 255
"""The level of the Gaussian noise of `denoise`."""

MAX_GENERATED_MEGAPIXELS = 4.1
"""A larger case is tiled from one of this size, because generating it directly takes many GB."""


@dataclass(frozen=True)
class Workload:
    """A case, with the implementations to time on it.

    Attributes:
        case: The input.
        function: The task's function in `dpe_cli`.
        peers: Classical methods, by display name.
        networks: Other methods' networks, by display name.
    """

    case: Case
    function: Callable[..., Array]
    peers: Mapping[str, Peer] = field(default_factory=dict)
    networks: Mapping[str, PeerNetwork] = field(default_factory=dict)

    def run_function(self, **options: object) -> Array:
        """Call `function` on the case, with the keyword arguments `options`."""
        return self.function(self.case.pixels, **self.case.array_options, **options)


def create_workload(
    data_directory: Path,
    name: str,
    megapixels: float,
    is_gray: bool = False,
    kernel_source: str | None = None,
) -> Workload:
    """Create a workload on a mosaic of CBSD68 images.

    Args:
        data_directory: The directory that contains `cbsd68/` and `levin/`.
        name: One of `WORKLOAD_NAMES`.
        megapixels: The approximate size of the output.
        is_gray: Whether the image is gray instead of RGB.
        kernel_source: The kernel of `deblur` and `blind`, as for `--kernel`. The default is
            Levin's fourth.
    """
    # A scratch must span the whole image, so it cannot be tiled.
    if megapixels > MAX_GENERATED_MEGAPIXELS and name != "scratch":
        base = create_workload(
            data_directory, name, MAX_GENERATED_MEGAPIXELS, is_gray, kernel_source
        )
        return replace(base, case=_tile_case(base.case, megapixels))

    create_scene = partial(_create_mosaic, data_directory, is_gray)
    height, width = _compute_image_size(megapixels)
    if name in ("deblur", "blind"):
        kernel = load_kernel(kernel_source or load_levin_kernel(data_directory, 4))
        sharp = create_scene(height + kernel.shape[0] - 1, width + kernel.shape[1] - 1)
        case = create_blur_case(sharp, kernel, seed=0)
        if name == "blind":
            return Workload(replace(case, array_options={}), dpe_cli.deblur)
        networks = {"DPIR": DPIR, "USRNet-tiny": USRNET_TINY}
        return Workload(case, dpe_cli.deblur, {"Wiener": PEERS["wiener"]}, networks)
    if name == "denoise":
        scene = create_scene(height, width)
        case = Case(name, add_noise(scene, NOISE_SIGMA, seed=0), scene)
        peers = {"non-local means": _denoise_non_local_means, "wavelet": _denoise_wavelet}
        return Workload(case, dpe_cli.denoise, peers)
    if name in MASK_DEGRADATIONS:
        case = inpaint.create_mask_case(name, create_scene(height, width), seed=0)
        return Workload(case, dpe_cli.inpaint, inpaint.PEERS)
    if name in SCATTERING_MEDIA:
        case = Case(name, *apply_scattering(create_scene(height, width), name))
        if name == "underwater":
            networks = {"FiveA+": PeerNetwork(lambda _size: FiveAPlus())}
            return Workload(case, dpe_cli.underwater, {}, networks)
        peers = {} if is_gray else {"dark channel": PEERS["dark-channel"]}
        networks = {"Light-DehazeNet": PeerNetwork(lambda _size: LightDehazeNet())}
        return Workload(case, dpe_cli.dehaze, peers, networks)

    scale = int(name.removeprefix("x"))
    scene = create_scene(*(side // scale // 8 * 8 * scale for side in (height, width)))
    case = create_downsampling_case("bicubic", scale, scene, seed=0)
    networks = {"IMDN": PeerNetwork(lambda _size: IMDN(scale))}
    if scale == 4:
        networks["SwinIR-light"] = SWINIR_LIGHT_X4
    function = partial(dpe_cli.super_resolve, scale=scale)
    return Workload(case, function, {"Lanczos": PEERS["lanczos"]}, networks)


def _denoise_non_local_means(case: Case) -> Array:
    """Run OpenCV's non-local means with its default windows."""
    strength = 255 * NOISE_SIGMA
    if case.pixels.ndim == 2:
        return cv2.fastNlMeansDenoising(case.pixels, None, strength) / 255
    return cv2.fastNlMeansDenoisingColored(case.pixels, None, strength, strength) / 255


def _denoise_wavelet(case: Case) -> Array:
    """Run scikit-image's BayesShrink, which requires PyWavelets."""
    is_rgb = case.pixels.ndim == 3
    channel_axis = 2 if is_rgb else None
    return restoration.denoise_wavelet(case.pixels, convert2ycbcr=is_rgb, channel_axis=channel_axis)


def _compute_image_size(megapixels: float) -> tuple[int, int]:
    """Return the height and width of a 3:2 image, rounded up to multiples of 8."""
    height = 8 * math.ceil(math.sqrt(megapixels * 1e6 / 1.5) / 8)
    return height, 8 * math.ceil(megapixels * 1e6 / height / 8)


def _create_mosaic(data_directory: Path, is_gray: bool, height: int, width: int) -> Array:
    """Tile the landscape images of CBSD68, which all have the same size, to `height`×`width`."""
    images = map(read_float_image, list_images(data_directory, "cbsd68"))
    tiles = [image for image in images if image.shape[0] < image.shape[1]]
    row_count = math.ceil(height / tiles[0].shape[0])
    column_count = math.ceil(width / tiles[0].shape[1])
    tile_cycle = itertools.cycle(tiles)
    rows = [np.hstack(list(itertools.islice(tile_cycle, column_count))) for _ in range(row_count)]
    mosaic = np.vstack(rows)[:height, :width]
    return mosaic.mean(axis=2) if is_gray else mosaic


def _tile_case(case: Case, megapixels: float) -> Case:
    """Repeat the input and any mask up to `megapixels` of output. The ground truth becomes 0."""
    scale = get_scale(case)
    height, width = (side // scale for side in _compute_image_size(megapixels))

    def tile_array(array: Array) -> Array:
        if array.shape[:2] != case.pixels.shape[:2]:
            return array
        repeats = math.ceil(height / array.shape[0]), math.ceil(width / array.shape[1]), 1
        return np.tile(array, repeats[: array.ndim])[:height, :width].copy()

    output_shape = (height * scale, width * scale, *case.ground_truth.shape[2:])
    return replace(
        case,
        pixels=tile_array(case.pixels),
        ground_truth=np.broadcast_to(0.0, output_shape),
        array_options={name: tile_array(array) for name, array in case.array_options.items()},
    )
