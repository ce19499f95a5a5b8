"""Water as a scattering medium (Berman, Treibitz and Avidan, BMVC 2017)."""

from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.tasks.scattering.cells import CellStatistics
from dpe_cli.tasks.scattering.color_transform import ColorTransform
from dpe_cli.tasks.scattering.haze_lines import estimate_transmission
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.proposer import ScenePrediction
from dpe_cli.tasks.scattering.water.color_correction import (
    estimate_color_correction,
    limit_warm_cast,
)

CLEAR_LOGIT = -1.5
"""The correction fades out between a logit of 0 and this one."""

_BLUE_OVER_RED = [0.11, 0.15, 0.17, 0.28, 0.41, 0.46, 0.65, 1.0]
_BLUE_OVER_GREEN = [0.46, 0.55, 0.63, 0.79, 0.95, 1.09, 1.12, 1.27]


def create_jerlov_attenuations() -> Tensor:
    """Return the 8×3×1×1 attenuations of Jerlov's water types, from open ocean to turbid coast."""
    ratios = 1 / torch.tensor([_BLUE_OVER_RED, _BLUE_OVER_GREEN, [1.0] * 8]).T
    return (ratios / ratios.amin(dim=1, keepdim=True))[..., None, None]


class Water(MediumType):
    """Water, which attenuates each channel at its own rate and tints the illumination."""

    @override
    def estimate_medium(self, thumbnail: Tensor) -> Medium:
        cells = CellStatistics.from_image(thumbnail)
        airlight = _estimate_airlight(cells)
        attenuation = _estimate_attenuation(cells, airlight)
        return Medium(airlight, attenuation ** cells.compute_colorfulness())

    @override
    def compute_haze_confidence(
        self, cells: CellStatistics, transmission: Tensor, haze_logit: Tensor
    ) -> Tensor:
        return (1 - haze_logit / CLEAR_LOGIT).clamp(0, 1)

    @override
    def estimate_color_transform(
        self, radiance: Tensor, prediction: ScenePrediction | None
    ) -> ColorTransform:
        return estimate_color_correction(radiance, prediction)

    @override
    def refine_color_transform(
        self, transform: ColorTransform, radiance: Tensor, thumbnail: Tensor, medium: Medium
    ) -> ColorTransform:
        return limit_warm_cast(transform, radiance, thumbnail)


def _estimate_airlight(cells: CellStatistics) -> Tensor:
    """Return the color of open water, which is smooth, bright, low in red and often at the top."""
    red, green_or_blue = cells.mean[:, :1], cells.mean[:, 1:].amax(dim=1, keepdim=True)
    row_bias = torch.linspace(0.1, 0, red.shape[2]).to(red)[:, None]
    scores = 0.5 * (green_or_blue - red) + 0.2 * green_or_blue - 10 * cells.texture
    return cells.compute_softmax_color((apply_box_filter(scores) + row_bias) / 0.03)


def _estimate_attenuation(cells: CellStatistics, airlight: Tensor) -> Tensor:
    """Average the water types, weighting those whose radiance is gray in textured regions."""
    attenuations = create_jerlov_attenuations().to(airlight)
    batch_size, type_count = len(airlight), len(attenuations)
    image, texture = (functional.avg_pool2d(values, 2) for values in (cells.mean, cells.texture))
    # All pairs of an image and a water type are restored as one batch.
    images = image.repeat_interleave(type_count, dim=0)
    media = Medium(
        airlight.repeat_interleave(type_count, dim=0), attenuations.repeat(batch_size, 1, 1, 1)
    )
    scattering = Scattering(media, estimate_transmission(images, media).transmission)
    radiances = scattering.recover_radiance(images).clamp_(0, 1)
    radiances = radiances.view(batch_size, type_count, *image.shape[1:])
    weights = ((texture + 1e-4) / (texture + 1e-4).sum(dim=(2, 3), keepdim=True))[:, None]
    color_casts = (radiances * weights).sum(dim=(3, 4)).std(dim=2)
    type_weights = (-color_casts / 0.01).softmax(dim=1)
    logarithm: Tensor = torch.tensordot(type_weights, attenuations.log(), dims=1)
    return (logarithm - logarithm.amin(dim=1, keepdim=True)).exp()
