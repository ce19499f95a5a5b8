"""IMDN (Hui, Gao, Yang and Wang, ACM Multimedia 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 64
DISTILLED_WIDTH = 16
BLOCK_COUNT = 6


def _create_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding="same")


class DistillationBlock(nn.Module):
    """Four convolutions that each distill 16 channels, then contrast-aware channel attention."""

    def __init__(self) -> None:
        super().__init__()
        remaining_width = WIDTH - DISTILLED_WIDTH
        self.layers = nn.ModuleList(
            _create_conv(width, WIDTH) for width in (WIDTH, remaining_width, remaining_width)
        )
        self.last_layer = _create_conv(remaining_width, DISTILLED_WIDTH)
        self.attention = nn.Sequential(
            _create_conv(WIDTH, 4, 1), nn.ReLU(), _create_conv(4, WIDTH, 1), nn.Sigmoid()
        )
        self.fusion = _create_conv(WIDTH, WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        distilled, remaining = [], features
        for layer in self.layers:
            output = functional.leaky_relu_(layer(remaining), 0.05)
            distilled.append(output[:, :DISTILLED_WIDTH])
            remaining = output[:, DISTILLED_WIDTH:]
        concatenated = torch.cat([*distilled, self.last_layer(remaining)], dim=1)
        mean = concatenated.mean(dim=(2, 3), keepdim=True)
        std = (concatenated - mean).square_().mean(dim=(2, 3), keepdim=True).sqrt()
        return self.fusion(concatenated.mul_(self.attention(mean + std))).add_(features)


class IMDN(nn.Module):
    """The network, which has 694,404 parameters at a `scale` of 2."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.head = _create_conv(3, WIDTH)
        self.blocks = nn.ModuleList(DistillationBlock() for _ in range(BLOCK_COUNT))
        self.fusion = nn.Sequential(
            _create_conv(BLOCK_COUNT * WIDTH, WIDTH, 1),
            nn.LeakyReLU(0.05, inplace=True),
            _create_conv(WIDTH, WIDTH),
        )
        self.tail = nn.Sequential(_create_conv(WIDTH, 3 * scale**2), nn.PixelShuffle(scale))

    def forward(self, image: Tensor) -> Tensor:
        features = [self.head(image)]
        for block in self.blocks:
            features.append(block(features[-1]))
        return self.tail(self.fusion(torch.cat(features[1:], dim=1)).add_(features[0]))
