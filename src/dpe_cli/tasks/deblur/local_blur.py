"""The pass that removes spatially varying blur with the blind model, at full or reduced size."""

import math
from dataclasses import dataclass
from typing import NamedTuple, override

import cv2
import numpy as np
from torch import Tensor

from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, convert_dtype, get_color_channels, is_opaque
from dpe_cli.plugin.results import Analysis, Statistics, Unchanged, merge_alpha
from dpe_cli.tasks.blending import OutputBlend
from dpe_cli.tasks.blind_model.problem import LocalBlurProblem
from dpe_cli.tasks.unit_range import UnitRangeImage

TILE_HALO = 128
"""The context around a tile, in reduced pixels."""


class LocalPass(NamedTuple):
    """How the blind model is applied.

    Attributes:
        reduction: The factor by which the image is reduced, and the correction enlarged.
        weight: The fraction of the correction that is applied.
    """

    reduction: int = 1
    weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class LocalBlurAnalysis(Analysis):
    """The local pass of one image. `pixels` is `base`, reduced as `local_pass` says.

    Attributes:
        local_pass: The reduction and the weight.
        base: The full-size pixel array to correct: the uniform pass's result, or the input.
        exposure: The normalization of the image.
        blend: The mask and the strength.
        kernel: The uniform pass's kernel with a peak of 1, or else a delta.
        statistics: As in `TaskResult`.
        refusal: The result if the guard rejects a proposal.
    """

    halo: int = TILE_HALO
    local_pass: LocalPass
    base: Array
    exposure: Exposure
    blend: OutputBlend
    kernel: Array
    statistics: Statistics
    refusal: Unchanged

    @override
    def get_refusal_result(self) -> Unchanged:
        """`classic` cannot remove an unknown blur, so the earlier pass or the input stands."""
        return self.refusal

    def build_problem(self, y: Tensor) -> LocalBlurProblem:
        """Return the problem of the 1×C×H×W tile `y`."""
        return _TileProblem(y, self.exposure, self.local_pass.weight)

    def render_pixels(self, solved: Array) -> Array:
        """Return the full-size pixel array for the H×W×C solution `solved`, which may be reused."""
        if self.local_pass.reduction > 1:
            solved = self._add_enlarged_correction(solved)
        return merge_alpha(self.base, solved)

    def _add_enlarged_correction(self, solved: Array) -> Array:
        correction = solved - get_color_channels(self.pixels)
        if not is_opaque(self.pixels):
            correction *= self.pixels[..., -1:] > 0
        base, exposure = get_color_channels(self.base), self.exposure
        lower_bound = exposure.black_level + exposure.bounds[0] * exposure.scale
        output = np.empty(base.shape, base.dtype)
        for index in range(base.shape[2]):
            values = cv2.resize(
                correction[..., index], base.shape[1::-1], interpolation=cv2.INTER_CUBIC
            )
            values += convert_dtype(base[..., index], np.float32)
            values.clip(lower_bound, exposure.white_level, out=values)
            output[..., index] = convert_dtype(values, base.dtype)
        return output


class _TileProblem(LocalBlurProblem):
    """The problem for `y` in the units of the input, with any range."""

    def __init__(self, y: Tensor, exposure: Exposure, weight: float) -> None:
        self._image, self._weight = UnitRangeImage(y, exposure), weight
        super().__init__(self._image.values)

    @override
    def extract_image(self, x: Tensor) -> Tensor:
        return self._image.restore_range(self._image.values.lerp(x, self._weight))


def reduce_pixels(pixels: Array, reduction: int) -> Array:
    """Downscale a pixel array by area averaging, to H×W×C float32, ignoring transparent pixels.

    A `reduction` of 1 returns `pixels` itself. Sides are rounded up.
    """
    if reduction == 1:
        return pixels
    size = [math.ceil(side / reduction) for side in pixels.shape[1::-1]]

    def downscale_channel(channel: Array) -> Array:
        return cv2.resize(channel, size, interpolation=cv2.INTER_AREA)

    color = np.moveaxis(get_color_channels(pixels), 2, 0)
    channels = (convert_dtype(channel, np.float32) for channel in color)
    if is_opaque(pixels):
        return np.dstack([downscale_channel(channel) for channel in channels])
    alpha = convert_dtype(pixels[..., -1], np.float32)
    coverage = downscale_channel(alpha)
    sums = [downscale_channel(channel * alpha) for channel in channels]
    return np.dstack([*(each / np.maximum(coverage, 1e-12) for each in sums), coverage])
