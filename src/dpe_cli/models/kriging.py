"""The last layer of inpainting: a few steps toward the most likely fill of a local Gaussian model.

The set of known neighbors differs between pixels, so the best linear predictor does too, and
convolutions learn that slowly. Here the network predicts only the local smoothness in each
direction, as the weights w of the energy Σ w (f ∗ x)² over learned filters f.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

FILTER_COUNT = 12
STEP_COUNT = 4

PARAMETER_SCALE = 10
"""Filters and step sizes are stored divided by this, which raises their effective Adam rate."""


class Kriging(nn.Module):
    """Jacobi iterations with momentum on the luminance, for a U-Net of fine width `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Conv2d(width, 4 * FILTER_COUNT, 1, bias=False)
        self.gate.weight.data /= 10
        self.filters = nn.Parameter(_create_second_differences() / PARAMETER_SCALE)
        self.rates = nn.Parameter(torch.full((STEP_COUNT,), 0.3 / PARAMETER_SCALE))
        self.momenta = nn.Parameter(torch.full((STEP_COUNT,), 0.3 / PARAMETER_SCALE))

    def forward(self, features: Tensor, luminance: Tensor, missing: Tensor) -> Tensor:
        """Return the B×4×h×w amount to subtract from the missing pixels.

        Args:
            features: The U-Net's B×width×h×w output.
            luminance: B×4×h×w, with one channel for each pixel of a 2×2 cell.
            missing: The mask in the same layout, with 1 on missing pixels.
        """
        weights = self.gate(features).mul_(2).sigmoid_()
        zero_mean_filters = self.filters - self.filters.mean(dim=(1, 2), keepdim=True)
        filters = _convert_to_cell_filters(PARAMETER_SCALE * zero_mean_filters)
        adjoint = filters.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)
        diagonal = functional.conv2d(weights, adjoint.square(), padding=1).float() + 1e-3
        preconditioner = missing / diagonal
        # bfloat16 has too few digits for the luminance's mean and its detail together.
        with torch.autocast(luminance.device.type, enabled=False):
            padded = functional.pad(luminance, (1, 1, 1, 1), "replicate")
            padded = padded.contiguous(memory_format=torch.channels_last)
            weighted = weights * functional.conv2d(padded, filters).to(weights.dtype)

        total = step = luminance.new_zeros(())
        for index in range(STEP_COUNT):
            if index:
                responses = functional.conv2d(step, filters, padding=1)
                weighted = weighted.addcmul(weights, responses, value=-1)
            gradient = functional.conv2d(weighted, adjoint, padding=1).float()
            rate, momentum = (PARAMETER_SCALE * each[index] for each in (self.rates, self.momenta))
            step = gradient * preconditioner * rate + step * momentum
            total = total + step
        return total


def _convert_to_cell_filters(filters: Tensor) -> Tensor:
    """Rewrite 5×5 filters on pixels as one 3×3 convolution on 2×2 cells, which is far faster."""
    shifted = [functional.pad(filters, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    cells = torch.stack(shifted).view(-1, 3, 2, 3, 2).permute(0, 1, 3, 2, 4)
    return cells.reshape(-1, 3, 3, 4).permute(0, 3, 1, 2)


def _create_second_differences() -> Tensor:
    """Return 5×5 second-difference filters in evenly spaced directions."""
    offsets = torch.arange(-2.0, 3.0)
    angles = torch.arange(FILTER_COUNT).view(-1, 1, 1) * math.pi / FILTER_COUNT

    def create_bilinear_tap(distance: float) -> Tensor:
        dx, dy = offsets - distance * angles.cos(), offsets[:, None] - distance * angles.sin()
        return (1 - dx.abs()).clamp_min(0) * (1 - dy.abs()).clamp_min(0)

    return create_bilinear_tap(0) - (create_bilinear_tap(1.2) + create_bilinear_tap(-1.2)) / 2
