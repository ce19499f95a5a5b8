"""Regenerate the example images from scikit-image's data: `python examples/make_example.py`."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.signal import fftconvolve
from skimage import data

from dpe_cli.training.kernels import create_shake_kernel, smooth_kernel

OUTPUT_DIRECTORY = Path(__file__).parent


def write_deblur_example() -> None:
    """Write the kernel `shake.png`, and `cat.png`, which is blurred with it."""
    rng = np.random.default_rng(11)
    psf = smooth_kernel(create_shake_kernel(rng, extent=19), sigma=0.5)
    kernel = np.round(255 * psf / psf.max()).astype(np.uint8)
    blurred = fftconvolve(data.chelsea(), kernel[..., None] / kernel.sum(), "valid", axes=(0, 1))
    noisy = np.clip(np.round(blurred + rng.normal(0, 1.5, blurred.shape)), 0, 255).astype(np.uint8)
    Image.fromarray(kernel).save(OUTPUT_DIRECTORY / "shake.png")
    Image.fromarray(noisy).save(OUTPUT_DIRECTORY / "cat.png", optimize=True)


def write_inpaint_example() -> None:
    """Write the antialiased mask `scratches.png`, and `cup.png`, which is overlaid with it."""
    rng = np.random.default_rng(5)
    image = data.coffee()[10:300, 90:480]
    mask = np.zeros(image.shape[:2], np.uint8)
    for thickness in (2, 3, 5):
        points = np.stack([np.linspace(0, 390, 6), np.cumsum(rng.normal(0, 45, 6)) + 130], axis=1)
        cv2.polylines(mask, [points.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
    for center in rng.integers(0, (390, 290), (25, 2)).tolist():
        cv2.circle(mask, center, int(rng.integers(1, 6)), 255, -1, cv2.LINE_AA)
    cv2.putText(mask, "14 MAY 1987", (150, 270), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2, cv2.LINE_AA)
    degraded = (image + mask[..., None] / 255 * (245.0 - image)).round().astype(np.uint8)
    Image.fromarray(mask).save(OUTPUT_DIRECTORY / "scratches.png", optimize=True)
    Image.fromarray(degraded).save(OUTPUT_DIRECTORY / "cup.png", optimize=True)


def write_super_resolution_example() -> None:
    """Write `thumbnail.jpg`, which is downsampled by a factor of 4."""
    thumbnail = Image.fromarray(data.coffee()).resize((150, 100), Image.Resampling.LANCZOS)
    thumbnail.save(OUTPUT_DIRECTORY / "thumbnail.jpg", quality=90)


def write_scattered_image(
    file_name: str, scene: np.ndarray, airlight: list[float], attenuation: list[float]
) -> None:
    """Write `scene` in a medium whose transmission rises from 0.3 (top) to 0.6 (bottom).

    `scene` and `airlight` are in 8-bit levels. `attenuation` is each channel's exponent of the
    transmission.
    """
    transmission = np.linspace(0.3, 0.6, len(scene))[:, None, None] ** attenuation
    pixels = (airlight + transmission * (scene - airlight)).round().astype(np.uint8)
    Image.fromarray(pixels).save(OUTPUT_DIRECTORY / file_name, quality=93)


def write_scattering_examples() -> None:
    """Write `haze.jpg`, and `water.jpg`, which shows a gravel texture in perspective."""
    write_scattered_image("haze.jpg", data.rocket(), [200, 205, 212], [1, 1, 1])
    homography = cv2.getPerspectiveTransform(
        np.float32([[0, 0], [511, 0], [170, 511], [341, 511]]),
        np.float32([[0, 0], [479, 0], [0, 319], [479, 319]]),
    )
    seabed = cv2.warpPerspective(data.gravel(), homography, (480, 320))[..., None] * [0.6, 1, 0.85]
    write_scattered_image("water.jpg", seabed, [25, 140, 135], [1.5, 1, 1.1])


if __name__ == "__main__":
    write_deblur_example()
    write_inpaint_example()
    write_super_resolution_example()
    write_scattering_examples()
