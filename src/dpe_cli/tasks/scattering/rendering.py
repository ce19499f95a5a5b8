"""Rendering at full size from the thumbnail's solution, in row chunks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dpe_cli.imaging.image import Array, get_color_channels, replace_color_channels
from dpe_cli.imaging.tensors import to_pixels, to_tensor
from dpe_cli.operators.scattering import MIN_TRANSMISSION, Scattering
from dpe_cli.plugin.results import Solution, TaskResult
from dpe_cli.tasks.scattering.analysis import ScatteringAnalysis
from dpe_cli.tasks.scattering.guided_filter import (
    apply_coefficients,
    fit_coefficients,
    iterate_upsampled_rows,
)
from dpe_cli.tasks.scattering.noise_suppression import detect_flat_regions, extract_noise
from dpe_cli.tasks.scattering.proposer import get_prediction, select_medium

RETAINED_HAZE_FRACTION = 0.2
"""The haze that is kept without a prediction, because haze-lines overcorrect, above all the sky."""


def render_image(analysis: ScatteringAnalysis, solution: Solution) -> TaskResult:
    """Recover and color-correct the radiance of `analysis.original`, keeping alpha and border."""
    if not (weight := _compute_correction_weight(analysis, solution)):
        return TaskResult(analysis.original.copy(), {"mean_transmission": 1.0})

    thumbnail, transmission = _load_tensors(analysis, solution)
    medium_type, prediction = analysis.medium_type, get_prediction(solution.auxiliary)
    medium = select_medium(analysis.get_medium(solution.device), prediction, thumbnail)
    medium = medium_type.refine_medium(medium, thumbnail, transmission)
    radiance = Scattering(medium, transmission).recover_radiance(thumbnail)
    transform = medium_type.estimate_color_transform(radiance, prediction)
    transform = medium_type.refine_color_transform(
        transform.scale_effect(weight), radiance, thumbnail, medium
    )

    exposure, content = analysis.exposure, analysis.original[analysis.region.bounds]
    color = np.empty_like(get_color_channels(content), order="C")
    for rows, chunk, chunk_transmission, maps in _iterate_chunks(
        analysis, thumbnail, transmission, medium.airlight, detect_flat_regions(thumbnail)
    ):
        # The airlight passes through the recovery with a gain of 1, so the noise is added to it.
        airlight = extract_noise(chunk, maps[:, 3:]).add_(maps[:, :3])
        scattering = Scattering(replace(medium, airlight=airlight), chunk_transmission)
        corrected = transform.apply(
            scattering.recover_radiance(chunk), chunk, exposure.bounds[1], analysis.strength
        )
        color[rows] = to_pixels(exposure.denormalize(corrected[:, : color.shape[2]]), color.dtype)
    output = analysis.region.paste_content(
        replace_color_channels(content, color), analysis.original
    )
    return TaskResult(output, {"mean_transmission": float(transmission.mean())})


def render_transmission(analysis: ScatteringAnalysis, solution: Solution) -> Array:
    """Return the H×W float32 transmission with which `render_image` recovers the radiance."""
    output = np.ones(analysis.original.shape[:2], np.float32)
    if not _compute_correction_weight(analysis, solution):
        return output
    thumbnail, transmission = _load_tensors(analysis, solution)
    content = np.empty_like(output[analysis.region.bounds])
    for rows, _, chunk_transmission, _ in _iterate_chunks(analysis, thumbnail, transmission):
        content[rows] = chunk_transmission[0, 0].cpu().numpy()
    return analysis.region.paste_content(content, output)


def _compute_correction_weight(analysis: ScatteringAnalysis, solution: Solution) -> float:
    """Return the predicted haze confidence, or else 1. At 0, the output is the input."""
    if not analysis.strength:
        return 0.0
    prediction = get_prediction(solution.auxiliary)
    return float(prediction.haze_confidence) if prediction else 1.0


def _load_tensors(analysis: ScatteringAnalysis, solution: Solution) -> tuple[Tensor, Tensor]:
    """Return the normalized thumbnail and the transmission to apply, on the solver's device."""
    thumbnail = analysis.exposure.normalize(to_tensor(analysis.pixels, solution.device))
    transmission = to_tensor(solution.pixels, solution.device)
    if get_prediction(solution.auxiliary) is None:
        transmission = RETAINED_HAZE_FRACTION + (1 - RETAINED_HAZE_FRACTION) * transmission
    return thumbnail, transmission


def _iterate_chunks(
    analysis: ScatteringAnalysis, thumbnail: Tensor, transmission: Tensor, *maps: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Yield the bounding box of `analysis.region` at full size, in row chunks.

    Each item has the rows, their normalized RGB values, their `transmission` from the guided
    filter, and the thumbnail-sized `maps`, concatenated and upsampled bilinearly.
    """
    color = get_color_channels(analysis.original[analysis.region.bounds])
    channels = torch.cat([fit_coefficients(thumbnail, transmission), *maps], dim=1)
    for rows, upsampled in iterate_upsampled_rows(channels, *color.shape[:2]):
        chunk = analysis.exposure.normalize(to_tensor(color[rows], thumbnail.device))
        chunk = chunk.expand(-1, 3, -1, -1)
        chunk_transmission = apply_coefficients(upsampled[:, :4], chunk).clamp_(MIN_TRANSMISSION, 1)
        yield rows, chunk, chunk_transmission, upsampled[:, 4:]
