"""The two problems of the blind model. Both have the data term f = ½‖x − y‖²."""

from dataclasses import replace
from typing import ClassVar, override

import torch
from torch import Tensor

from dpe_cli.models.base import StagedModel
from dpe_cli.models.blind import BlindNetwork
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.inference import DEVICE_LIMITS, NetworkProposer
from dpe_cli.models.unrolled import CONDITIONING_SIZE
from dpe_cli.operators.fidelity import LeastSquaresFidelity
from dpe_cli.operators.mask import Identity
from dpe_cli.plugin.problem import TaskProblem
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Proposal
from dpe_cli.solver.schedule import SolverConfig

GAIN = 8.0
"""See `InputEncoder.gain`."""

REFERENCE_NOISE = 10 / 255
"""The noise level whose conditioning value is 0."""

MAX_DIFFERENCE, MAX_RMS_DIFFERENCE = 6.0, 0.7
"""The guard's limits on z − x⁰, which is twice the change of the image."""


class BlindProblem(TaskProblem):
    """The base class of both problems.

    Args:
        y: The B×C×H×W image, with ordinary exposure in 0..1. It is also x⁰.
        conditioning: B×4: the logarithm of a given noise level, whether there is one, whether
            blur is removed, and 0.

    Attributes:
        max_stage_count: The number of the model's first stages that run, or None for all.
        halo: The context of a network tile, in grid cells.
    """

    max_stage_count: ClassVar[int | None] = None
    halo: ClassVar[int]

    def __init__(self, y: Tensor, conditioning: Tensor) -> None:
        super().__init__(LeastSquaresFidelity(Identity(), y), y)
        self._conditioning = conditioning

    @override
    def get_classic_config(self) -> SolverConfig:
        """Return a prior that barely changes y, which is the safe result after a rejection."""
        prior = CauchyGradientPrior(weight=1e-5, sharpness=300)
        return SolverConfig(
            prior, mu=0, eta=0.25, gradient_tolerance=0.05 / 255, max_inner_iterations=100
        )

    @override
    def create_proposer(self, model: StagedModel, allow_self_ensemble: bool) -> NetworkProposer:
        x = self.initial_estimate
        encoder = _BlindEncoder(self._conditioning, x.new_full((1, 1, 1, 1), GAIN), x[:, :1])
        limits = replace(DEVICE_LIMITS[x.device.type], halo=self.halo)
        proposer = NetworkProposer(BlindNetwork.require_type(model), encoder, limits=limits)
        proposer.stage_count = min(self.max_stage_count or proposer.stage_count, len(model.nets))
        return proposer

    @override
    def validate_proposal(self, proposal: Proposal) -> bool:
        max_squared_distance = proposal.value.numel() * MAX_RMS_DIFFERENCE**2
        return self.is_near_initial_estimate(proposal.value, MAX_DIFFERENCE, max_squared_distance)


class DenoisingProblem(BlindProblem):
    """Removes noise and compression artifacts, and keeps any blur.

    Args:
        y: The B×C×H×W image.
        noise: The standard deviation of the noise to remove, where white is 1: one number, or B
            values. With None or a negative value, the model judges the noise by itself.
    """

    max_stage_count = 2
    halo = 8

    def __init__(self, y: Tensor, noise: Tensor | float | None = None) -> None:
        if not isinstance(noise, Tensor):
            noise = y.new_full((len(y),), -1 if noise is None else noise)
        is_given = (noise >= 0).float()
        level = is_given * ((noise.clamp_min(0) + 1 / 255) / REFERENCE_NOISE).log()
        zeros = torch.zeros_like(noise)
        super().__init__(y, torch.stack([level, is_given, zeros - 1, zeros], dim=1))


class LocalBlurProblem(BlindProblem):
    """Removes noise, and blur that may vary over the frame, from the B×C×H×W image `y`."""

    halo = 24

    def __init__(self, y: Tensor) -> None:
        conditioning = y.new_zeros(1, CONDITIONING_SIZE)
        conditioning[:, 2].fill_(1)
        super().__init__(y, conditioning)


class _BlindEncoder(InputEncoder):
    """Provides ẋ − xᵏ. The four channels on the grid are unused."""

    @override
    def build_features(
        self, warm_start: Tensor, previous: Tensor, side_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        height, width = warm_start.shape[-2:]
        return warm_start - previous, warm_start.new_zeros(1, 4, height // 2, width // 2)
