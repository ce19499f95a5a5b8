"""The sequence of passes of `deblur`: one uniform kernel, and then the local blur."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpe_cli.errors import Message, Parameter
from dpe_cli.imaging.image import Array
from dpe_cli.io.masks import load_soft_mask
from dpe_cli.models.registry import BLIND_MODEL
from dpe_cli.plugin.passes import PassContext, Passes
from dpe_cli.plugin.results import Solution, Unchanged
from dpe_cli.solver.records import AnalysisProgress
from dpe_cli.tasks.blending import OutputBlend
from dpe_cli.tasks.deblur.analysis import (
    DeblurAnalysis,
    analyze_blur,
    estimate_exposure,
    estimate_uniform_blur,
)
from dpe_cli.tasks.deblur.blind.estimation import BlurEstimate
from dpe_cli.tasks.deblur.blind.kernel_fit import create_delta_kernel
from dpe_cli.tasks.deblur.local_blur import LocalBlurAnalysis, reduce_pixels
from dpe_cli.tasks.deblur.options import DeblurOptions
from dpe_cli.tasks.deblur.protection import protect_sharp_regions
from dpe_cli.tasks.deblur.selection import select_local_pass
from dpe_cli.tasks.unit_range import extend_exposure

type PassAnalysis = DeblurAnalysis | LocalBlurAnalysis

_REFUSAL_CAUSE = "the guard refused the proposal for the local blur"
_EMPTY_MASK_WARNING = Message(
    Parameter("mask"), " selects no region, so the pixels are unchanged; mark the blur in white"
)


class DeblurPasses:
    """Plans the passes of one gray or RGB pixel array.

    Args:
        pixels: The input.
        options: The task's options.
        color_analyses: See `PassContext`. The K channel repeats the decisions made for CMY.
    """

    def __init__(
        self, pixels: Array, options: DeblurOptions, color_analyses: Sequence[PassAnalysis] = ()
    ) -> None:
        self._options, self._blend = options, _create_blend(pixels, options)
        self._pixels, self._color_analyses = self._blend.extract_region(), color_analyses

    def iterate_passes(self, context: PassContext[PassAnalysis]) -> Passes[PassAnalysis]:
        """Yield the uniform pass, and then any local pass."""
        options, estimate = self._options, None
        if options.kernel is None:
            estimate = self._find_estimate(context)
        uniform = self.analyze_uniform_pass(estimate)
        outcome = yield uniform
        is_local_allowed = context.method == "ensemble" and options.boundary != "periodic"
        if estimate is None or self._is_disabled or not is_local_allowed:
            return
        if local := self._analyze_local_pass(context, uniform, outcome):
            yield local

    def analyze_uniform_pass(self, estimate: BlurEstimate | None) -> DeblurAnalysis | Unchanged:
        """Analyze the given kernel, or else `estimate`, or else a new estimate."""
        options, is_periodic = self._options, self._options.boundary == "periodic"
        analysis = analyze_blur(
            self._pixels, options.kernel, options.noise, is_periodic, estimate, self._blend
        )
        if self._is_disabled:
            return analysis.to_unchanged(_EMPTY_MASK_WARNING if self._blend.is_mask_empty else None)
        if analysis.estimate:
            return analysis if analysis.kept_regions else analysis.to_unchanged(analysis.warning)
        return protect_sharp_regions(analysis, options.noise is not None, self._uniform_color_pass)

    @property
    def _is_disabled(self) -> bool:
        return not self._blend.strength or self._blend.is_mask_empty

    @property
    def _uniform_color_pass(self) -> DeblurAnalysis | None:
        first = self._color_analyses[0] if self._color_analyses else None
        return first if isinstance(first, DeblurAnalysis) else None

    def _find_estimate(self, context: PassContext[PassAnalysis]) -> BlurEstimate:
        if color_pass := self._uniform_color_pass:
            assert color_pass.estimate
            return color_pass.estimate
        if self._is_disabled or self._color_analyses:
            return BlurEstimate(create_delta_kernel())

        def report_progress(fraction: float) -> None:
            context.report_progress(AnalysisProgress("estimating the kernel", fraction))

        estimate = estimate_uniform_blur(self._pixels, report_progress)
        if self._blend.mask is None or not estimate.warning:
            return estimate
        return replace(
            estimate, warning=Message("within ", Parameter("mask"), ", ", estimate.warning)
        )

    def _analyze_local_pass(
        self,
        context: PassContext[PassAnalysis],
        uniform: DeblurAnalysis | Unchanged,
        outcome: Solution | Unchanged,
    ) -> LocalBlurAnalysis | None:
        """Return the pass that follows `uniform`, whose result is `outcome`, or None."""
        if isinstance(uniform, DeblurAnalysis) and isinstance(outcome, Solution):
            pixels, kernel = uniform.render_pixels(outcome.pixels.copy()), uniform.export_kernel()
            statistics = uniform.statistics
            refusal = Unchanged(warnings=[f"{_REFUSAL_CAUSE}, so only the kernel was applied"])
        else:
            pixels, kernel = self._pixels, np.ones((1, 1), np.float32)
            statistics = {**uniform.statistics, "blur_spread": 0.0, "blur_model": "local"}
            refusal = Unchanged(
                {**statistics, "blur_model": "none"},
                [f"{_REFUSAL_CAUSE}, so the pixels are unchanged"],
                {"kernel": kernel},
            )

        model = context.load_model(BLIND_MODEL)
        exposure = extend_exposure(estimate_exposure(self._pixels), self._pixels)
        if self._color_analyses:
            last = self._color_analyses[-1]
            local_pass = last.local_pass if isinstance(last, LocalBlurAnalysis) else None
        else:
            context.report_progress(AnalysisProgress("estimating the local blur"))
            local_pass = select_local_pass(pixels, exposure, model)
        if local_pass is None:
            return None
        return LocalBlurAnalysis(
            pixels=reduce_pixels(pixels, local_pass.reduction),
            model=model,
            local_pass=local_pass,
            base=pixels,
            exposure=exposure,
            blend=self._blend,
            kernel=kernel,
            statistics=statistics,
            refusal=refusal,
        )


def _create_blend(pixels: Array, options: DeblurOptions) -> OutputBlend:
    if options.mask is None:
        return OutputBlend(pixels, options.strength)
    mask = load_soft_mask(options.mask, pixels.shape)
    return OutputBlend.from_mask(pixels, options.strength, mask, options.boundary != "periodic")
