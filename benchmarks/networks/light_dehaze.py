"""Light-DehazeNet (Ullah et al., IEEE TIP 2021)."""

import torch
from torch import Tensor, nn

_LAYERS = [
    # The indices of the input feature maps (0 is the image), the width, and the kernel size.
    ((0,), 8, 1),
    ((1,), 8, 3),
    ((2,), 8, 5),
    ((1, 3), 16, 7),
    ((4,), 16, 3),
    ((5,), 16, 3),
    ((4, 6), 32, 3),
    ((2, 5, 7), 3, 3),
]


class LightDehazeNet(nn.Module):
    """The network, which has 30,187 parameters."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, *(width for _, width, _ in _LAYERS)]
        self.layers = nn.ModuleList(
            nn.Conv2d(sum(widths[index] for index in indices), width, size, padding=size // 2)
            for indices, width, size in _LAYERS
        )

    def forward(self, image: Tensor) -> Tensor:
        features = [image]
        for (indices, _, _), layer in zip(_LAYERS, self.layers, strict=True):
            inputs = [features[index] for index in indices]
            concatenated = torch.cat(inputs, dim=1) if len(inputs) > 1 else inputs[0]
            features.append(layer(concatenated).relu_())
        return (features[-1] * (image - 1)).add_(1).relu_()
