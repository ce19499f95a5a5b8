"""The properties of a blurred image that all its tiles share: kernel, noise and exposure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import torch
from torch import Tensor

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.border import ContentRegion
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import Array, get_color_channels, is_opaque
from dpe_cli.imaging.interpolation import to_filled_tensor
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.io.kernels import load_kernel
from dpe_cli.options import ArraySource
from dpe_cli.plugin.results import Analysis, Statistics, Unchanged, merge_alpha
from dpe_cli.tasks.blending import OutputBlend
from dpe_cli.tasks.calibration import calibrate_image
from dpe_cli.tasks.deblur.blind.estimation import (
    BlurEstimate,
    create_unchanged_estimate,
    estimate_blur,
)
from dpe_cli.tasks.deblur.kernel_mismatch import KeptRegions

BASE_HALO = 64
"""The context around a tile, in pixels. Twice the kernel's size is added."""


class Frame(NamedTuple):
    """The whole `pixels` of a framed image, and the `region` inside the frame."""

    pixels: Array
    region: ContentRegion


@dataclass(frozen=True, kw_only=True)
class DeblurAnalysis(Analysis):
    """The blur model of one image.

    Attributes:
        kernel: The 2-D point spread function, which sums to 1.
        estimate: The estimate that `kernel` comes from, or None if it was given.
        noise: The noise's standard deviation, where white is 1.
        exposure: The normalization of the image.
        kept_regions: The regions that stay unchanged, or None.
        frame: The frame around `pixels`, which stays unchanged too, or None.
        blend: The mask and the strength.
        warning: A message for the user, or None.
    """

    kernel: Tensor
    estimate: BlurEstimate | None
    noise: float
    exposure: Exposure
    kept_regions: KeptRegions | None
    frame: Frame | None = None
    blend: OutputBlend
    warning: str | None

    @property
    def statistics(self) -> Statistics:
        """The noise level in units of 1/255, the blur model, and an estimate's spread in pixels."""
        noise = 255 * self.noise
        if self.estimate is None:
            return {"noise": noise, "blur_model": "given"}
        blur_model = "uniform" if self.estimate.mismatch else "none"
        return {"noise": noise, "blur_model": blur_model, "blur_spread": self.estimate.spread}

    @property
    def warnings(self) -> list[str]:
        """`warning`, as a list."""
        return [self.warning] if self.warning else []

    @override
    def get_refusal_result(self) -> Unchanged | None:
        """A rejection is evidence against an estimated kernel, which `classic` would trust."""
        if self.estimate is None:
            return None
        estimate = create_unchanged_estimate("the guard refused the estimated blur")
        unchanged = replace(self, kernel=estimate.kernel, estimate=estimate)
        return unchanged.to_unchanged(estimate.warning)

    def to_unchanged(self, warning: str | None) -> Unchanged:
        """Return the result that copies the input, with this kernel and these statistics."""
        warnings = [warning] if warning else []
        return Unchanged(self.statistics, warnings, {"kernel": self.export_kernel()})

    def render_pixels(self, solved: Array) -> Array:
        """Return the pixel array for the H×W×C solution `solved`, which is modified.

        The input is kept wherever the kernel does not explain it.
        """
        if self.kept_regions:
            self.kept_regions.blend_with_input(solved, get_color_channels(self.pixels))
        pixels = merge_alpha(self.pixels, solved)
        return self.frame.region.paste_content(pixels, self.frame.pixels) if self.frame else pixels

    def export_kernel(self) -> Array:
        """Return the kernel as a float32 array with a peak of 1."""
        return (self.kernel / self.kernel.max()).numpy()


def analyze_blur(
    pixels: Array,
    kernel_source: ArraySource | None,
    noise: float | None,
    is_periodic: bool,
    estimate: BlurEstimate | None,
    blend: OutputBlend,
) -> DeblurAnalysis:
    """Load or estimate the kernel and the noise level of an image.

    Args:
        pixels: The blurred pixel array.
        kernel_source: The argument of `load_kernel`, or None to estimate the kernel.
        noise: The noise level in units of 1/255, or None to estimate it.
        is_periodic: Whether the blur wraps around the frame.
        estimate: An earlier estimate to use in place of a new one, or None.
        blend: The mask and the strength.
    """
    if kernel_source is None:
        estimate = estimate or estimate_uniform_blur(pixels)
        kernel, min_noise = estimate.kernel, estimate.min_noise * estimate_exposure(pixels).scale
    else:
        kernel, min_noise = torch.from_numpy(load_kernel(kernel_source)).float(), 0.0
    if kernel.shape[0] > pixels.shape[0] or kernel.shape[1] > pixels.shape[1]:
        raise DpeError(
            Parameter("kernel"),
            f" is {kernel.shape[1]}×{kernel.shape[0]} px, larger than the image of "
            f"{pixels.shape[1]}×{pixels.shape[0]} px; check that the two belong together",
        )
    sigma = max(estimate_noise(pixels, kernel), min_noise) if noise is None else noise / 255
    sigma, exposure = calibrate_image(pixels, sigma, noise is not None)
    return DeblurAnalysis(
        pixels=pixels,
        halo=BASE_HALO + 2 * max(kernel.shape),
        is_periodic=is_periodic,
        kernel=kernel,
        estimate=estimate,
        noise=sigma,
        exposure=exposure,
        kept_regions=estimate.mismatch if estimate else None,
        blend=blend,
        warning=estimate.warning if estimate else None,
    )


def estimate_exposure(pixels: Array) -> Exposure:
    """Return the exposure of a pixel array whose blur is unknown."""
    return calibrate_image(pixels, estimate_noise(pixels), is_noise_given=False).exposure


def estimate_uniform_blur(
    pixels: Array, on_progress: Callable[[float], None] = lambda fraction: None
) -> BlurEstimate:
    """Run `estimate_blur` on a pixel array with any exposure.

    Transparent pixels are interpolated first. Otherwise the outline of a mask or of a cutout would
    be a sharp edge, which contradicts every kernel.
    """
    scale = estimate_exposure(pixels).scale
    if not is_opaque(pixels):
        pixels = to_pixels(to_filled_tensor(pixels, torch.device("cpu")), pixels.dtype)
    return estimate_blur(pixels, scale, on_progress)
