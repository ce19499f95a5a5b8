"""Classical restoration methods with which tests and benchmarks compare dpe.

Each function takes an integer or float pixel array, and returns unclipped floats with white at 1.
"""

import cv2
import numpy as np
from PIL.Image import Resampling
from scipy import ndimage
from skimage import restoration

from dpe_cli.imaging.image import Array, convert_dtype
from support.degradations import resample_image


def deblur_wiener(pixels: Array, kernel: Array) -> Array:
    """Apply scikit-image's Wiener filter, tuned for 1% noise, with a replicated, blurred border."""
    margin = max(kernel.shape)
    interior = np.s_[margin:-margin, margin:-margin]

    def deblur_channel(channel: Array) -> Array:
        padded = ndimage.gaussian_filter(np.pad(channel, margin, "edge"), margin / 6, mode="wrap")
        padded[interior] = channel
        return restoration.wiener(padded, kernel, balance=0.015)[interior]

    channels = [deblur_channel(channel) for channel in _split_channels(pixels)]
    return np.dstack(channels).reshape(pixels.shape)


def deblur_richardson_lucy(pixels: Array, kernel: Array) -> Array:
    """Run 30 iterations of scikit-image's Richardson–Lucy method with a symmetric border."""
    margin = 2 * max(kernel.shape)
    channels = [
        restoration.richardson_lucy(np.pad(channel, margin, "symmetric"), kernel, 30)
        for channel in _split_channels(pixels)
    ]
    return np.dstack(channels)[margin:-margin, margin:-margin].reshape(pixels.shape)


def inpaint_navier_stokes(pixels: Array, mask: Array) -> Array:
    """Fill uint8 `pixels` where `mask` is True with OpenCV's Navier–Stokes method."""
    return convert_dtype(cv2.inpaint(pixels, mask.astype(np.uint8), 3, cv2.INPAINT_NS), np.float64)


def inpaint_biharmonic(pixels: Array, mask: Array) -> Array:
    """Fill `pixels` where `mask` is True with scikit-image's biharmonic method."""
    channel_axis = 2 if pixels.ndim == 3 else None
    return restoration.inpaint_biharmonic(pixels, mask, channel_axis=channel_axis)


def upsample_bicubic(pixels: Array, scale: int) -> Array:
    """Upsample by `scale` with Pillow's bicubic filter."""
    return resample_image(convert_dtype(pixels, np.float64), scale, 1, Resampling.BICUBIC)


def upsample_lanczos(pixels: Array, scale: int) -> Array:
    """Upsample by `scale` with Pillow's Lanczos filter."""
    return resample_image(convert_dtype(pixels, np.float64), scale, 1, Resampling.LANCZOS)


def dehaze_dark_channel(pixels: Array) -> Array:
    """Apply He, Sun and Tang's dark channel prior to RGB `pixels`, at full resolution."""
    hazy = convert_dtype(pixels, np.float32)
    dark_channel = _compute_dark_channel(hazy)
    airlight = hazy[dark_channel >= np.quantile(dark_channel[::4, ::4], 0.999)].mean(axis=0)
    coarse_transmission = 1 - 0.95 * _compute_dark_channel(hazy / airlight)
    guide = cv2.cvtColor(hazy, cv2.COLOR_RGB2GRAY)
    transmission = np.maximum(_apply_guided_filter(coarse_transmission, guide), 0.1)
    return (hazy - airlight) / transmission[..., None] + airlight


def _compute_dark_channel(image: Array) -> Array:
    """Return the minimum over the RGB channels and a 15×15 window."""
    return cv2.erode(cv2.min(cv2.min(*cv2.split(image)[:2]), image[..., 2]), np.ones((15, 15)))


def _apply_guided_filter(source: Array, guide: Array) -> Array:
    """Filter H×W `source` with an H×W `guide`, an 81×81 window and ε = 0.001."""

    def apply_box_filter(channel: Array) -> Array:
        return cv2.blur(channel, (81, 81))

    source_mean, guide_mean = apply_box_filter(source), apply_box_filter(guide)
    covariance = apply_box_filter(guide * source) - guide_mean * source_mean
    slope = covariance / (apply_box_filter(guide * guide) - guide_mean**2 + 1e-3)
    return apply_box_filter(slope) * guide + apply_box_filter(source_mean - slope * guide_mean)


def _split_channels(pixels: Array) -> Array:
    """Return `pixels` as a C×H×W float64 array."""
    return np.moveaxis(np.atleast_3d(convert_dtype(pixels, np.float64)), 2, 0)
