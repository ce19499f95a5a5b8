"""The media that the tests of dehaze and underwater share."""

import torch

from dpe_cli.operators.scattering import Medium


def create_color(red, green, blue):
    """Return a 1×3×1×1 tensor."""
    return torch.tensor([red, green, blue]).view(1, 3, 1, 1)


HAZE = Medium(create_color(0.8, 0.85, 0.9))
SEAWATER = Medium(create_color(0.2, 0.6, 0.7), create_color(2.0, 1.2, 1.0))
