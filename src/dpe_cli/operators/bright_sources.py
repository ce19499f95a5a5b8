"""The separation of sources far above the models' range, such as stars, from their background.

Photon noise and kernel error at such a source exceed the background's noise many times over, so a
least-squares fit surrounds it with dark rings, and the networks with a pattern. Richardson-Lucy
iteration weights each pixel by its own noise, conserves flux, and cannot go below the background.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.imaging.interpolation import interpolate_push_pull
from dpe_cli.operators.fidelity import Operator
from dpe_cli.operators.wiener import MIN_NOISE

PEAK_SIGNIFICANCE, PEAK_RADIUS = 20, 4
"""An isolated peak is a source if it rises by this multiple of the noise within this radius."""

MIN_PEAK_SHARE = 0.4
"""The peak must also supply this fraction of its pixel's value, which a photo's detail does not."""

WING_THRESHOLD = 0.01
"""A source extends to where the operator spreads less of its light than this."""

MARGIN = 2
"""The further extent of a source, in pixels, for light that the operator does not model."""

DAMPING = 10
"""Light below this multiple of the noise converges slowly, so that faint wings stay smooth."""


class SeparatedImage(NamedTuple):
    """y without its bright sources, and the restoration of those sources in the shape of x."""

    background: Tensor
    sources: Tensor


def separate_bright_sources(
    y: Tensor,
    measured: Tensor,
    noise: float,
    source_level: float,
    operator: Operator,
    iteration_count: int,
) -> SeparatedImage:
    """Replace the bright sources of an image with their surroundings, and restore them.

    Args:
        y: The 1×C×H×W normalized and padded image.
        measured: Its 1×1×H×W mask, with 1 on measured pixels.
        noise: The background's noise level.
        source_level: The value above which every pixel belongs to a source.
        operator: The forward model, with a nonnegative kernel.
        iteration_count: The number of Richardson-Lucy iterations.
    """
    noise = max(noise, MIN_NOISE)
    light = _extract_source_light(y.amax(dim=1, keepdim=True).mul_(measured), noise, source_level)
    wings = operator.apply(operator.apply_adjoint(light))
    wings /= operator.apply(operator.apply_adjoint(torch.ones_like(light)))
    is_source = ((wings > WING_THRESHOLD) | (light > 0)).to(y.dtype)
    # The iteration would sharpen a hard edge of this mask.
    weights = apply_box_filter(apply_box_filter(_dilate(is_source, MARGIN)))
    surroundings = interpolate_push_pull(y, measured * (weights == 0))
    excess = (y - surroundings).mul_(measured * weights)
    # Noise stays in the background, where it is removed. The iteration would turn it into specks.
    excess = excess.clamp_min(0).mul_(apply_box_filter(excess) > noise)
    sources = [
        _deconvolve_richardson_lucy(channel, measured, noise, operator, iteration_count)
        for channel in excess.unbind(1)
    ]
    return SeparatedImage(y - excess, torch.cat(sources, dim=1))


def _extract_source_light(image: Tensor, noise: float, source_level: float) -> Tensor:
    """Return the light of the sources in a 1×1×H×W image, and 0 elsewhere."""
    threshold = PEAK_SIGNIFICANCE * noise
    peaks = image - _dilate(-_dilate(-image, PEAK_RADIUS), PEAK_RADIUS)  # The top-hat transform.
    # Texture is dense with peaks, and is left to the solver.
    cells = functional.avg_pool2d(peaks.clamp_max(threshold), 2 * PEAK_RADIUS, ceil_mode=True)
    density = functional.interpolate(apply_box_filter(cells), image.shape[-2:], mode="bilinear")
    peaks *= (peaks > threshold) & (peaks > MIN_PEAK_SHARE * image) & (density < threshold / 3)
    return torch.where(image > source_level, image, peaks)


def _dilate(image: Tensor, radius: int) -> Tensor:
    rows = functional.max_pool2d(image, (2 * radius + 1, 1), 1, (radius, 0))
    return functional.max_pool2d(rows, (1, 2 * radius + 1), 1, (0, radius))


def _deconvolve_richardson_lucy(
    channel: Tensor, measured: Tensor, noise: float, operator: Operator, iteration_count: int
) -> Tensor:
    """Return the 1×1×H×W restoration of a nonnegative 1×H×W `channel` that is 0 if unmeasured."""
    y, sensitivity = channel[:, None], operator.apply_adjoint(measured)
    sensitivity = sensitivity.clamp_min_(0.05 * sensitivity.max())
    x = operator.apply_adjoint(y).clamp_min_(0).div_(sensitivity)
    if not (peak := float(y.max())):
        return x
    previous = x
    for index in range(iteration_count):
        # Nesterov's momentum, limited so that no pixel reaches 0, from which it could not recover.
        x, previous = x.lerp(previous, -index / (index + 3)).maximum(x / 4), x
        # An undamped last step restores the flux. Its offset covers float32 rounding.
        offset = 1e-6 * peak + (DAMPING * noise if index + 1 < iteration_count else 0)
        ratio = (y + offset).mul_(measured).div_(operator.apply(x).clamp_min_(0).add_(offset))
        x *= operator.apply_adjoint(ratio).clamp_min_(0).div_(sensitivity)
    return x
