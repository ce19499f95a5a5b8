"""Loading the training images, and sampling augmented patches from them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.errors import DpeError
from dpe_cli.imaging.color import LUMA_WEIGHTS
from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels, validate_finite
from dpe_cli.io.formats import FORMATS_BY_SUFFIX
from dpe_cli.io.images import read_rgb_pixels
from dpe_cli.training.degradations import render_random_text

MIN_IMAGE_SIDE = 32

MAX_IMAGE_SIDE = 1536
"""A larger image is downscaled to this side, which bounds its memory and increases sharpness."""


@dataclass(frozen=True)
class BatchSpec:
    """The parameters that all samples of one batch share. A subclass adds a task's own.

    Attributes:
        patch_size: The side of a ground-truth patch, in pixels.
        batch_size: The number of samples.
        is_gray: Whether the patches have one channel instead of three.
        unscaled_probability: The probability that a patch is not resampled.
        alignment: A patch's offset in its image is a multiple of this.
        discard_count: The number of additional patches to sample. That many of about the lowest
            contrast are then discarded, since flat patches contribute little to the gradient.
    """

    patch_size: int
    batch_size: int
    _: KW_ONLY
    is_gray: bool = False
    unscaled_probability: float = 0.55
    alignment: int = 1
    discard_count: int = 0


def find_images(directory: Path) -> list[Path]:
    """Return the image files in `directory` and its subdirectories, sorted by path."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in FORMATS_BY_SUFFIX and not path.name.startswith(".")
    )


def validate_image_count(directory: Path, image_count: int) -> None:
    """Raise `DpeError` unless there is one image for training and one for validation."""
    if image_count < 2:
        raise DpeError(f"{directory} contains {image_count} images; training needs at least 2")


def read_color_channels(path: Path) -> Array:
    """Return a file's finite H×W×1 or H×W×3 pixels in their native dtype. Errors name `path`."""
    try:
        validate_finite(pixels := read_rgb_pixels(path))
    except DpeError as error:
        raise DpeError(f"{path}: ", error.message) from error
    return get_color_channels(pixels)


def load_image(path: Path, max_side: int = MAX_IMAGE_SIDE) -> Array:
    """Return a file as read-only H×W×3 uint8, downscaled if a side exceeds `max_side`."""
    image = convert_dtype(read_color_channels(path), np.uint8)
    height, width = image.shape[:2]
    if min(height, width) < MIN_IMAGE_SIDE:
        raise DpeError(
            f"{path}: the image is {width}×{height} px, smaller than {MIN_IMAGE_SIDE} px on a "
            "side; remove it from the directory"
        )
    if (scale := max_side / max(height, width)) < 1:
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        image = np.atleast_3d(resized)
    return np.broadcast_to(image, (*image.shape[:2], 3))


def load_images(directory: Path) -> list[Array]:
    """Return `load_image` of every image in `directory` and its subdirectories."""
    paths = find_images(directory)
    validate_image_count(directory, len(paths))
    return [load_image(path) for path in paths]


def sample_patches(rng: Generator, images: Sequence[Array], spec: BatchSpec) -> list[Tensor]:
    """Return `spec.batch_size` augmented C×S×S patches in 0..1, from H×W×3 uint8 `images`."""
    indices = rng.integers(len(images), size=spec.batch_size + spec.discard_count)
    patches = [_sample_patch(rng, images[int(index)], spec) for index in indices]
    if spec.discard_count:
        patches.sort(key=lambda patch: _compute_gradient_rms(patch) * rng.lognormal(sigma=0.7))
    return patches[spec.discard_count :]


def apply_random_dihedral_transform(rng: Generator, image: Array) -> Array:
    """Return a view of an H×W or H×W×C `image` under one of the eight flips and rotations."""
    return np.rot90(image[:, :: rng.choice([1, -1])], int(rng.integers(4)))


def _sample_patch(rng: Generator, image: Array, spec: BatchSpec) -> Tensor:
    patch = _crop_at_random_scale(rng, image, spec)
    if rng.random() < 0.025:
        patch = _overlay_text(rng, patch)
    patch = apply_random_dihedral_transform(rng, patch)
    if rng.random() < 0.15:
        patch = patch[..., rng.permutation(3)]
    if rng.random() < 0.3:
        patch = (patch - patch.mean()) * rng.uniform(0.6, 1.4) + patch.mean() + rng.normal(0, 0.05)
    if spec.is_gray:
        patch = (patch * LUMA_WEIGHTS).sum(axis=2, keepdims=True)
    return torch.from_numpy(patch.clip(0, 1).transpose(2, 0, 1).astype(np.float32, order="C"))


def _crop_at_random_scale(rng: Generator, image: Array, spec: BatchSpec) -> Array:
    """Return an S×S×3 float32 crop in 0..1.

    Downscaling removes the image's own JPEG blocks. Upscaling simulates the low sharpness per pixel
    of a high-resolution sensor.
    """
    size, unscaled, alignment = spec.patch_size, spec.unscaled_probability, spec.alignment
    probabilities = [unscaled, 0.82 * (1 - unscaled), 0.18 * (1 - unscaled)]
    scale = rng.choice([1.0, rng.uniform(1, 2), rng.uniform(0.6, 1)], p=probabilities)
    side = min(round(size * scale), *image.shape[:2])
    top, left = (
        rng.integers(extent - side + 1) // alignment * alignment for extent in image.shape[:2]
    )
    crop: Array = image[top : top + side, left : left + side].astype(np.float32) / 255
    if side == size:
        return crop
    interpolation = cv2.INTER_CUBIC if side < size or rng.random() < 0.5 else cv2.INTER_AREA
    return cv2.resize(crop, (size, size), interpolation=interpolation)


def _overlay_text(rng: Generator, patch: Array) -> Array:
    """Draw text on the patch or on a paper-like background, since few photos contain text."""
    text = render_random_text(rng, len(patch))
    alpha = cv2.GaussianBlur(text, (3, 3), rng.uniform(0.2, 0.7))[..., None] / np.float32(255)
    if rng.random() < 0.3:
        return np.asarray(patch + alpha * (rng.random(3) - patch))
    background = rng.uniform(0.7, 1.1) + 0.1 * (patch - patch.mean())
    return np.asarray(background + alpha * (rng.uniform(-0.05, 0.3) - background))


def _compute_gradient_rms(patch: Tensor) -> float:
    return float(patch[0, ::2, ::2].diff().square().mean().sqrt())
