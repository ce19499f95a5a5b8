"""The training data of haze and water: whole images with their depth, sky and real observation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array
from dpe_cli.training.patches import BatchSpec, find_images, load_image, validate_image_count

MAX_SCENE_SIDE = 384

_SIDECAR_DIRECTORIES = {"rgb": ("depth", "sky"), "truth": ("input", "depth", "sky")}
"""For a directory name, the sibling directories that may have a file with an image's stem."""


@dataclass(frozen=True)
class Scene:
    """One clear image and its sidecar files, as uint8 arrays of the same height and width.

    Attributes:
        image: H×W×3.
        depth: H×W, where white is the farthest.
        sky: H×W, where white is sky.
        observed: H×W×3, the same view through real haze or water, if the scene is a pair.
        sampling_weight: The reciprocal of the number of images in the scene's directory, so that
            all directories are sampled equally often.
    """

    image: Array
    depth: Array | None
    sky: Array | None
    observed: Array | None
    sampling_weight: float


@dataclass(frozen=True)
class SceneCrop:
    """A crop of a `Scene`, resized to S×S, in 0..1.

    Attributes:
        image: 3×S×S.
        depth: 1×S×S, from 0 at the nearest point to 1 at the farthest. It is synthetic if the scene
            has none.
        sky: 1×S×S. It is 0 if the scene has no sky mask.
        observed: 3×S×S if the scene is a pair.
    """

    image: Tensor
    depth: Tensor
    sky: Tensor
    observed: Tensor | None


def load_scenes(directory: Path) -> list[Scene]:
    """Read every image in `directory` and its subdirectories, grouped with its sidecar files."""
    paths = find_images(directory)
    paths_by_stem = {(path.parent, path.stem): path for path in paths}
    sidecars = {path: _find_sidecars(path, paths_by_stem) for path in paths}
    sidecar_paths = {path for group in sidecars.values() for path in group.values()}
    image_paths = [path for path in paths if path not in sidecar_paths]
    for path in image_paths:
        _reject_orphaned_sidecar(path)
    validate_image_count(directory, len(image_paths))
    counts = Counter(path.parent for path in image_paths)
    return [_load_scene(path, sidecars[path], 1 / counts[path.parent]) for path in image_paths]


def sample_crops(rng: Generator, scenes: Sequence[Scene], spec: BatchSpec) -> list[SceneCrop]:
    """Return `spec.batch_size` random crops, each of which covers most of its scene."""
    weights = np.array([scene.sampling_weight for scene in scenes])
    indices = rng.choice(len(scenes), spec.batch_size, p=weights / weights.sum())
    return [_sample_crop(rng, scenes[int(index)], spec.patch_size) for index in indices]


def sample_smooth_noise(rng: Generator, size: int, knot_count: int) -> Tensor:
    """Return 1×`size`×`size`, interpolated from `knot_count`² standard normal values."""
    knots = rng.standard_normal((knot_count, knot_count), np.float32)
    return torch.from_numpy(cv2.resize(knots, (size, size), interpolation=cv2.INTER_CUBIC))[None]


def _find_sidecars(path: Path, paths_by_stem: Mapping[tuple[Path, str], Path]) -> dict[str, Path]:
    """Return the sidecar files of `path`, by the name of their directory."""
    keys = {
        name: (path.parent.with_name(name), path.stem)
        for name in _SIDECAR_DIRECTORIES.get(path.parent.name, ())
    }
    return {name: paths_by_stem[key] for name, key in keys.items() if key in paths_by_stem}


def _reject_orphaned_sidecar(path: Path) -> None:
    """Raise `DpeError` if `path`, which no image uses as a sidecar, is in a sidecar directory."""
    for name, sidecar_names in _SIDECAR_DIRECTORIES.items():
        if path.parent.name in sidecar_names and (sibling := path.parent.with_name(name)).is_dir():
            raise DpeError(
                f"{path} has no image with the same stem in {sibling}; add one, or remove the file"
            )


def _load_scene(path: Path, sidecars: Mapping[str, Path], sampling_weight: float) -> Scene:
    image = np.ascontiguousarray(load_image(path, MAX_SCENE_SIDE))
    layers = {}
    for name, sidecar_path in sidecars.items():
        layer = np.ascontiguousarray(load_image(sidecar_path, MAX_SCENE_SIDE))
        if name == "input" and layer.shape != image.shape:
            raise DpeError(f"{sidecar_path} and {path} differ in shape; resize one of the pair")
        layers[name] = layer if name == "input" else cv2.resize(layer[..., 0], image.shape[1::-1])
    return Scene(
        image, layers.get("depth"), layers.get("sky"), layers.get("input"), sampling_weight
    )


def _sample_crop(rng: Generator, scene: Scene, size: int) -> SceneCrop:
    height, width = scene.image.shape[:2]
    if scene.observed is None:
        min_fraction = max(0.55, min(0.85 * size / min(height, width), 1))
    else:  # A pair's ground truth was color-corrected for the whole frame.
        min_fraction = 0.8
    row_count, column_count = (
        round(side * rng.uniform(min_fraction, 1)) for side in (height, width)
    )
    top, left = rng.integers(height - row_count + 1), rng.integers(width - column_count + 1)
    is_flipped, rotation_count = rng.random() < 0.5, int(rng.choice(4, p=[0.94, 0.02, 0.02, 0.02]))

    def crop_layer(layer: Array) -> Tensor:
        crop = layer[top : top + row_count, left : left + column_count]
        crop = np.atleast_3d(cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA))
        crop = np.rot90(crop[:, ::-1] if is_flipped else crop, rotation_count)
        return torch.from_numpy(crop.transpose(2, 0, 1).astype(np.float32, order="C")) / 255

    if scene.depth is None:  # A synthetic depth increases toward the top.
        depth = torch.linspace(1, 0, size)[:, None] + 0.3 * sample_smooth_noise(rng, size, 4)
    else:
        depth = crop_layer(scene.depth)
    return SceneCrop(
        crop_layer(scene.image),
        (depth - depth.min()) / (depth.max() - depth.min() + 1e-3),
        torch.zeros_like(depth) if scene.sky is None else crop_layer(scene.sky),
        None if scene.observed is None else crop_layer(scene.observed),
    )
