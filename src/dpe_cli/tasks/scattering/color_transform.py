"""The color and tone correction that is applied to the recovered radiance."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

KNEE_WIDTH = 0.15
"""The width of the soft clip's knee, as a fraction of a value's distance from the input."""


@dataclass(frozen=True)
class ColorTransform:
    """The affine map v = M J + b and then the tone curve v + c v (1 − v), for B images.

    Attributes:
        matrix: M, B×3×3.
        offset: b, B×3×1×1.
        curvature: c, B×3×1×1. The curve is monotonic for c in −1..1.
    """

    matrix: Tensor
    offset: Tensor
    curvature: Tensor

    @classmethod
    def create_identity(cls, like: Tensor) -> Self:
        """Return the identity for the batch size, dtype and device of `like`."""
        zeros = like.new_zeros(len(like), 3, 1, 1)
        return cls(torch.eye(3).to(like).expand(len(like), 3, 3), zeros, zeros)

    def scale_effect(self, weight: float) -> Self:
        """Interpolate between the identity, at `weight` 0, and this transform, at 1."""
        matrix = self.create_identity(self.matrix).matrix.lerp(self.matrix, weight)
        return type(self)(matrix, self.offset * weight, self.curvature * weight)

    def apply_affine(self, radiance: Tensor) -> Tensor:
        """Return M J + b for B×3×H×W `radiance`, without clipping."""
        values = torch.baddbmm(self.offset[..., 0], self.matrix, radiance.flatten(2))
        return values.view_as(radiance)

    def apply(
        self, radiance: Tensor, image: Tensor, max_value: float = 1, strength: float = 1
    ) -> Tensor:
        """Apply the affine map, a soft clip to 0..`max_value`, and the tone curve.

        Args:
            radiance: J, B×3×H×W.
            image: The input from which `radiance` was recovered.
            max_value: The upper end of the output range.
            strength: The output's position on the line from `image` (0) to the full result (1).
        """
        values = apply_soft_clip(self.apply_affine(radiance), image, max_value)
        values = torch.addcmul(values, values * (max_value - values), self.curvature / max_value)
        if strength == 1:
            return values
        values = image.lerp(values, strength)
        return values if strength < 1 else apply_soft_clip(values, image, max_value)


def apply_soft_clip(values: Tensor, image: Tensor, max_value: float) -> Tensor:
    """Compress `values` into 0..`max_value`, keeping some of the detail that clipping would remove.

    The knee widens with a value's distance from `image`, so an unchanged value stays unchanged.
    """
    change, excess = values - image, values - max_value
    knee = torch.addcmul(change.new_tensor(1e-14), change, change, value=KNEE_WIDTH**2)
    toe, shoulder = (torch.addcmul(knee, term, term).sqrt_() for term in (values, excess))
    return torch.add(toe.new_tensor(max_value / 2), toe - shoulder, alpha=0.5)
