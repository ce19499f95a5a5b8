"""Synthetic degradations: blur, camera faults, masks, downsampling and scattering.

Inputs are H×W or H×W×3 float arrays in [0, 1]. No function uses dpe's own forward operators, so an
error in an operator cannot cancel between the degradation and the restoration.
"""

__lazy_modules__ = ["dpe_cli.training.kernels"]

import io
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike
from PIL import Image
from PIL.Image import Resampling
from scipy import ndimage, signal

from dpe_cli.imaging.image import Array, convert_dtype
from dpe_cli.training.kernels import create_shake_kernel, smooth_kernel


class DegradedImage(NamedTuple):
    """Degraded uint8 pixels, and the float image that restoration should recover."""

    pixels: Array
    ground_truth: Array


class BlurredImage(NamedTuple):
    """The fields of `DegradedImage`, and the kernel to pass to non-blind deblurring."""

    pixels: Array
    ground_truth: Array
    kernel: Array


class MaskedImage(NamedTuple):
    """The fields of `DegradedImage`, and the H×W mask that is True at missing pixels."""

    pixels: Array
    ground_truth: Array
    mask: Array


# Noise and compression


def add_noise(image: Array, sigma: float, seed: int, dtype: DTypeLike = np.uint8) -> Array:
    """Add Gaussian noise of standard deviation `sigma` (white is 1), and quantize to `dtype`."""
    return convert_dtype(image + np.random.default_rng(seed).normal(0, sigma, image.shape), dtype)


def compress_jpeg(pixels: Array, quality: int) -> Array:
    """Return uint8 `pixels` after a JPEG round trip at `quality`."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


# Blur


def sample_shake_kernel(rng: np.random.Generator, extent: float | None = None) -> Array:
    """Sample a camera-shake kernel `extent` px long, by default in the range of Levin's kernels."""
    return smooth_kernel(create_shake_kernel(rng, extent or rng.uniform(9, 24)), 0.5)


def convolve_valid(sharp: Array, kernel: Array) -> tuple[Array, Array]:
    """Return the convolution without padding, and the region of `sharp` that is aligned with it."""
    channel_kernel = kernel.reshape(kernel.shape + (1,) * (sharp.ndim - 2))
    blurred = signal.fftconvolve(sharp, channel_kernel, "valid", axes=(0, 1))
    top, left = ((side - 1) // 2 for side in kernel.shape)
    return blurred, sharp[top : top + blurred.shape[0], left : left + blurred.shape[1]]


def blur_image(sharp: Array, kernel: Array, sigma: float = 0.01, seed: int = 0) -> DegradedImage:
    """Apply `convolve_valid`, then `add_noise`."""
    blurred, ground_truth = convolve_valid(sharp, kernel)
    return DegradedImage(add_noise(blurred, sigma, seed), ground_truth)


# Camera faults: violations of the linear blur model

_CAMERA_NOISE_SIGMA = 0.005
_CAMERA_GAMMA = 2.2
_LIGHT_SOURCE_COUNT = 12


def blur_with_saturation(sharp: Array, kernel: Array, seed: int) -> BlurredImage:
    """Overexpose by a third, add small light sources of 2 to 20 times white, blur and clip."""
    radiance = sharp * 4 / 3
    rows, columns = np.indices(sharp.shape[:2])
    light_sources = np.random.default_rng(seed).uniform(
        (0, 0, 1.5, 2), (*sharp.shape[:2], 5, 20), (_LIGHT_SOURCE_COUNT, 4)
    )
    for row, column, radius, intensity in light_sources:
        radiance[np.hypot(rows - row, columns - column) < radius] = intensity
    return _blur_radiance(radiance, kernel, seed, gamma=1)


def blur_with_gamma(sharp: Array, kernel: Array, seed: int) -> BlurredImage:
    """Blur in linear light, and encode the result with a gamma of 2.2."""
    return _blur_radiance(sharp**_CAMERA_GAMMA, kernel, seed, _CAMERA_GAMMA)


def blur_with_jpeg(sharp: Array, kernel: Array, seed: int) -> BlurredImage:
    """Blur, and compress as JPEG at quality 85."""
    pixels, ground_truth = blur_image(sharp, kernel, _CAMERA_NOISE_SIGMA, seed)
    return BlurredImage(compress_jpeg(pixels, 85), ground_truth, kernel)


def blur_with_kernel_error(sharp: Array, kernel: Array, seed: int) -> BlurredImage:
    """Blur with `kernel`, but return it rotated by 3° and with about 20% error in each value."""
    rotated = ndimage.rotate(kernel, 3, reshape=False, order=1)
    perturbed = rotated * np.random.default_rng(seed).lognormal(0, 0.2, kernel.shape)
    pixels, ground_truth = blur_image(sharp, kernel, _CAMERA_NOISE_SIGMA, seed)
    return BlurredImage(pixels, ground_truth, perturbed / perturbed.sum())


def _blur_radiance(radiance: Array, kernel: Array, seed: int, gamma: float) -> BlurredImage:
    """Blur linear `radiance`, then clip and gamma-encode both the result and its ground truth."""
    blurred, ground_truth = (
        image.clip(0, 1) ** (1 / gamma) for image in convolve_valid(radiance, kernel)
    )
    return BlurredImage(add_noise(blurred, _CAMERA_NOISE_SIGMA, seed), ground_truth, kernel)


type CameraFault = Callable[[Array, Array, int], BlurredImage]
"""A function of a sharp image, a kernel and a seed."""

CAMERA_FAULTS: dict[str, CameraFault] = {
    "clipped": blur_with_saturation,
    "jpeg": blur_with_jpeg,
    "gamma": blur_with_gamma,
    "wrong-kernel": blur_with_kernel_error,
}


# Masks

_OVERLAY_TEXT = "Quick brown foxes jump over the lazy dog " * 3


def apply_mask(image: Array, mask: Array) -> MaskedImage:
    """Quantize `image` to uint8, and set it to 0 where the H×W `mask` is True."""
    pixels = convert_dtype(image, np.uint8).copy()
    pixels[mask] = 0
    return MaskedImage(pixels, image, mask)


def mask_random_pixels(image: Array, seed: int = 0, *, percent: float) -> MaskedImage:
    """Mask each pixel independently, with a probability of `percent` / 100."""
    return apply_mask(image, np.random.default_rng(seed).random(image.shape[:2]) < percent / 100)


def mask_holes(image: Array, _seed: int = 0, *, diameter: int) -> MaskedImage:
    """Mask disks of `diameter` px on a square lattice with a spacing of 128 px."""
    rows, columns = np.indices(image.shape[:2]) % 128 - 63.5
    return apply_mask(image, np.hypot(rows, columns) < diameter / 2)


def mask_text(image: Array, _seed: int = 0) -> MaskedImage:
    """Mask lines of text with a spacing of 40 px."""
    overlay = np.zeros(image.shape[:2], np.uint8)
    for baseline in range(28, len(overlay), 40):
        cv2.putText(overlay, _OVERLAY_TEXT, (4, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    return apply_mask(image, overlay > 127)


def mask_scratch(image: Array, _seed: int = 0) -> MaskedImage:
    """Mask the main diagonal with a line 5 px wide."""
    overlay = np.zeros(image.shape[:2], np.uint8)
    return apply_mask(image, cv2.line(overlay, (0, 0), overlay.shape[::-1], 1, 5) > 0)


MASK_DEGRADATIONS: dict[str, Callable[[Array, int], MaskedImage]] = {
    **{
        f"mask-{percent}": partial(mask_random_pixels, percent=percent)
        for percent in (20, 40, 60, 80, 90)
    },
    **{f"holes-{diameter}": partial(mask_holes, diameter=diameter) for diameter in (16, 32, 64)},
    "text": mask_text,
    "scratch": mask_scratch,
}
"""Functions of an image and a seed, by name."""


# Downsampling

GAUSSIAN_SIGMA_PER_SCALE = 0.6
"""The standard deviation of `downsample_gaussian`, in low-resolution pixels."""

type Downsampler = Callable[[Array, int], Array]
"""A function of an image and a scale that divides its height and width."""


def resample_image(image: Array, up_factor: int, down_factor: int, method: Resampling) -> Array:
    """Resize by `up_factor` / `down_factor` with Pillow's antialiased `method`, in float32.

    The boundary is symmetric, so that `Resampling.BICUBIC` equals MATLAB's `imresize`.
    """
    padding, margin = 4 * down_factor, 4 * up_factor
    padded = np.pad(np.atleast_3d(image), [(padding, padding)] * 2 + [(0, 0)], "symmetric")
    size = [side * up_factor // down_factor for side in padded.shape[1::-1]]
    channels = [
        Image.fromarray(channel.astype(np.float32)).resize(size, method)
        for channel in np.moveaxis(padded, 2, 0)
    ]
    resized = np.dstack(channels)[margin:-margin, margin:-margin]
    return resized if image.ndim == 3 else resized[..., 0]


def downsample_bicubic(image: Array, scale: int) -> Array:
    """Downsample with an antialiased bicubic filter."""
    return resample_image(image, 1, scale, Resampling.BICUBIC)


def downsample_area(image: Array, scale: int) -> Array:
    """Downsample by averaging blocks of `scale`×`scale` pixels."""
    return resample_image(image, 1, scale, Resampling.BOX)


def downsample_lanczos(image: Array, scale: int) -> Array:
    """Downsample with an antialiased Lanczos filter."""
    return resample_image(image, 1, scale, Resampling.LANCZOS)


def downsample_aliased(image: Array, scale: int) -> Array:
    """Downsample with OpenCV's Lanczos interpolation, which has no antialiasing filter."""
    return cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_LANCZOS4)


def downsample_gaussian(image: Array, scale: int) -> Array:
    """Blur with a Gaussian of σ = 0.6 × `scale`, and sample at the output pixels' centers."""
    blurred = ndimage.gaussian_filter(image, GAUSSIAN_SIGMA_PER_SCALE * scale, axes=(0, 1))
    shift = [-(scale - 1) / 2] * 2 + [0] * (image.ndim - 2)
    return ndimage.shift(blurred, shift, mode="reflect")[::scale, ::scale]


def downsample_image(
    image: Array,
    scale: int,
    seed: int = 0,
    *,
    downsampler: Downsampler = downsample_bicubic,
    noise_level: float = 0,
    jpeg_quality: int | None = None,
) -> DegradedImage:
    """Crop `image` to a multiple of `scale`, downsample, add noise, and optionally compress.

    `noise_level` is the standard deviation in 8-bit levels.
    """
    ground_truth = image[: len(image) // scale * scale, : image.shape[1] // scale * scale]
    pixels = add_noise(downsampler(ground_truth, scale), noise_level / 255, seed)
    if jpeg_quality:
        pixels = compress_jpeg(pixels, jpeg_quality)
    return DegradedImage(pixels, ground_truth)


DOWNSAMPLING_DEGRADATIONS: dict[str, Callable[[Array, int, int], DegradedImage]] = {
    "bicubic": downsample_image,
    "area": partial(downsample_image, downsampler=downsample_area),
    "lanczos": partial(downsample_image, downsampler=downsample_lanczos),
    "aliased": partial(downsample_image, downsampler=downsample_aliased),
    "area-jpeg": partial(downsample_image, downsampler=downsample_area, jpeg_quality=75),
    "lanczos-jpeg": partial(downsample_image, downsampler=downsample_lanczos, jpeg_quality=75),
    "area-noise": partial(downsample_image, downsampler=downsample_area, noise_level=3),
    "lanczos-noise-jpeg": partial(
        downsample_image, downsampler=downsample_lanczos, noise_level=3, jpeg_quality=75
    ),
    "gaussian": partial(downsample_image, downsampler=downsample_gaussian),
}
"""Functions of an image, a scale and a seed, by name."""


# Scattering

SCATTERING_MEDIA = {
    "dehaze": ((0.8, 0.82, 0.85), (1, 1, 1)),
    "underwater": ((0.1, 0.5, 0.6), (2.5, 1.1, 1)),
}
"""A typical RGB airlight and the channels' relative attenuation coefficients, by task name."""


def apply_scattering(scene: Array, task_name: str) -> DegradedImage:
    """Apply the medium of `task_name`, with transmission from 0.3 (top) to 0.75 (bottom)."""
    airlight, attenuation = (np.float32(values) for values in SCATTERING_MEDIA[task_name])
    base_transmission = np.linspace(0.3, 0.75, len(scene), dtype=np.float32)[:, None, None]
    observed = airlight + base_transmission**attenuation * (np.atleast_3d(scene) - airlight)
    if scene.ndim == 2:
        observed = observed.mean(axis=2)
    return DegradedImage(convert_dtype(observed, np.uint8), scene)
