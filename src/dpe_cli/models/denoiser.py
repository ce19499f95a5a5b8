"""The paper's networks (section IV-A2): a dilated Gaussian denoiser for each of ten noise levels.

Noise levels in this module are standard deviations in units of 1/255.
"""

import copy
from collections.abc import Sequence
from typing import Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dpe_cli.imaging.tiles import compute_tiles, to_slices
from dpe_cli.models.base import StagedModel, StateDict
from dpe_cli.runtime import should_use_bfloat16
from dpe_cli.solver.problem import Proposal

NOISE_LEVELS = tuple(range(2, 21, 2))

DILATIONS = (1, 2, 3, 4, 3, 2, 1)

CHANNEL_COUNT = 4
"""A gray image uses channel 0 and an RGB image channels 1 to 3, so that both share the weights."""

MAX_TILE_SIDE = {"cpu": 384, "cuda": 2048}

_INPUT_NOISE = 0.15
"""The input is scaled so that its noise has this standard deviation."""


class Denoiser(nn.Module):
    """N: seven dilated 3×3 layers, with batch normalization on layers 2 to 6 during training.

    Input and output are scaled by the noise `level`, which makes each network a good
    initialization for the adjacent levels.
    """

    def __init__(self, level: float, width: int, has_batch_norm: bool) -> None:
        super().__init__()
        self.level = level
        self.head = nn.Conv2d(CHANNEL_COUNT, width, 3, padding=1)
        self.body = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=not has_batch_norm)
            for dilation in DILATIONS[1:-1]
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(width) if has_batch_norm else nn.Identity() for _ in self.body
        )
        self.tail = nn.Conv2d(width, CHANNEL_COUNT, 3, padding=1, bias=False)
        with torch.no_grad():
            self.head.weight -= self.head.weight.mean(dim=(2, 3), keepdim=True)
            self.tail.weight.zero_()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the predicted noise in the B×4×H×W output of `to_denoiser_input`."""
        sigma = self.level / 255
        # The head runs in float32: bfloat16 rounding is comparable to the lowest noise level.
        features = self.head(inputs * (_INPUT_NOISE / sigma)).relu_()
        with torch.autocast(inputs.device.type, torch.bfloat16, should_use_bfloat16(inputs.device)):
            for layer, norm in zip(self.body, self.norms, strict=True):
                features = norm(layer(features)).relu_()
            noise: Tensor = self.tail(features)
        return noise.to(inputs.dtype) * sigma

    def denoise(self, image: Tensor, gain: float = 1.0, max_tile_side: int | None = None) -> Tensor:
        """Return x − N(gain · x) / gain, for a B×1×H×W or B×3×H×W image of any size."""
        side, result = max_tile_side or MAX_TILE_SIDE[image.device.type], torch.empty_like(image)
        for tile in compute_tiles(image.shape[-2:], (side, side), sum(DILATIONS), 1):
            noisy = image[..., *to_slices(tile.outer)]
            noise = self(to_denoiser_input(noisy) * gain)[:, _get_channels(noisy)] / gain
            core = (noisy - noise)[..., *tile.to_local_slices(tile.core)]
            result[..., *to_slices(tile.core)] = core
        return result

    def fold_batch_norm(self) -> None:
        """Merge each batch normalization into its convolution, in place."""
        for index, (layer, norm) in enumerate(zip(self.body, self.eval().norms, strict=True)):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                self.body[index], self.norms[index] = fuse_conv_bn_eval(layer, norm), nn.Identity()


class DenoiserBank(StagedModel):
    """One `Denoiser` for each of `NOISE_LEVELS`."""

    def __init__(self, width: int = 64, has_batch_norm: bool = True) -> None:
        networks = (Denoiser(level, width, has_batch_norm) for level in NOISE_LEVELS)
        super().__init__(networks, (width,) * 3)

    @classmethod
    @override
    def detect(cls, tensors: StateDict) -> Self | None:
        if "nets.0.body.0.weight" not in tensors:
            return None
        return cls(len(tensors["nets.0.head.weight"]), "nets.0.norms.0.weight" in tensors)

    def get_denoiser(self, level: float) -> Denoiser:
        """Return the denoiser whose noise level is nearest to `level`."""
        nearest = min(NOISE_LEVELS, key=lambda trained_level: abs(trained_level - level))
        denoiser = self.nets[NOISE_LEVELS.index(nearest)]
        assert isinstance(denoiser, Denoiser)
        return denoiser

    @override
    def to_inference_model(self) -> Self:
        model = copy.deepcopy(self)
        for level in NOISE_LEVELS:
            model.get_denoiser(level).fold_batch_norm()
        return model


class DenoiserProposer:
    """The `Proposer` that applies a `DenoiserBank` on a fixed schedule.

    Args:
        model: The denoisers.
        levels: The noise level of each stage. For one outside `NOISE_LEVELS`, the image's contrast
            is scaled to match the nearest denoiser.
        etas: η of each stage.
        is_luminance_only: Whether to denoise only the mean of the channels. That suits errors
            which all channels share, since an RGB denoiser treats those as detail.
    """

    def __init__(
        self,
        model: StagedModel,
        levels: Sequence[float],
        etas: Sequence[float],
        is_luminance_only: bool = False,
    ) -> None:
        self._model, self._levels, self._etas = DenoiserBank.require_type(model), levels, etas
        self._is_luminance_only = is_luminance_only
        self.stage_count = len(levels)

    def compute_eta(self, index: int) -> Tensor:
        """Return the scheduled η of a stage."""
        return torch.tensor(self._etas[index], dtype=torch.float64, device="cpu")

    def propose(self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool) -> Proposal:
        """Return the denoised warm start."""
        level = max(self._levels[index], 0.01)
        gain = min(max(level, NOISE_LEVELS[0]), NOISE_LEVELS[-1]) / level
        denoiser = self._model.get_denoiser(level)
        if not self._is_luminance_only:
            return Proposal(denoiser.denoise(warm_start, gain))
        luminance = warm_start.mean(dim=1, keepdim=True)
        return Proposal(warm_start + denoiser.denoise(luminance, gain).sub_(luminance))


def to_denoiser_input(image: Tensor, center: float = 0.5) -> Tensor:
    """Return B×4×H×W with `image − center` in the gray or the RGB channels, and 0 in the rest."""
    channels = _get_channels(image)
    padding = (0, 0, 0, 0, channels.start, CHANNEL_COUNT - channels.stop)
    return functional.pad(image - center, padding).contiguous(memory_format=torch.channels_last)


def _get_channels(image: Tensor) -> slice:
    return slice(0, 1) if image.shape[1] == 1 else slice(1, CHANNEL_COUNT)
