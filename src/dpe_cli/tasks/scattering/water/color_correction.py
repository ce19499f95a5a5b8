"""The color correction of underwater images: a histogram stretch that the networks adjust."""

from typing import NamedTuple

import torch
from torch import Tensor

from dpe_cli.tasks.scattering.color_transform import ColorTransform
from dpe_cli.tasks.scattering.proposer import ScenePrediction

TAIL_FRACTION = 0.008
"""A channel's black and white points are the means of this fraction of its extreme values."""

MIN_CHANNEL_RANGE = 0.22
"""A channel with a narrower range holds mostly noise, and is not stretched fully."""

_CHANNEL_MIXING = ((0.86, 0.14, 0), (0, 1, 0), (0, 0, 1))
"""Red is attenuated most, so part of its detail is taken from green."""


class _CastLimit(NamedTuple):
    """At most `outlier_fraction` of the pixels may exceed `max_cast` along the RGB `axis`."""

    axis: tuple[float, float, float]
    max_cast: float
    outlier_fraction: float


_PINK_AXIS, _SEPIA_AXIS = (1.0, -1.0, 0.0), (0.5, 0.5, -1.0)
_CAST_LIMITS = (
    _CastLimit(_PINK_AXIS, max_cast=0.02, outlier_fraction=0.2),
    _CastLimit(_PINK_AXIS, max_cast=0.08, outlier_fraction=0.03),
    _CastLimit(_SEPIA_AXIS, max_cast=0.06, outlier_fraction=0.2),
)


def estimate_color_correction(
    radiance: Tensor, prediction: ScenePrediction | None
) -> ColorTransform:
    """Return a transform that mixes and stretches the channels, and sets saturation and curves.

    Args:
        radiance: B×3×H×W.
        prediction: Adjusts each step through the first 22 of its `color_parameters`: 9 for the
            mixing, 4 × 3 for the channels' levels and curves, and 1 for the saturation.
    """
    identity, batch_size = ColorTransform.create_identity(radiance).matrix, len(radiance)
    if prediction:
        parameters, colorfulness = prediction.color_parameters, prediction.colorfulness
    else:
        parameters, colorfulness = (radiance.new_zeros(batch_size, size, 1, 1) for size in (22, 1))
    mixing, levels, saturation = parameters[:, :9], parameters[:, 9:21], parameters[:, 21:22]
    levels = torch.unflatten(levels, 1, (4, 3))
    levels = levels.mean(dim=2, keepdim=True).lerp(levels, 0.5 * colorfulness[..., None])
    black_shift, white_shift, range_shift, curvature = levels.unbind(1)

    mixing_matrix = 0.15 * (mixing * colorfulness).view(-1, 3, 3) * (1 - identity)
    mixing_matrix = radiance.new_tensor(_CHANNEL_MIXING) + mixing_matrix
    values = mixing_matrix @ radiance.flatten(2)
    tail_size = max(round(TAIL_FRACTION * values.shape[2]), 1)
    low, high = (
        values.topk(tail_size, largest=largest, sorted=False).values.mean(dim=2)[..., None, None]
        for largest in (False, True)
    )
    input_range = torch.hypot(high - low, MIN_CHANNEL_RANGE * (0.5 * range_shift).exp())
    gain = (1.02 + 0.2 * (white_shift - black_shift)) / input_range
    # The output range that a narrow channel leaves unused is divided as it was in the radiance.
    unused_range = 1 - (high - low) / input_range
    offset = 0.2 * black_shift + unused_range * ((low + high) / 2).clamp(0, 1) - gain * low

    saturation_matrix = identity + 0.3 * saturation[..., 0].tanh() * (identity - 1 / 3)
    return ColorTransform(
        saturation_matrix @ (gain[..., 0] * mixing_matrix),
        (saturation_matrix @ offset[..., 0])[..., None],
        (0.5 * curvature).tanh(),
    )


def limit_warm_cast(
    transform: ColorTransform, radiance: Tensor, thumbnail: Tensor
) -> ColorTransform:
    """Reduce a pink or sepia cast over large parts of one image, unless `thumbnail` is warm too.

    Small objects, such as fish and coral, may stay warm. The cast is scaled toward that of the
    coolest pixels, so open water keeps its color.
    """
    red, green, _ = thumbnail.mean(dim=(0, 2, 3))
    input_warmth = (red / (green + 0.01) - 0.45).clamp_min(0)
    for limit in _CAST_LIMITS:
        axis = radiance.new_tensor(limit.axis)
        casts = axis @ transform.apply_affine(radiance).flatten(2)[0]
        low_cast, high_cast = casts.quantile(
            radiance.new_tensor([0.05, 1 - limit.outlier_fraction])
        )
        if (excess := high_cast - limit.max_cast - input_warmth / 2) > 0:
            pivot = low_cast.clamp_max(0)
            change = excess / (high_cast - pivot) * axis / axis.square().sum()
            matrix = torch.eye(3).to(radiance) - change.outer(axis)
            offset = matrix @ transform.offset[..., 0] + (change * pivot)[:, None]
            transform = ColorTransform(
                matrix @ transform.matrix, offset[..., None], transform.curvature
            )
    return transform
