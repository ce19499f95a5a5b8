"""Air as a scattering medium."""

from typing import override

from torch import Tensor

from dpe_cli.operators.scattering import Medium
from dpe_cli.tasks.scattering.cells import CellStatistics, estimate_haze_airlight
from dpe_cli.tasks.scattering.color_transform import ColorTransform
from dpe_cli.tasks.scattering.haze.gate import compute_haze_confidence
from dpe_cli.tasks.scattering.haze.postprocessing import (
    compensate_exposure,
    limit_purple_cast,
    match_airlight_to_sky,
)
from dpe_cli.tasks.scattering.medium_type import MediumType
from dpe_cli.tasks.scattering.proposer import ScenePrediction


class Air(MediumType):
    """Haze, in which all channels have the same transmission."""

    @override
    def estimate_medium(self, thumbnail: Tensor) -> Medium:
        return Medium(estimate_haze_airlight(CellStatistics.from_image(thumbnail)))

    @override
    def compute_haze_confidence(
        self, cells: CellStatistics, transmission: Tensor, haze_logit: Tensor
    ) -> Tensor:
        return compute_haze_confidence(cells, transmission, haze_logit)

    @override
    def estimate_color_transform(
        self, radiance: Tensor, prediction: ScenePrediction | None
    ) -> ColorTransform:
        return ColorTransform.create_identity(radiance)

    @override
    def refine_medium(self, medium: Medium, thumbnail: Tensor, transmission: Tensor) -> Medium:
        medium = match_airlight_to_sky(medium, thumbnail, transmission)
        return limit_purple_cast(medium, thumbnail, transmission)

    @override
    def refine_color_transform(
        self, transform: ColorTransform, radiance: Tensor, thumbnail: Tensor, medium: Medium
    ) -> ColorTransform:
        return compensate_exposure(transform, radiance, thumbnail, medium)
