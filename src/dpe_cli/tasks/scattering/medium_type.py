"""The interface of the steps that differ between air and water."""

from abc import ABC, abstractmethod

from torch import Tensor

from dpe_cli.operators.scattering import Medium
from dpe_cli.tasks.scattering.cells import CellStatistics
from dpe_cli.tasks.scattering.color_transform import ColorTransform
from dpe_cli.tasks.scattering.proposer import ScenePrediction


class MediumType(ABC):
    """The estimators and the postprocessing of one type of medium. It has no state.

    Thumbnails and radiances are B×3×H×W. The `refine_` methods improve the appearance of a single
    image (B = 1), and training omits them.
    """

    @abstractmethod
    def estimate_medium(self, thumbnail: Tensor) -> Medium:
        """Estimate a medium with a uniform airlight, without a network."""

    @abstractmethod
    def compute_haze_confidence(
        self, cells: CellStatistics, transmission: Tensor, haze_logit: Tensor
    ) -> Tensor:
        """Return the B×1×1×1 weight of the correction, given a thumbnail's `cells`.

        `transmission` and `haze_logit` are the networks' outputs. The weight is in 0..1.
        """

    @abstractmethod
    def estimate_color_transform(
        self, radiance: Tensor, prediction: ScenePrediction | None
    ) -> ColorTransform:
        """Return the correction of the recovered `radiance`, using any `prediction`."""

    def refine_medium(self, medium: Medium, thumbnail: Tensor, transmission: Tensor) -> Medium:
        """Adjust a `medium` whose airlight has the thumbnail's size. By default it is kept."""
        return medium

    @abstractmethod
    def refine_color_transform(
        self, transform: ColorTransform, radiance: Tensor, thumbnail: Tensor, medium: Medium
    ) -> ColorTransform:
        """Adjust `transform`, for the `radiance` that was recovered from `thumbnail`."""
