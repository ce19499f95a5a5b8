"""Generate depth and sky pseudo-labels for `dpe train dehaze` and `dpe train underwater`.

    pip install transformers
    python examples/label_depth.py INDOOR_DIRECTORY DIRECTORY...

Each DIRECTORY has its images in `rgb/` or `truth/`, and receives `depth/` and `sky/`.
INDOOR_DIRECTORY has indoor images in `rgb/` and their measured depth in `depth/`. Two linear probes
are fitted to DINOv2's patch features: one to the measured depth, and one to the patches that a
heuristic confidently classifies as sky or as not sky.
"""

__lazy_modules__ = ["transformers"]

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers import Dinov2Model

INPUT_SIZE = 224
PATCH_SIZE = 14
GRID_SIZE = INPUT_SIZE // PATCH_SIZE
LABEL_SIZE = 256
STEP_COUNT = 800
BATCH_SIZE = 12


def read_square_image(path, size, flags=cv2.IMREAD_COLOR_RGB):
    """Read an image as a C×size×size float tensor in [0, 1]."""
    pixels = cv2.resize(cv2.imread(str(path), flags), (size, size), interpolation=cv2.INTER_AREA)
    normalized = np.atleast_3d(pixels) / np.iinfo(pixels.dtype).max
    return torch.from_numpy(normalized).float().movedim(2, 0)


@torch.no_grad()
def extract_patch_features(paths):
    """Return DINOv2's features of N images, with shape N×patches×channels."""
    model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = ((read_square_image(path, INPUT_SIZE)[None] - mean) / std for path in paths)
    return torch.cat([model(image).last_hidden_state[:, 1:] for image in images])


def fit_probe(probe, features, compute_loss):
    """Train and freeze `probe`. `compute_loss` takes a batch's predictions and image indices."""
    optimizer = torch.optim.AdamW(probe.parameters(), 1e-3, weight_decay=0.3)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=STEP_COUNT)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(features), (BATCH_SIZE,))
        compute_loss(probe(features[indices])[..., 0], indices).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return probe.eval().requires_grad_(False)


def fit_depth_probe(features, depth_paths):
    """Return a probe that predicts log depth, up to an additive constant for each image."""
    depths = [read_square_image(path, GRID_SIZE, cv2.IMREAD_UNCHANGED) for path in depth_paths]
    targets = (torch.stack(depths).flatten(1) + 0.05).log()

    def compute_loss(predictions, indices):
        return (predictions - targets[indices]).var(dim=1).mean()

    probe = nn.Sequential(nn.Dropout(0.1), nn.Linear(features.shape[2], 1))
    return fit_probe(probe, features, compute_loss)


def classify_sky_patches(path):
    """Return a heuristic label for each patch: 1 for sky, 0 for not sky, NaN if uncertain."""
    image = read_square_image(path, 4 * GRID_SIZE)
    red, green, blue = mean = functional.avg_pool2d(image, 4)
    std = (functional.avg_pool2d(image.square(), 4) - mean.square()).mean(dim=0).abs().sqrt()
    is_candidate = (std < 0.03) & (blue > 0.5) & (blue > red - 0.03) & (blue > green - 0.03)
    labels = torch.full((GRID_SIZE, GRID_SIZE), torch.nan)
    labels[(blue < 0.25) | (std > 0.12)] = labels[GRID_SIZE * 3 // 4 :] = 0
    labels[:4][is_candidate[:4].cummin(dim=0).values] = 1
    return labels.flatten()


def fit_sky_probe(features, labels):
    """Return a probe that predicts the logit of sky. NaN `labels` are ignored."""

    def compute_loss(logits, indices):
        is_labeled = labels[indices].isfinite()
        return functional.binary_cross_entropy_with_logits(
            logits[is_labeled], labels[indices][is_labeled]
        )

    return fit_probe(nn.Linear(features.shape[2], 1), features, compute_loss)


def upsample_joint_bilateral(patch_maps, image):
    """Upsample maps on the patch grid to the size of `image`, which guides their edges."""
    size, window_size = image.shape[-1], 5
    scale = size // GRID_SIZE
    patches = torch.cat([functional.adaptive_avg_pool2d(image, GRID_SIZE), patch_maps])[None]
    padded = functional.pad(patches, [window_size // 2] * 4, "replicate")
    neighbors = functional.unfold(padded, window_size)
    neighbors = neighbors.view(patches.shape[1], window_size**2, GRID_SIZE, 1, GRID_SIZE, 1)
    pixels = image.view(3, 1, GRID_SIZE, scale, GRID_SIZE, scale)
    pixel_offsets = (torch.arange(scale) + 0.5) / scale - 0.5
    squared_offsets = (torch.arange(window_size)[:, None] - window_size // 2 - pixel_offsets) ** 2
    squared_distances = squared_offsets[:, None, :, None] + squared_offsets[None, :, None, :]
    spatial_cost = squared_distances.flatten(0, 1)[:, None, :, None] / 1.3
    color_cost = (neighbors[:3] - pixels).abs().sum(dim=0) / 0.09
    weights = (-spatial_cost - color_cost).softmax(dim=0)
    return (neighbors[3:] * weights).sum(dim=1).view(-1, size, size)


def compute_sky_posterior(sky, image):
    """Refine the `sky` probability with color histograms, to exclude roofs and branches."""
    prior = 0.85 * torch.from_numpy(cv2.GaussianBlur(sky.numpy(), None, 5))
    bins = ((image * 11.99).long() * torch.tensor([144, 12, 1])[:, None, None]).sum(dim=0)
    sky_likelihood, ground_likelihood = (
        bins.flatten().bincount(mask.flatten())[bins] / (mask.sum() + 1) for mask in (sky, 1 - sky)
    )
    evidence = prior * sky_likelihood + (1 - prior) * ground_likelihood
    return prior * sky_likelihood / (evidence + 1e-9)


def grow_sky_region(sky, image):
    """Extend `sky` over adjacent pixels of its local color. An unlabeled rim would train halos."""
    for sigma in (10, 6, 3):
        weighted = torch.cat([image * sky, sky[None]]).movedim(0, 2).contiguous().numpy()
        blurred = cv2.GaussianBlur(weighted, None, sigma)
        sky_color = torch.from_numpy(blurred[..., :3] / (blurred[..., 3:] + 1e-6)).movedim(2, 0)
        similarity = (1.4 - (image - sky_color).abs().mean(dim=0) / 0.1).clamp(0, 1)
        sky = sky.maximum(similarity * torch.from_numpy(12 * blurred[..., 3] - 0.5).clamp(0, 1))
    return sky


def apply_median_filter(values):
    """Return the 5×5 median of an H×W tensor."""
    return torch.from_numpy(cv2.medianBlur(values.numpy(), 5))


def write_labels(image_path, log_depth, sky_logit):
    """Write an image's labels. Depth is 0 at the nearest ground and 1 at the farthest."""
    sky, depth = sky_logit.sigmoid(), log_depth.exp()
    ground_depth = depth[sky < 0.5] if (sky < 0.5).sum() > GRID_SIZE else depth
    near, far = ground_depth.quantile(torch.tensor([0.02, 0.98]))
    depth = ((depth - near) / (far - near)).clamp(0, 1).lerp(torch.ones(1), sky)
    image = read_square_image(image_path, LABEL_SIZE)
    patch_maps = torch.stack([depth, sky]).view(2, GRID_SIZE, GRID_SIZE)
    depth, sky = upsample_joint_bilateral(patch_maps, image)
    sky = (3 * compute_sky_posterior((2 * sky - 0.5).clamp(0, 1), image) - 1.5).clamp(0, 1)
    labels = {
        "depth": apply_median_filter(depth),
        "sky": grow_sky_region(apply_median_filter(sky), image),
    }
    for name, values in labels.items():
        (output_directory := image_path.parents[1] / name).mkdir(exist_ok=True)
        pixels = (values * 255).round().byte().numpy()
        cv2.imwrite(str(output_directory / f"{image_path.stem}.png"), pixels)


def main(indoor_directory, *directories):
    """Fit both probes, and label every image in `directories`."""
    torch.manual_seed(0)
    indoor_paths = sorted(indoor_directory.glob("rgb/*"))
    paths = [
        path
        for directory in directories
        for path in sorted([*directory.glob("rgb/*"), *directory.glob("truth/*")])
    ]
    indoor_features, features = extract_patch_features(indoor_paths), extract_patch_features(paths)
    depth_probe = fit_depth_probe(indoor_features, sorted(indoor_directory.glob("depth/*")))
    indoor_sky_labels = torch.zeros(len(indoor_paths), GRID_SIZE**2)
    sky_labels = torch.stack([*map(classify_sky_patches, paths), *indoor_sky_labels])
    sky_probe = fit_sky_probe(torch.cat([features, indoor_features]), sky_labels)
    for path, patch_features in zip(paths, features, strict=True):
        write_labels(path, depth_probe(patch_features)[:, 0], sky_probe(patch_features)[:, 0])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
