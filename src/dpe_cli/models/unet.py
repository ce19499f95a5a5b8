"""The three-level U-Net that the unrolled and the scene networks share."""

from torch import Tensor, nn

from dpe_cli.models.base import StateDict, Widths

GRID_MULTIPLE = 4
"""The height and width of a U-Net's input must be multiples of this."""


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions with a ReLU between them, and a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Map B×width×h×w features to the same shape."""
        residual: Tensor = self.second(self.first(features).relu_())
        return residual.add_(features)


class UNet(nn.Module):
    """The encoder and decoder. A subclass applies `head` and `coarse`, and adds output layers.

    For speed, the input is a grid that is coarser than the image, with pixels stacked as channels.
    """

    def __init__(self, input_channel_count: int, widths: Widths) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.head = nn.Conv2d(input_channel_count, fine, 3, padding=1, bias=False)
        self.fine_in = ResidualBlock(fine)
        self.to_middle = nn.Conv2d(fine, middle, 2, stride=2, bias=False)
        self.middle_in = ResidualBlock(middle)
        self.to_coarse = nn.Conv2d(middle, coarse, 2, stride=2, bias=False)
        self.coarse = nn.Sequential(ResidualBlock(coarse), ResidualBlock(coarse))
        self.from_coarse = nn.ConvTranspose2d(coarse, middle, 2, stride=2, bias=False)
        self.middle_out = ResidualBlock(middle)
        self.from_middle = nn.ConvTranspose2d(middle, fine, 2, stride=2, bias=False)
        self.fine_out = ResidualBlock(fine)

    def encode_features(
        self, fine: Tensor, previous_features: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the three levels' features, from the head's output and the previous stage's."""
        if previous_features is not None:
            fine = fine.add_(previous_features, alpha=0.5)
        fine = self.fine_in(fine)
        middle = self.middle_in(self.to_middle(fine))
        return fine, middle, self.to_coarse(middle)

    def decode_features(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        """Merge the three levels' features into those of the fine level."""
        middle = self.middle_out(self.from_coarse(coarse).add_(middle))
        features: Tensor = self.fine_out(self.from_middle(middle).add_(fine))
        return features


def read_widths(tensors: StateDict) -> Widths:
    """Return the widths of the U-Nets in the state dict of a `StagedModel`."""
    fine, middle, coarse = (
        len(tensors[f"nets.0.{layer}.weight"]) for layer in ("head", "to_middle", "to_coarse")
    )
    return fine, middle, coarse
