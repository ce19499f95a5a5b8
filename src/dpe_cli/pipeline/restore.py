"""The restoration of one image by one task."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.color import (
    convert_cmyk_to_rgb,
    merge_cmyk,
    split_cmyk,
    transfer_rgb_to_cmyk,
)
from dpe_cli.imaging.image import Array, Image, get_color_channels, get_visible_mask
from dpe_cli.imaging.invalid_pixels import (
    copy_masked_pixels,
    detect_invalid_pixels,
    mask_with_alpha,
)
from dpe_cli.options import ArraySource, Options
from dpe_cli.pipeline import tiling
from dpe_cli.pipeline.methods import Method, load_model
from dpe_cli.pipeline.reference import Reference
from dpe_cli.pipeline.runner import SolverRunner
from dpe_cli.pipeline.settings import RestoreSettings
from dpe_cli.plugin.passes import PassContext, Passes
from dpe_cli.plugin.results import Analysis, Solution, Statistics, TaskResult, Unchanged
from dpe_cli.plugin.task import Task
from dpe_cli.runtime import (
    apply_precision_setting,
    default_to_cpu,
    select_device,
    translate_memory_errors,
)
from dpe_cli.solver.records import AnalysisCallback, SolverResult, StageCallback, TileCallback


@dataclass(frozen=True)
class Reporting:
    """What a restoration reports besides its output.

    Attributes:
        reference: The ground truth, which adds PSNRs to the stage records.
        auxiliary_names: The names of the task's auxiliary outputs to render.
        on_stage: Called as each stage ends.
        on_tile: Called as each pass over the tiles starts, and as each tile ends.
        on_analysis: Called as a slow analysis advances.
    """

    reference: ArraySource | None = None
    auxiliary_names: Collection[str] = ()
    on_stage: StageCallback | None = None
    on_tile: TileCallback | None = None
    on_analysis: AnalysisCallback | None = None


@dataclass(frozen=True)
class Restoration:
    """The output `pixels` of `restore`, with everything that is reported about them."""

    pixels: Array
    solver_result: SolverResult
    device: str
    statistics: Statistics
    warnings: Sequence[str]
    auxiliary_outputs: Mapping[str, Array] = field(default_factory=dict)


@torch.no_grad()
@translate_memory_errors()
@apply_precision_setting()
def restore[OptionsT: Options, AnalysisT: Analysis](
    task: Task[OptionsT, AnalysisT],
    image: Image,
    options: OptionsT,
    settings: RestoreSettings | None = None,
    reporting: Reporting | None = None,
    limits: tiling.TilingLimits | None = None,
) -> Restoration:
    """Restore `image`. The output has its channels and dtype.

    Args:
        task: The task.
        image: The input, which is not modified.
        options: The task's options.
        settings: The method and the device.
        reporting: The callbacks and the additional results.
        limits: Replaces `tiling.DEFAULT_LIMITS`.

    Raises:
        DpeError: The image, an option or the weights are invalid, or memory ran out.
    """
    settings, reporting = settings or RestoreSettings(), reporting or Reporting()
    device = select_device(settings.device)
    method, reference = Method.load(task, settings, device), None
    if reporting.reference is not None:
        if image.is_cmyk:
            raise DpeError("a CMYK image cannot be scored; omit ", Parameter("reference"))
        reference = Reference(reporting.reference, task.get_output_spec(image.spec, options))
    runner = SolverRunner(
        method, limits or tiling.DEFAULT_LIMITS, reference, reporting.on_stage, reporting.on_tile
    )
    context = _create_context(task, settings, device, reporting.on_analysis)
    restorer = _LayerRestorer(task, options, context, runner, reporting.auxiliary_names)

    if not image.is_cmyk:
        pixels = restorer.restore_color(image.pixels)
    elif task.requires_rgb:
        rgb = convert_cmyk_to_rgb(image.pixels)
        pixels = transfer_rgb_to_cmyk(restorer.restore_color(rgb), rgb, image.pixels)
    else:
        color, black = split_cmyk(image.pixels)
        pixels = merge_cmyk(restorer.restore_color(color), restorer.restore_black(black))

    warnings = list(dict.fromkeys([*restorer.warnings, *runner.warnings]))
    return Restoration(
        pixels,
        runner.result,
        str(device),
        restorer.statistics,
        warnings,
        restorer.auxiliary_outputs,
    )


def _create_context[OptionsT: Options, AnalysisT: Analysis](
    task: Task[OptionsT, AnalysisT],
    settings: RestoreSettings,
    device: torch.device,
    on_analysis: AnalysisCallback | None,
) -> PassContext[AnalysisT]:
    models = [*filter(None, [task.get_model_descriptor(settings.method)]), *task.extra_models]
    return PassContext(
        settings.method,
        device,
        load_model=lambda descriptor: load_model(descriptor, settings.weights, device, models),
        report_progress=on_analysis or (lambda _: None),
    )


class _LayerRestorer[OptionsT: Options, AnalysisT: Analysis]:
    """Calls a task's methods in order, on the color layer and then on any black layer of CMYK.

    The statistics and the auxiliary outputs are those of the color layer.
    """

    def __init__(
        self,
        task: Task[OptionsT, AnalysisT],
        options: OptionsT,
        context: PassContext[AnalysisT],
        runner: SolverRunner,
        auxiliary_names: Collection[str],
    ) -> None:
        self._task, self._options, self._context, self._runner = task, options, context, runner
        self._auxiliary_names = auxiliary_names
        self._solved_analyses: list[AnalysisT] = []
        self.statistics: Statistics = {}
        self.warnings: list[str] = []
        self.auxiliary_outputs: dict[str, Array] = {}

    def restore_color(self, pixels: Array) -> Array:
        """Restore a gray or RGB pixel array."""
        return self._restore_layer(pixels, self._context, self._auxiliary_names)

    def restore_black(self, pixels: Array) -> Array:
        """Restore the black layer. It stays unchanged if the color layer did."""
        if not self._solved_analyses:
            return pixels
        context = replace(self._context, color_analyses=tuple(self._solved_analyses))
        return self._restore_layer(pixels, context, ())

    def _restore_layer(
        self, pixels: Array, context: PassContext[AnalysisT], auxiliary_names: Collection[str]
    ) -> Array:
        invalid_mask = None
        if self._task.masks_invalid_pixels:
            invalid_mask = detect_invalid_pixels(
                get_color_channels(pixels), get_visible_mask(pixels)
            )
        image = Image(pixels if invalid_mask is None else mask_with_alpha(pixels, invalid_mask))
        passes = self._task.iterate_passes(image, self._options, context)
        result = self._run_passes(passes, auxiliary_names)
        self.statistics = {**result.statistics, **self.statistics}
        self.warnings += result.warnings
        if isinstance(result, Unchanged):
            self.auxiliary_outputs |= {
                name: result.auxiliary_outputs[name] for name in auxiliary_names
            }
            return pixels.copy()
        if invalid_mask is None:
            return result.pixels
        self.warnings.append(
            f"NaN, no-data values or isolated outliers in {np.count_nonzero(invalid_mask):,} px "
            "were ignored, and copied to the output"
        )
        return copy_masked_pixels(result.pixels, pixels, invalid_mask)

    def _run_passes(
        self, passes: Passes[AnalysisT], auxiliary_names: Collection[str]
    ) -> TaskResult | Unchanged:
        """Solve each pass, and render the last one that has a solution."""
        task, scale = self._task, self._task.get_scale(self._options)
        outcome: Solution | Unchanged | None = None
        solution = None
        while analysis := _analyze_next_pass(passes, outcome):
            if isinstance(analysis, Unchanged):
                outcome = analysis
                continue
            image = tiling.AnalyzedImage(task, analysis, scale, self._context.device)
            if isinstance(outcome := self._runner.solve(image), Solution):
                solution = outcome
                self._solved_analyses.append(analysis)
        if solution is None:
            assert isinstance(outcome, Unchanged)
            return outcome
        analysis = self._solved_analyses[-1]
        for name in auxiliary_names:
            self.auxiliary_outputs[name] = task.render_auxiliary_output(name, analysis, solution)
        result = task.render_result(analysis, solution)
        if isinstance(outcome, Unchanged):
            return replace(result, warnings=[*result.warnings, *outcome.warnings])
        return result


def _analyze_next_pass[AnalysisT: Analysis](
    passes: Passes[AnalysisT], outcome: Solution | Unchanged | None
) -> AnalysisT | Unchanged | None:
    """Send the `outcome` of the previous pass, if any. Return None after the last pass."""
    with default_to_cpu(), suppress(StopIteration):
        return next(passes) if outcome is None else passes.send(outcome)
    return None
