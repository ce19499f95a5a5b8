"""The peer networks whose architectures come from spandrel, in the `benchmarks` extra."""

__lazy_modules__ = ["spandrel.architectures.DRUNet", "spandrel.architectures.SwinIR"]

import torch
from spandrel.architectures.DRUNet import DRUNet
from spandrel.architectures.SwinIR import SwinIR
from torch import Tensor, nn

from benchmarks.networks import PeerNetwork


def create_drunet() -> nn.Module:
    """Return DPIR's denoiser for RGB and a noise map, which has 32,640,960 parameters."""
    return DRUNet(in_nc=4, out_nc=3)


def create_swinir_light(input_size: tuple[int, int]) -> nn.Module:
    """Return SwinIR-light for ×4, which has 929,628 parameters.

    Its attention masks are precomputed for `input_size`. For another size, every block would
    recompute its mask on the CPU in float32, which is slower and fails in bfloat16.
    """
    return SwinIR(
        img_size=input_size,
        embed_dim=60,
        depths=[6] * 4,
        num_heads=[6] * 4,
        window_size=8,
        mlp_ratio=2,
        upscale=4,
        upsampler="pixelshuffledirect",
    )


class USRNetTinyStage(nn.Module):
    """One stage of USRNet-tiny: the transforms of its data step, and then a narrow DRUNet."""

    def __init__(self) -> None:
        super().__init__()
        self.denoiser = DRUNet(in_nc=4, out_nc=3, nc=[16, 32, 64, 64], nb=2)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return B×3×H×W from RGB and a noise map. The RGB channels are overwritten."""
        spectrum = torch.fft.fft2(inputs[:, :3].float().contiguous())
        inputs[:, :3] = torch.fft.ifft2(spectrum).real
        return self.denoiser(inputs)


DPIR = PeerNetwork(lambda _size: create_drunet(), input_channel_count=4, pass_count=8)
"""Zhang et al., TPAMI 2021, without its data steps."""

USRNET_TINY = PeerNetwork(lambda _size: USRNetTinyStage(), input_channel_count=4, pass_count=6)
"""Zhang, Van Gool and Timofte, CVPR 2020."""

SWINIR_LIGHT_X4 = PeerNetwork(create_swinir_light, max_timed_pixels=2**18)
"""Liang et al., ICCV Workshops 2021. Its masks and attention maps take about 8 kB per pixel."""
