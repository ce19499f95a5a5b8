"""The image formation model of haze and water: I = t J + (1 − t) A."""

from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor

from dpe_cli.operators.fidelity import Operator, Weight

MIN_TRANSMISSION = 0.08
"""A lower transmission is never inverted, since that would amplify only noise."""


@dataclass(frozen=True)
class Medium:
    """The optical properties of air or water.

    Attributes:
        airlight: A, the color at infinite depth: B×3×1×1, or B×3×H×W if it varies.
        attenuation: B×3×1×1 exponents of at least 1: a channel's transmission is t to this power.
            None stands for air, where all are 1.
    """

    airlight: Tensor
    attenuation: Tensor | None = None


class Scattering(Operator):
    """The affine map from the scene radiance J to the image I, for a B×1×H×W `transmission` t."""

    def __init__(self, medium: Medium, transmission: Tensor) -> None:
        self.airlight = medium.airlight
        self.channel_transmission = (
            transmission
            if medium.attenuation is None
            else (transmission.log() * medium.attenuation).exp_()
        )

    @override
    def apply(self, x: Tensor) -> Tensor:
        return torch.lerp(self.airlight, x, self.channel_transmission)

    @override
    def apply_adjoint(self, y: Tensor) -> Tensor:
        return y * self.channel_transmission

    @override
    def compute_lipschitz(self, measurement: Tensor) -> float:
        return float(self.channel_transmission.max()) ** 2

    @override
    def apply_proximal_step(self, anchor: Tensor, measurement: Tensor, weight: Weight) -> Tensor:
        gradient = self.apply_adjoint(self.apply(anchor) - measurement)
        return anchor - gradient / (self.channel_transmission.square() + weight)

    def recover_radiance(self, image: Tensor) -> Tensor:
        """Return J = (I − A)/t + A, with t raised to `MIN_TRANSMISSION`."""
        transmission = self.channel_transmission.clamp_min(MIN_TRANSMISSION)
        return torch.addcdiv(self.airlight, image - self.airlight, transmission)
