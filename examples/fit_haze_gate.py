"""Fit and print `COEFFICIENTS` of `dpe_cli.tasks.scattering.haze.gate`, for the shipped weights.

    python examples/fit_haze_gate.py CLEAR_DIRECTORY HAZY_DIRECTORY

CLEAR_DIRECTORY has the layout that `dpe train dehaze` reads. HAZY_DIRECTORY has real hazy photos.
"""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.models.registry import ModelDescriptor
from dpe_cli.models.weights import load_weights
from dpe_cli.plugin.unrolling import run_stages
from dpe_cli.tasks.scattering.analysis import analyze_scattering
from dpe_cli.tasks.scattering.cells import CellStatistics
from dpe_cli.tasks.scattering.haze.gate import compute_features
from dpe_cli.tasks.scattering.haze.medium import Air
from dpe_cli.tasks.scattering.haze.training import DehazeTraining
from dpe_cli.tasks.scattering.problem import ScatteringProblem
from dpe_cli.tasks.scattering.thumbnail import THUMBNAIL_SIDE
from dpe_cli.tasks.scattering.training import create_clear_sample
from dpe_cli.tasks.scattering.training_data import load_scenes, sample_crops, sample_smooth_noise
from dpe_cli.training.patches import BatchSpec, find_images, load_image

REAL_CROP_COUNT = 12
REAL_HAZE_WEIGHT = 4
FULL_WEIGHT_GAIN = 6
"""Synthetic haze has a lower weight if dehazing gains fewer decibels than this."""


class Sample(NamedTuple):
    """A 3×h×w `thumbnail` of a `kind`, and its `ground_truth` if its haze is synthetic."""

    kind: str
    thumbnail: torch.Tensor
    ground_truth: torch.Tensor | None = None


def add_plain_background(rng, image):
    """Replace 40% to 97% of a clear 3×S×S `image` with a backdrop, snow or a sky."""
    size = image.shape[-1]
    axis = torch.linspace(-1, 1, size)
    if rng.random() < 0.3:
        color = torch.full((3, 1, 1), min(rng.uniform(0.88, 1.08), 1.0))
    else:
        blue = rng.choice([rng.normal(0, 0.04), rng.uniform(0, 0.35)])
        color = rng.uniform(0.35, 0.95) * torch.tensor([-2 * blue, -blue, 0]).float().exp()
    clouds = sum(sample_smooth_noise(rng, size, count) / count for count in (2, 4, 8, 16, 32))
    shading = clouds * max(rng.uniform(-0.2, 0.3), 0) + axis[:, None] * rng.normal(0, 0.06)
    background = (color.view(3, 1, 1) * (1 + shading * (rng.random() < 0.85))).clamp(0, 1)

    outline = sum(sample_smooth_noise(rng, size, count) * count**-0.8 for count in (3, 8, 24))
    if rng.random() < 0.6:  # An isolated subject.
        columns, rows = axis - rng.normal(0, 0.2), axis[:, None] - rng.normal(0.1, 0.2)
        field = torch.hypot(columns * rng.uniform(0.6, 1.4), rows) + 0.2 * outline
    else:  # Ground below a horizon.
        field = outline * rng.uniform(0, 0.15) - axis[:, None]
    threshold = field.quantile(math.exp(rng.uniform(math.log(0.03), math.log(0.6))))
    return background.lerp(image, (150 * (threshold - field)).sigmoid())


def analyze_photo(kind, pixels):
    """Yield the thumbnail that `dehaze` solves, unless it leaves `pixels` unchanged beforehand."""
    analysis = analyze_scattering(np.ascontiguousarray(pixels), Air(), 1)
    if analysis.strength:
        yield Sample(kind, analysis.exposure.normalize(to_tensor(analysis.pixels))[0])


def generate_samples(rng, clear_directory, hazy_directory):
    """Yield each clear photo, variants of it without and with haze, and crops of real haze."""
    for scene in load_scenes(clear_directory):
        yield from analyze_photo("clear", scene.image)
        clear_crop, hazy_crop = sample_crops(rng, [scene], BatchSpec(THUMBNAIL_SIDE, 2))
        if (selector := rng.random()) < 0.4:
            image = add_plain_background(rng, clear_crop.image)
            yield Sample("clear, plain background", create_clear_sample(rng, image).observed)
        elif selector < 0.6:
            image = clear_crop.image ** rng.uniform(0.6, 0.9)
            yield Sample("clear, high-key", create_clear_sample(rng, image).observed)
        elif selector < 0.72:
            yield from analyze_photo("clear, gray", scene.image.mean(axis=2).astype(np.uint8))
        if (sample := DehazeTraining().degrade_crop(rng, hazy_crop)).has_haze:
            yield Sample("synthetic haze", sample.observed, sample.ground_truth)
    for path in find_images(hazy_directory):
        pixels = load_image(path, 4 * THUMBNAIL_SIDE)
        for _ in range(REAL_CROP_COUNT):
            top, bottom, left, right = (rng.random(4) ** 2 * 0.15 * min(pixels.shape[:2])).astype(
                int
            )
            crop = pixels[top : len(pixels) - bottom, left : pixels.shape[1] - right]
            yield from analyze_photo("real haze", crop[:, :: rng.choice([-1, 1])])


@torch.no_grad()
def evaluate_sample(model, sample):
    """Run the networks, and return the sample's features and its weight in the fit."""
    thumbnail = sample.thumbnail[None]
    problem = ScatteringProblem(thumbnail, Air(), apply_haze_confidence=False)
    *_, (transmission, prediction) = run_stages(problem, model)
    cells = CellStatistics.from_image(thumbnail)
    features = compute_features(cells, transmission, prediction.haze_logit)[0]
    if sample.ground_truth is None:
        return features, REAL_HAZE_WEIGHT if sample.kind == "real haze" else 1
    input_error, output_error = (
        functional.mse_loss(image[0], sample.ground_truth)
        for image in (thumbnail, problem.render_thumbnail(transmission, prediction))
    )
    return features, float(
        (10 * (input_error / output_error).log10() / FULL_WEIGHT_GAIN).clamp(0, 1)
    )


def fit_logistic_regression(features, labels, weights):
    """Return the coefficients of N×F `features`, by Newton's method with a small ridge penalty."""
    coefficients, ridge = np.zeros(features.shape[1]), np.diag(2 * features.var(axis=0))
    for _ in range(20):
        probabilities = 1 / (1 + np.exp(-features @ coefficients))
        hessian = features.T * weights * probabilities * (1 - probabilities) @ features + ridge
        gradient = features.T @ (weights * (probabilities - labels)) + ridge @ coefficients
        coefficients -= np.linalg.solve(hessian, gradient)
    return coefficients


def main(clear_directory, hazy_directory):
    """Print the coefficients, and the quantiles of the fitted log odds for each kind of sample."""
    model = load_weights(ModelDescriptor("dehaze").get_path(), torch.device("cpu"))
    samples = generate_samples(np.random.default_rng(0), clear_directory, hazy_directory)
    rows = [(sample.kind, *evaluate_sample(model, sample)) for sample in samples]
    kinds, features, weights = map(np.array, zip(*rows, strict=True))
    coefficients = fit_logistic_regression(features, np.char.endswith(kinds, "haze"), weights)
    print("COEFFICIENTS =", tuple(coefficients.round(3).tolist()))
    for kind in np.unique(kinds):
        logits = features[kinds == kind] @ coefficients
        print(
            f"{kind}: {len(logits)} samples, 5%, 50%, 95%:", np.quantile(logits, [0.05, 0.5, 0.95])
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
