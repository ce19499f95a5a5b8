"""Corrections of underexposure, and of color casts in the sky, in one dehazed thumbnail."""

from dataclasses import replace

import torch
from torch import Tensor

from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.cells import CellStatistics, downsample_to_cells, upsample_like
from dpe_cli.tasks.scattering.color_transform import ColorTransform

MIN_BRIGHTNESS_RATIO, UNDEREXPOSED_BRIGHTNESS_RATIO = 0.72, 0.86
"""The targets for the output's mean over the input's: in general, and under a dim airlight."""

MIDDLE_GRAY = 0.38
TYPICAL_AIRLIGHT = 0.8
WHITE_THRESHOLD = 0.95


def compensate_exposure(
    transform: ColorTransform, radiance: Tensor, thumbnail: Tensor, medium: Medium
) -> ColorTransform:
    """Brighten `transform`: by a gain as far as the highlights allow, and then by the tone curve.

    A camera meters the haze along with the scene, so the recovered `radiance` is too dark.
    """
    input_mean, airlight = thumbnail.mean(), medium.airlight.mean(dim=(0, 2, 3))
    # The camera metered the visible values, which the airlight of thin haze can exceed.
    airlight = airlight.minimum(thumbnail.amax(dim=1).quantile(0.995) + 0.02)
    # A white airlight has not lowered the exposure, so middle gray is a sufficient target.
    # A saturated sky can make a gray airlight appear white, so it raises the threshold.
    saturated_fraction = (thumbnail.amin(dim=1) > WHITE_THRESHOLD).float().mean()
    saturation_weight = (100 * saturated_fraction - 0.5).clamp(0, 1)
    whiteness = ((airlight.mean() - WHITE_THRESHOLD) / 0.04 + 1 - saturation_weight).clamp(0, 1)
    target_mean = MIN_BRIGHTNESS_RATIO * input_mean
    target_mean = target_mean.lerp(target_mean.clamp_max(MIDDLE_GRAY), whiteness)

    output = transform.apply(radiance, thumbnail)
    output_mean = output.mean().clamp_min(1e-3)
    # An airlight that is dim in any channel indicates that the whole image is underexposed.
    underexposure_gain = (UNDEREXPOSED_BRIGHTNESS_RATIO * input_mean / output_mean).minimum(
        TYPICAL_AIRLIGHT / airlight.min().clamp_min(0.1)
    )
    max_gain = 0.97 / output.amax(dim=1).quantile(0.99).clamp_min(0.1)
    gain = (target_mean / output_mean).maximum(underexposure_gain).minimum(max_gain).clamp_min(1)
    transform = replace(transform, matrix=transform.matrix * gain)

    output = transform.apply(radiance, thumbnail)
    curvature = (target_mean - output.mean()) / (output * (1 - output)).mean().clamp_min(1e-3)
    return replace(transform, curvature=transform.curvature + curvature.clamp(0, 1))


def match_airlight_to_sky(medium: Medium, thumbnail: Tensor, transmission: Tensor) -> Medium:
    """Move a tinted airlight toward the color of flat, distant regions, which show the true one.

    An error in the airlight is amplified most there, and would turn the sky brown or green.
    """
    cells, airlight = CellStatistics.from_image(thumbnail), downsample_to_cells(medium.airlight)
    difference = cells.mean - airlight
    flatness = (2 - apply_box_filter(cells.texture) * 200).clamp(0, 1)
    similarity = (2.5 - 10 * difference.abs().mean(dim=1, keepdim=True)).clamp(0, 1)
    haze_density = (3.5 - 5 * downsample_to_cells(transmission)).clamp(0, 1)
    weights = flatness * similarity * haze_density
    # The change is smoothed over a wide radius, so that it leaves no halo at the skyline.
    smoothed = torch.cat([weights * difference, weights], dim=1)
    for _ in range(16):
        smoothed = apply_box_filter(smoothed)
    mean_airlight = airlight.mean(dim=(0, 2, 3))
    tint_weight = (25 * (mean_airlight.max() - mean_airlight.min()) - 1).clamp(0, 1)
    change = 0.8 * tint_weight * smoothed[:, :3] / (smoothed[:, 3:] + 0.1)
    return replace(medium, airlight=medium.airlight + upsample_like(change, thumbnail))


def limit_purple_cast(medium: Medium, thumbnail: Tensor, transmission: Tensor) -> Medium:
    """Tint the airlight so that large, bright regions become no more purple than in the input."""
    input_colors = _compute_regional_mean(thumbnail)
    radiance = _compute_regional_mean(Scattering(medium, transmission).recover_radiance(thumbnail))
    brightness_weight = (5 * radiance.amin(dim=1, keepdim=True) - 1).clamp(0, 1)
    excess = (_compute_purple_cast(radiance) - _compute_purple_cast(input_colors)).clamp_min(0)
    # A change of the airlight changes J by 1 − 1/t times as much.
    sensitivity = _compute_regional_mean(1 / transmission - 1).clamp_min(0.3)
    change = upsample_like(excess * brightness_weight / sensitivity, thumbnail)
    direction = thumbnail.new_tensor([0.4, -0.6, 0.4]).view(1, 3, 1, 1)
    return replace(medium, airlight=medium.airlight + change * direction)


def _compute_regional_mean(values: Tensor) -> Tensor:
    return apply_box_filter(apply_box_filter(downsample_to_cells(values)))


def _compute_purple_cast(colors: Tensor) -> Tensor:
    """Return the amount by which both red and blue exceed green."""
    return (colors[:, ::2].amin(dim=1, keepdim=True) - colors[:, 1:2]).clamp_min(0)
