"""FiveA+ (Jiang et al., BMVC 2023), without the output that only its training uses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 16


def _create_pointwise_conv(in_channels: int, out_channels: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 1, bias=bias)


class MultiBranchColorModule(nn.Module):
    """Normalizes three of four channel groups separately, and adds their sum to the fourth."""

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                _create_pointwise_conv(WIDTH // 4, WIDTH, bias=False),
                nn.InstanceNorm2d(WIDTH, affine=True),
                _create_pointwise_conv(WIDTH, WIDTH // 4, bias=False),
            )
            for _ in range(3)
        )

    def forward(self, features: Tensor) -> Tensor:
        *groups, last_group = features.chunk(4, dim=1)
        outputs = [branch(group) for branch, group in zip(self.branches, groups, strict=True)]
        return torch.cat([*outputs, sum(outputs, last_group)], dim=1)


class PyramidPoolingModule(nn.Module):
    """Fuses the features with their averages over blocks of 128, 64 and 32 px."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.levels = nn.ModuleList(
            nn.Sequential(nn.AvgPool2d(side), _create_pointwise_conv(WIDTH, 1), nn.ReLU())
            for side in (128, 64, 32)
        )
        self.fusion = nn.Conv2d(WIDTH + 3, WIDTH, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.head(features).relu_()
        size = features.shape[2:]
        levels = [functional.interpolate(level(features), size) for level in self.levels]
        return self.fusion(torch.cat([*levels, features], dim=1)).tanh_()


class SpatialFrequencyModule(nn.Module):
    """Transforms magnitude and phase separately, and blends their inverse FFT into the input."""

    def __init__(self) -> None:
        super().__init__()
        self.magnitude_branch, self.phase_branch = (
            nn.Sequential(
                _create_pointwise_conv(WIDTH, 2 * WIDTH),
                nn.LeakyReLU(0.1, inplace=True),
                _create_pointwise_conv(2 * WIDTH, WIDTH),
            )
            for _ in range(2)
        )
        self.fusion = _create_pointwise_conv(WIDTH, WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        magnitude = self.magnitude_branch(features.abs()).float()
        phase = self.phase_branch(features.angle()).float()
        spectrum = torch.complex(magnitude * phase.cos(), magnitude * phase.sin())
        spatial = torch.fft.irfft2(spectrum, features.shape[2:]).abs_().to(features.dtype)
        return self.fusion(features.lerp(spatial, 0.1))


class FiveAPlus(nn.Module):
    """The network, for B×3×H×W images of at least 128×128 px."""

    def __init__(self) -> None:
        super().__init__()
        self.head, self.tail = _create_pointwise_conv(3, WIDTH), _create_pointwise_conv(WIDTH, 3)
        self.color, self.pyramid = MultiBranchColorModule(), PyramidPoolingModule()
        self.body = nn.Sequential(
            SpatialFrequencyModule(),
            nn.ReLU(inplace=True),
            _create_pointwise_conv(WIDTH, WIDTH),
            MultiBranchColorModule(),
        )
        self.pixel_attention = nn.Sequential(
            _create_pointwise_conv(WIDTH, 2),
            nn.ReLU(inplace=True),
            _create_pointwise_conv(2, 1),
            nn.Sigmoid(),
        )

    def forward(self, image: Tensor) -> Tensor:
        features = self.head(image)
        features = self.body(self.color(features).add_(self.pyramid(features)))
        return self.tail(features.mul_(self.pixel_attention(features)).relu_())
