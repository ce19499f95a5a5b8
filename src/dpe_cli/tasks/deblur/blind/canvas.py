"""The regions of an image as one periodic array, on which a blur is a product of spectra."""

from collections.abc import Iterable

import cv2
import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.tasks.deblur.blind.spectra import (
    compute_laplacian_gain,
    compute_packed_otf,
    compute_power_gain,
    compute_spectrum,
    correlate_spectra,
    invert_spectrum,
)

PADDING_SMOOTHNESS_WEIGHTS = (1, 0.3, 0.3, 0.1, 0.1, 0.03, 0.03, 0.01)
"""The Wiener filters of `extrapolate_padding`. The strong ones propagate values the farthest."""


class Canvas:
    """N×H×W regions stacked vertically, each with padding below and to its right.

    Args:
        gray: The regions.
        margin: The minimum width of the padding, which starts as a linear ramp.

    Attributes:
        values: The 2-D float32 array.
    """

    def __init__(self, gray: Array, margin: int) -> None:
        self._gray = gray
        height, width = (cv2.getOptimalDFTSize(side + margin) for side in gray.shape[1:])
        rows = _append_ramp(gray, np.roll(gray[:, :1], -1, axis=0), height)
        columns = rows.reshape(-1, gray.shape[2]).T[None]
        self.values = np.ascontiguousarray(_append_ramp(columns, columns[:, :1], width)[0].T)

    def crop_regions(self, values: Array, border: int = 0) -> Array:
        """Return a view of the regions in the canvas-shaped `values`, without `border` pixels."""
        count, height, width = self._gray.shape
        regions = values.reshape(count, -1, values.shape[1])
        return regions[:, border : height - border, border : width - border]

    def replace_padding(self, blurred_spectrum: Array) -> None:
        """Copy the padding from the image with `blurred_spectrum`."""
        self.values = invert_spectrum(blurred_spectrum)
        self.crop_regions(self.values)[...] = self._gray

    def extrapolate_padding(
        self, kernel: Array, smoothness_weights: Iterable[float] = PADDING_SMOOTHNESS_WEIGHTS
    ) -> None:
        """Make the padding consistent with `kernel`, so that it does not ring into the regions."""
        power = compute_power_gain(compute_packed_otf(kernel, self.values.shape))
        laplacian = compute_laplacian_gain(self.values.shape)
        for weight in smoothness_weights:
            gain = power / (power + weight * laplacian)
            self.replace_padding(compute_spectrum(self.values) * gain)

    def deconvolve_wiener(self, kernel: Array, smoothness_weight: float) -> Array:
        """Return the x that minimizes ‖kernel ∗ x − values‖² + `smoothness_weight` ‖∇x‖²."""
        otf = compute_packed_otf(kernel, self.values.shape)
        gain = compute_power_gain(otf) + smoothness_weight * compute_laplacian_gain(otf.shape)
        return invert_spectrum(correlate_spectra(compute_spectrum(self.values), otf) / gain)


def _append_ramp(images: Array, end_rows: Array, height: int) -> Array:
    """Extend N×H×W `images` to `height` rows, which lead to the N×1×W `end_rows`."""
    ramp = np.linspace(0, 1, height - images.shape[1] + 2, dtype=np.float32)[1:-1, None]
    return np.concatenate([images, images[:, -1:] + ramp * (end_rows - images[:, -1:])], axis=1)
