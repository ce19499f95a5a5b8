"""The tasks as Python functions on NumPy arrays."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dpe_cli.imaging.image import Array, Image
from dpe_cli.options import ArraySource, Options
from dpe_cli.pipeline.restore import Reporting, restore
from dpe_cli.pipeline.settings import RestoreSettings, SolverOverrides
from dpe_cli.plugin.results import Analysis
from dpe_cli.plugin.task import Task
from dpe_cli.solver.records import StageCallback
from dpe_cli.tasks.deblur.task import DeblurOptions, DeblurTask
from dpe_cli.tasks.denoise.task import DenoiseOptions, DenoiseTask
from dpe_cli.tasks.inpaint.task import InpaintOptions, InpaintTask
from dpe_cli.tasks.scattering.task import DehazeTask, ScatteringOptions, UnderwaterTask
from dpe_cli.tasks.super_resolution.task import SuperResolutionOptions, SuperResolutionTask

type ArrayCallback = Callable[[Array], object]


class SolverOptions(TypedDict, total=False):
    """The keywords with which every function controls or inspects the iteration.

    Attributes:
        fast: Whether "ensemble" runs fewer stages, without a self-ensemble.
        reference: The ground truth, as an array or a path, which adds PSNRs to the records.
        eta, c, lambda_, theta, t_max, stages, tolerance: Replacements for the method's constants.
    """

    fast: bool
    reference: ArraySource | None
    eta: float | None
    c: float | None
    lambda_: float | None
    theta: float | None
    t_max: int | None
    stages: int | None
    tolerance: float | None


def deblur(
    image: ArrayLike,
    kernel: ArraySource | None = None,
    *,
    noise: float | None = None,
    boundary: str = DeblurOptions.boundary,
    mask: ArraySource | None = None,
    strength: float = DeblurOptions.strength,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    on_kernel: ArrayCallback | None = None,
    on_blur_model: Callable[[str], object] | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Remove blur from an image.

    Args:
        image: H×W or H×W×C (gray or RGB, with any alpha last); uint8, uint16, or float in 0..1.
        kernel: The point spread function: a 2-D array of any sum, a path, or a formula such as
            "gaussian:1.5". The blur is a true convolution, centered at `size // 2`. By default the
            blur is estimated and may vary over the frame. An image without blur is returned
            unchanged, with a warning.
        noise: The noise's standard deviation in units of 1/255, for any dtype. By default it is
            estimated.
        boundary: "unknown" for photographs, or "periodic" for blur that wraps around.
        mask: An H×W or H×W×C array, or a path. True, 1 or white is deblurred, gray is blended,
            and the other pixels are copied bit for bit.
        strength: From 0, which returns the input, to 1.
        method: "ensemble", "paper" for the published method, or "classic" for no network.
        device: "auto", "cpu", "cuda" or "cuda:N".
        weights: A directory written by `dpe train`. The default is the shipped weights.
        on_stage: Called with a `StageRecord` as each stage ends.
        on_kernel: Called once with the kernel that was used: 2-D float32, with a peak of 1.
        on_blur_model: Called once with "given", "uniform", "local" or "none".
        solver_options: See `SolverOptions`.

    Returns:
        A new array with the shape and dtype of `image`.

    Raises:
        DpeError: The image, the kernel, the mask or an option is invalid.

    Example:
        >>> edge = np.tile(np.interp(np.arange(64), [28, 35], [0.2, 0.8]), (64, 1))
        >>> records = []
        >>> sharp = deblur(edge, "motion:7,0", on_stage=records.append)
        >>> bool(np.diff(sharp[32]).max() > 3 * np.diff(edge[32]).max())
        True
        >>> all(record.met for record in records)
        True
    """
    options = DeblurOptions(kernel, noise, boundary, mask, strength)
    settings = _build_settings("deblur", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(
        DeblurTask(),
        image,
        options,
        settings,
        reference,
        on_stage,
        kernel=on_kernel,
        blur_model=on_blur_model,
    )


def denoise(
    image: ArrayLike,
    *,
    noise: float | None = None,
    strength: float = DenoiseOptions.strength,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Remove sensor noise, film grain and compression artifacts.

    Args:
        image: As for `deblur`.
        noise: The standard deviation of the noise to remove, in units of 1/255 for any dtype. By
            default, "ensemble" adapts to the noise of each region, and the others estimate it.
        strength: From 0, which returns the input, to 1.
        method, device, weights, on_stage, solver_options: As for `deblur`.

    Returns:
        A new array with the shape and dtype of `image`.

    Raises:
        DpeError: The image or an option is invalid.

    Example:
        >>> noisy = np.random.default_rng(0).normal(0.5, 0.04, (64, 64, 3))
        >>> bool(denoise(noisy).std() < noisy.std())
        True
    """
    options = DenoiseOptions(noise, strength)
    settings = _build_settings("denoise", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(DenoiseTask(), image, options, settings, reference, on_stage)


def inpaint(
    image: ArrayLike,
    mask: ArraySource | None = None,
    *,
    invert_mask: bool = False,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Fill the pixels that a mask marks. The other pixels are copied bit for bit.

    Args:
        image: As for `deblur`. Masked pixels have no effect, and may be NaN.
        mask: An H×W or H×W×C array, or a path. True, 1 or white is filled. By default, the image's
            transparent pixels are filled and become opaque.
        invert_mask: Whether to fill where the mask is False, 0 or black instead.
        method, device, weights, on_stage, solver_options: As for `deblur`.

    Returns:
        A new array with the shape and dtype of `image`. An empty mask gives a copy and a warning.

    Raises:
        DpeError: The mask has another size or covers everything, or an option is invalid.

    Example:
        >>> scan = np.full((32, 32), 0.5)
        >>> scan[10:14, 10:14] = np.nan
        >>> round(float(inpaint(scan, np.isnan(scan))[12, 12]), 2)
        0.5
    """
    options = InpaintOptions(mask, invert_mask)
    settings = _build_settings("inpaint", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(InpaintTask(), image, options, settings, reference, on_stage)


def super_resolve(
    image: ArrayLike,
    scale: int = SuperResolutionOptions.scale,
    *,
    kernel: ArraySource | None = None,
    noise: float | None = None,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Enlarge an image, without shifting it.

    Args:
        image: As for `deblur`.
        scale: 2, 3 or 4.
        kernel: The whole blur before subsampling, in output pixels: an array, a path or a formula.
            Its center lies on the center of each input pixel. The default is bicubic.
        noise: As for `deblur`.
        method, device, weights, on_stage, solver_options: As for `deblur`.

    Returns:
        A new array with `scale` times the height and width, and the same channels and dtype.

    Raises:
        DpeError: The image, the kernel or an option is invalid.

    Example:
        >>> thumbnail = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 80
        >>> super_resolve(thumbnail, 4).shape
        (96, 128)
    """
    options = SuperResolutionOptions(scale, kernel, noise)
    settings = _build_settings("super_resolve", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(SuperResolutionTask(), image, options, settings, reference, on_stage)


def dehaze(
    image: ArrayLike,
    *,
    strength: float = ScatteringOptions.strength,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    on_transmission: ArrayCallback | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Remove haze, fog or smog. An image without haze is returned unchanged.

    Args:
        image: As for `deblur`.
        strength: 0 returns the input, 1 is the full correction, and up to 2 exaggerates it.
        on_transmission: Called once with the transmission map: H×W float32, where 1 is clear.
        method, device, weights, on_stage, solver_options: As for `deblur`.

    Returns:
        A new array with the shape and dtype of `image`.

    Raises:
        DpeError: The image or an option is invalid.

    Example:
        >>> hazy = np.random.default_rng(0).uniform(0.6, 0.8, (48, 64, 3))
        >>> maps = []
        >>> dehaze(hazy, on_transmission=maps.append).shape, maps[0].shape
        ((48, 64, 3), (48, 64))
    """
    options = ScatteringOptions(strength)
    settings = _build_settings("dehaze", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(
        DehazeTask(), image, options, settings, reference, on_stage, transmission=on_transmission
    )


def underwater(
    image: ArrayLike,
    *,
    strength: float = ScatteringOptions.strength,
    method: str = RestoreSettings.method,
    device: str = RestoreSettings.device,
    weights: str | os.PathLike[str] | None = None,
    on_stage: StageCallback | None = None,
    on_transmission: ArrayCallback | None = None,
    **solver_options: Unpack[SolverOptions],
) -> Array:
    """Restore the contrast and color of an underwater image. A gray image stays gray.

    The arguments, the result and the errors are those of `dehaze`.

    Example:
        >>> reef = np.random.default_rng(0).uniform(0.5, 1, (48, 64, 3)) * (0.2, 0.6, 0.7)
        >>> np.array_equal(underwater(reef, strength=0), reef)
        True
    """
    options = ScatteringOptions(strength)
    settings = _build_settings("underwater", method, device, weights, solver_options)
    reference = solver_options.get("reference")
    return _run_task(
        UnderwaterTask(),
        image,
        options,
        settings,
        reference,
        on_stage,
        transmission=on_transmission,
    )


def _build_settings(
    function_name: str,
    method: str,
    device: str,
    weights: str | os.PathLike[str] | None,
    keywords: SolverOptions,
) -> RestoreSettings:
    if unknown := keywords.keys() - SolverOptions.__optional_keys__:
        raise TypeError(f"{function_name}() got an unexpected keyword argument {min(unknown)!r}")
    overrides: dict[str, Any] = {name: keywords.get(name) for name in SolverOverrides.get_specs()}
    directory, fast = Path(weights) if weights else None, keywords.get("fast", RestoreSettings.fast)
    return RestoreSettings(method, device, directory, fast, SolverOverrides(**overrides))


def _run_task[OptionsT: Options, AnalysisT: Analysis](
    task: Task[OptionsT, AnalysisT],
    image: ArrayLike,
    options: OptionsT,
    settings: RestoreSettings,
    reference: ArraySource | None,
    on_stage: StageCallback | None,
    **result_callbacks: Callable[[Any], object] | None,
) -> Array:
    """Run the pipeline, issue its warnings, and pass auxiliary outputs and statistics by name."""
    callbacks = {name: callback for name, callback in result_callbacks.items() if callback}
    auxiliary_names = callbacks.keys() & {output.name for output in task.auxiliary_outputs}
    reporting = Reporting(reference, auxiliary_names, on_stage)
    restoration = restore(task, Image(np.asarray(image)), options, settings, reporting)
    for warning in restoration.warnings:
        warnings.warn(warning, stacklevel=3)
    results = {**restoration.statistics, **restoration.auxiliary_outputs}
    for name, callback in callbacks.items():
        callback(results[name])
    return restoration.pixels
