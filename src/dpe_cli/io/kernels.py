"""Loading and validation of point spread functions from arrays, files and formulas."""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dpe_cli.errors import DpeError, Message, Parameter
from dpe_cli.imaging.image import Array, get_color_channels, has_alpha
from dpe_cli.imaging.kernels import create_disk_kernel, create_gaussian_kernel, create_motion_kernel
from dpe_cli.io.formats import FORMATS_BY_SUFFIX
from dpe_cli.io.images import read_rgb_pixels
from dpe_cli.io.tables import read_array, read_table
from dpe_cli.options import ArraySource

MAX_KERNEL_SIDE = 101
"""The maximum width and height of a kernel, in pixels."""

_FORMULA_PARAMETERS = {"gaussian": "SIGMA", "disk": "RADIUS", "motion": "LENGTH,ANGLE"}
_FORMULA_PATTERN = rf"\s*({'|'.join(_FORMULA_PARAMETERS)})\s*:(.*)"
_MIN_FORMULA_SIZE, _MAX_FORMULA_SIZE = 0.01, 2 * MAX_KERNEL_SIDE


def load_kernel(source: ArraySource) -> Array:
    """Return a validated 2-D float64 kernel that sums to 1, without flipping or recentering it.

    Args:
        source: An array; the path of an image, a .npy file or a text table; or one of the formulas
            `gaussian:SIGMA`, `disk:RADIUS` and `motion:LENGTH,ANGLE`, in pixels and degrees.

    >>> load_kernel([1, 2, 1]).tolist()
    [[0.25, 0.5, 0.25]]
    >>> load_kernel("gaussian:1").shape
    (9, 9)
    """
    if not isinstance(source, str | os.PathLike):
        return _normalize_kernel(source, Message(Parameter("kernel")))
    text = os.fspath(source)
    label = Message(Parameter("kernel"), f" {text}")
    try:
        if formula := re.fullmatch(_FORMULA_PATTERN, text, re.IGNORECASE):
            values = _evaluate_formula(formula[1].lower(), formula[2])
        else:
            values = _read_kernel_file(Path(text))
    except DpeError as error:
        raise DpeError(label, ": ", error.message) from error
    return _normalize_kernel(values, label)


def _evaluate_formula(name: str, argument_text: str) -> Array:
    signature = _FORMULA_PARAMETERS[name]
    parameter_names = signature.split(",")
    try:
        arguments = [float(part) for part in argument_text.split(",")]
    except ValueError:
        arguments = []
    if len(arguments) != len(parameter_names) or not np.isfinite(arguments).all():
        raise DpeError(f"invalid formula; write {name}:{signature}, with decimal points")
    size = arguments[0]
    if not _MIN_FORMULA_SIZE <= size <= _MAX_FORMULA_SIZE:
        raise DpeError(
            f"{parameter_names[0]} is out of range, got {size:g}; use at least "
            f"{_MIN_FORMULA_SIZE}, for a kernel of at most {MAX_KERNEL_SIDE}×{MAX_KERNEL_SIDE} px"
        )
    match name:
        case "gaussian":
            return create_gaussian_kernel(size)
        case "disk":
            return create_disk_kernel(size)
        case _:
            return create_motion_kernel(size, angle=arguments[1])


def _read_kernel_file(path: Path) -> Array:
    if not os.path.isfile(path):
        formulas = ", ".join(f"{name}:{each}" for name, each in _FORMULA_PARAMETERS.items())
        raise DpeError(f"no such file; pass a file or one of {formulas}")
    suffix = path.suffix.lower()
    if suffix in FORMATS_BY_SUFFIX:
        return _convert_pixels_to_kernel(read_rgb_pixels(path))
    return read_array(path) if suffix == ".npy" else read_table(path)


def _convert_pixels_to_kernel(pixels: Array) -> Array:
    intensity = get_color_channels(pixels).mean(axis=2, dtype=np.float64)
    if has_alpha(pixels) and np.ptp(alpha := pixels[..., -1]) > 0:
        # The kernel is drawn on a transparent layer. If it is black, only alpha has its weights.
        premultiplied = intensity * alpha
        return np.asarray(premultiplied if premultiplied.any() else alpha)
    border = np.concatenate([intensity[0], intensity[-1], intensity[:, 0], intensity[:, -1]])
    if np.median(border) > 0.9 * intensity.max() and intensity.min() < 0.5 * intensity.max():
        raise DpeError("the image is dark on a light background; invert it to white on black")
    return np.asarray(intensity)


def _normalize_kernel(values: ArrayLike, label: Message) -> Array:
    """Validate `values` and divide them by their sum. `label` names them in error messages."""
    kernel = np.atleast_2d(values)
    if kernel.ndim > 2:
        kernel = np.atleast_2d(kernel.squeeze())
    if kernel.ndim != 2 or kernel.dtype.kind not in "buif":
        raise DpeError(
            label,
            f" must be a 2-D array of real numbers, got shape {kernel.shape} "
            f"and dtype {kernel.dtype}",
        )
    if max(kernel.shape) > MAX_KERNEL_SIDE:
        raise DpeError(
            label,
            f" must be at most {MAX_KERNEL_SIDE}×{MAX_KERNEL_SIDE} px, "
            f"got {kernel.shape[1]}×{kernel.shape[0]} px",
        )
    kernel = kernel.astype(np.float64)
    if not np.isfinite(kernel).all():
        raise DpeError(label, " contains NaN or infinity; pass finite values")
    if not kernel.any():
        raise DpeError(label, " is empty or all zero; pass a kernel with positive values")
    kernel /= np.abs(kernel).max()  # Prevents overflow in the sums.
    magnitude, l1_norm = abs(kernel.sum()), np.abs(kernel).sum()
    if magnitude < l1_norm / 3:
        raise DpeError(
            label,
            f" must satisfy |sum(k)| / sum(|k|) >= 1/3, got {magnitude / l1_norm:.3g}; "
            "pass a point spread function",
        )
    return np.asarray(kernel / kernel.sum())
