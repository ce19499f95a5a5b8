"""Inpainting as a problem for the solver."""

from functools import cached_property
from typing import override

import torch
from torch import Tensor, nn

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.filters import apply_box_filter, pixel_unshuffle_2x
from dpe_cli.imaging.interpolation import interpolate_push_pull
from dpe_cli.imaging.tensors import to_mask_tensor
from dpe_cli.imaging.tiles import Tile
from dpe_cli.models.base import StagedModel
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.inference import IDENTITY_TRANSFORMS, SELF_ENSEMBLE_TRANSFORMS, NetworkProposer
from dpe_cli.models.kriging import Kriging
from dpe_cli.models.unrolled import CONDITIONING_SIZE
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.mask import Mask
from dpe_cli.plugin.problem import PaperSchedule, TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Proposal
from dpe_cli.solver.schedule import SolverConfig
from dpe_cli.tasks.inpaint.analysis import InpaintAnalysis

DETAIL_GAIN = 8.0


class InpaintProblem(TaskProblem):
    """f = ½‖M (x − y)‖², with the known pixels fixed and the others interpolated as x⁰.

    Args:
        y: The B×C×H×W normalized images. Unknown pixels must be finite, and have no effect.
        known: The B×1×H×W boolean mask M.
        exposure: The normalization that `extract_image` undoes. The default is the identity.
        coarse: The `coarse` argument of `interpolate_push_pull`, for a tile.
    """

    def __init__(
        self,
        y: Tensor,
        known: Tensor,
        exposure: Exposure | None = None,
        coarse: Tensor | None = None,
    ) -> None:
        self._known, self._exposure = known, exposure or Exposure()
        filled = interpolate_push_pull(y, known.float(), coarse)
        bounds = self._exposure.bounds
        super().__init__(LeastSquaresFidelity(Mask(known), filled), filled, bounds, known)

    @override
    def get_classic_config(self) -> SolverConfig:
        prior = CauchyGradientPrior(weight=0.0075, sharpness=40)
        eta = prior.weak_convexity
        return SolverConfig(
            prior, mu=0, eta=eta, gradient_tolerance=eta / 255, max_inner_iterations=100
        )

    @override
    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> NetworkProposer:
        x = self.initial_estimate
        conditioning = x.new_zeros(len(x), CONDITIONING_SIZE)
        conditioning[:, 1].fill_(x.shape[1] / 2 - 1)  # Gray or RGB.
        encoder = _InpaintEncoder(conditioning, x.new_full((1, 1, 1, 1), DETAIL_GAIN), self._known)
        transforms = SELF_ENSEMBLE_TRANSFORMS if allow_self_ensemble else IDENTITY_TRANSFORMS
        return _InpaintProposer(model, encoder, transforms)

    @override
    def get_paper_schedule(self) -> PaperSchedule:
        return PaperSchedule(
            (20, 1.5), 0.035, sharpness=100, stage_count=30, is_luminance_only=True
        )

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        return self.is_near_initial_estimate(
            proposal.value, 4 * self._exposure.bounds[1], self._max_squared_distance
        )

    @override
    def extract_image(self, x: Tensor) -> Tensor:
        return self._exposure.denormalize(x)

    @cached_property
    def _max_squared_distance(self) -> float:
        x = self.initial_estimate
        missing_count = x.shape[1] * int((~self._known).count_nonzero())
        # The constant allows a mask of a few pixels to change them from white to black.
        return missing_count * (2 * float(x.var()) + 0.01) + 50 * self._exposure.bounds[1] ** 2


class _InpaintEncoder(InputEncoder):
    """Provides the known pixels' detail, since ẋ − xᵏ is 0, and the mask of missing pixels."""

    @override
    def build_features(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        detail = (warm_start - apply_box_filter(warm_start)).mul_(side_input)
        return detail, pixel_unshuffle_2x(1 - side_input)


class _InpaintProposer(NetworkProposer):
    """Changes only the missing pixels. The encoder's `side_input` is the mask of known pixels."""

    @override
    def compute_residual(
        self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool
    ) -> Tensor:
        residual = super().compute_residual(index, warm_start, previous, is_last)
        return residual.mul_((~self.encoder.side_input).to(warm_start.dtype))

    @override
    def refine_residual(
        self,
        network: nn.Module,
        residual: Tensor,
        features: Tensor,
        warm_start: Tensor,
        side_input: Tensor,
    ) -> Tensor:
        """Apply the kriging layer to the luminance, if the weights have one."""
        if not isinstance(network.kriging, Kriging):
            return residual
        luminance, missing = (
            pixel_unshuffle_2x(each).contiguous(memory_format=torch.channels_last)
            for each in (DETAIL_GAIN * warm_start.mean(dim=1, keepdim=True), 1 - side_input)
        )
        colors = torch.unflatten(residual.float(), 1, (3, 4))
        change: Tensor = network.kriging(
            features, luminance - missing * colors.mean(dim=1), missing
        )
        return (colors + change[:, None]).flatten(1, 2)


def build_tile_problem(analysis: InpaintAnalysis, y: Tensor, tile: Tile) -> InpaintProblem:
    """Return the problem of the 1×C×H×W tile `y` of the atlas. Its unknown pixels may be NaN."""
    exposure, coarse = analysis.exposure, None
    known = to_mask_tensor(tile.extract(analysis.known_mask), y.device)
    if not tile.is_full_image(analysis.pixels.shape):
        coarse = exposure.normalize(analysis.coarse_interpolation.extract(tile).to(y.device))
    return InpaintProblem(exposure.normalize(torch.where(known, y, 0)), known, exposure, coarse)
