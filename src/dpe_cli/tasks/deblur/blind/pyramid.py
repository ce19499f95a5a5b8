"""The coarse-to-fine kernel search, in which several candidates compete."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from dpe_cli.imaging.image import Array
from dpe_cli.imaging.kernels import create_disk_kernel
from dpe_cli.tasks.deblur.blind.canvas import Canvas
from dpe_cli.tasks.deblur.blind.defocus import compute_defocus_cost, find_disk
from dpe_cli.tasks.deblur.blind.kernel_cost import compute_size_cost, compute_sparsity_cost
from dpe_cli.tasks.deblur.blind.kernel_geometry import center_kernel, prune_kernel, resize_kernel
from dpe_cli.tasks.deblur.blind.printed_page import detect_print, subtract_paper
from dpe_cli.tasks.deblur.blind.refinement import (
    COARSE_SETTINGS,
    EXTENSION_SETTINGS,
    FINAL_SETTINGS,
    FINE_SETTINGS,
    RefinementSettings,
    refine_kernel,
)
from dpe_cli.tasks.deblur.blind.regions import Regions, RegionSelector

MAX_KERNEL_RADIUS = 200
"""The limit on half of a kernel's extent, in pixels. A fifth of the shorter side is another."""

LEVEL_SCALE = 0.75
"""The ratio of a level's side to that of the next finer one. Level 0 is the image itself."""

START_LEVELS = (4, 6, 8, 10, 12, 14)
"""The levels at which a candidate starts as a delta kernel.

A start that is too fine misses a long blur, and one that is too coarse finds a spurious one.
"""

MIN_LEVEL_SIDE = 24
"""A level with a shorter side, in pixels, has too few edges."""

INITIAL_RADIUS = 4

SHORT_RADIUS, LONG_RADIUS = 5, 14
"""The limits on a candidate's radius, in pixels of its start level. The first applies to the finest
start, and to print, where a kernel would grow along the lines of text."""

SELECTION_LEVEL = 2
"""After this level, only the candidate with the lowest cost continues."""

MIN_COMPETING_AGE, SURVIVOR_COUNT = 3, 2
"""This many levels after its start, a candidate continues only if it is among so many best."""

MAX_REFINED_SIDE = 110
"""A kernel with a longer side at some level is upscaled from there, which bounds the time."""

COARSE_ITERATION_COUNT, FINE_ITERATION_COUNT = 6, 3

INITIAL_SPARSITY_WEIGHT, MIN_SPARSITY_WEIGHT, SPARSITY_DECAY = 1e-2, 9e-4, 0.62
"""λ of the latent image, and its factor per level. As it falls, ever finer edges are included."""

MIN_LONG_SIDE = 40
"""A kernel with such a side, in pixels of the image, can have parts too faint for a threshold."""

EXTENSION_ITERATION_COUNT, EXTENSION_SPARSITY_WEIGHT = 8, 1.5e-3

OVERVIEW_SIDE = 256
"""The longer side, in pixels, at which print is detected."""

DEFOCUS_LEVELS = (2, 5, 8)

MIN_DEFOCUS_LEVEL_SIDE = 80

DEFOCUS_COST_MARGIN = 0.15
"""A disk is chosen if its cost exceeds that of the free-form kernel by less than this."""


class SearchResult(NamedTuple):
    """The result of `estimate_kernel`.

    Attributes:
        kernel: The point spread function. It has odd sides, sums to 1, and is centered.
        level_kernel: The kernel at the finest scale that was searched.
        regions: The regions at that scale.
        is_disk: Whether the kernel is a disk, as opposed to free-form.
    """

    kernel: Array
    level_kernel: Array
    regions: Regions
    is_disk: bool


class _Candidate(NamedTuple):
    """A free-form `kernel` at `level`, from the search that began at `start_level`."""

    kernel: Array
    level: int
    start_level: int

    @property
    def is_long(self) -> bool:
        return bool(max(self.kernel.shape) >= MIN_LONG_SIDE * LEVEL_SCALE**self.level)

    def resize_to_level(self, level: int) -> Array:
        return resize_kernel(self.kernel, LEVEL_SCALE ** (level - self.level))


def estimate_kernel(
    selector: RegionSelector, on_progress: Callable[[float], None] = lambda fraction: None
) -> SearchResult:
    """Search the kernel of the `selector`'s image. `on_progress` receives fractions from 0 to 1."""
    search = _Search(selector)
    on_progress(0)
    candidate = search.find_path(lambda fraction: on_progress(0.6 * fraction))
    result = search.find_better_disk(candidate)
    on_progress(0.7)
    result = result or search.finish_candidate(search.extend_path(candidate))
    on_progress(1)
    return result


class _Search:
    """The steps of the search, which share the regions of each level."""

    def __init__(self, selector: RegionSelector) -> None:
        self._shorter_side = min(selector.gray.shape)
        overview = selector.select_regions(min(OVERVIEW_SIDE / max(selector.gray.shape), 1))
        self._is_print = detect_print(overview)
        self._get_regions = cache(lambda level: selector.select_regions(LEVEL_SCALE**level))

    def find_path(self, on_progress: Callable[[float], None]) -> _Candidate:
        """Return the best free-form candidate at `SELECTION_LEVEL`, or at a coarser level."""
        start_levels = self._filter_levels(START_LEVELS, MIN_LEVEL_SIDE) or [SELECTION_LEVEL]
        levels = range(max(start_levels), SELECTION_LEVEL - 1, -1)
        candidates: list[_Candidate] = []
        for index, level in enumerate(levels):
            if level in start_levels:
                delta = np.pad(np.ones((1, 1), np.float32), INITIAL_RADIUS)
                candidates.append(_Candidate(delta, level, level))
            candidates = [self._refine_candidate(each, level) for each in candidates]
            on_progress(((index + 1) / len(levels)) ** 2)
            candidates.sort(key=self._compute_cost)
            if max(candidates[0].kernel.shape) > MAX_REFINED_SIDE:
                break
            candidates = [
                each
                for rank, each in enumerate(candidates)
                if rank < SURVIVOR_COUNT or each.start_level - level < MIN_COMPETING_AGE
            ]
        return candidates[0]

    def find_better_disk(self, candidate: _Candidate) -> SearchResult | None:
        """Return the disk that improves most on `candidate`, or None if none does."""
        result, best_excess = None, DEFOCUS_COST_MARGIN
        size_cost = compute_size_cost(self._get_regions(candidate.level).gray, candidate.kernel)
        for level in self._filter_levels(DEFOCUS_LEVELS, MIN_DEFOCUS_LEVEL_SIDE):
            regions = self._get_regions(level)
            if level < candidate.level or not (disk := find_disk(regions.gray)):
                continue
            rival = candidate.resize_to_level(level)
            rival_cost = compute_defocus_cost(regions.gray, rival) + size_cost
            if (excess := disk.cost - rival_cost) < best_excess:
                kernel = create_disk_kernel(disk.radius / LEVEL_SCALE**level).astype(np.float32)
                result = SearchResult(kernel, create_disk_kernel(disk.radius), regions, True)
                best_excess = excess
        return result

    def extend_path(self, candidate: _Candidate) -> _Candidate:
        """Return `candidate` with the faint parts of its path, if they lower its cost."""
        if not candidate.is_long:
            return candidate
        weights = [EXTENSION_SPARSITY_WEIGHT] * EXTENSION_ITERATION_COUNT
        kernel = self._refine_kernel(candidate, weights, EXTENSION_SETTINGS)
        return min(candidate, candidate._replace(kernel=kernel), key=self._compute_cost)

    def finish_candidate(self, candidate: _Candidate) -> SearchResult:
        """Refine `candidate` down to level 0, or until it exceeds `MAX_REFINED_SIDE`."""
        while candidate.level and max(candidate.kernel.shape) <= MAX_REFINED_SIDE:
            candidate = self._refine_candidate(candidate, candidate.level - 1)
        kernel = self._refine_kernel(candidate, [MIN_SPARSITY_WEIGHT], FINAL_SETTINGS)
        full_kernel = prune_kernel(resize_kernel(kernel, LEVEL_SCALE**-candidate.level), 0)
        return SearchResult(
            center_kernel(full_kernel), kernel, self._get_regions(candidate.level), False
        )

    def _refine_candidate(self, candidate: _Candidate, level: int) -> _Candidate:
        is_coarse = level >= SELECTION_LEVEL
        count = COARSE_ITERATION_COUNT if is_coarse else FINE_ITERATION_COUNT
        ages = candidate.start_level - level + np.arange(count) / count
        weights = np.maximum(INITIAL_SPARSITY_WEIGHT * SPARSITY_DECAY**ages, MIN_SPARSITY_WEIGHT)
        settings = COARSE_SETTINGS if is_coarse else FINE_SETTINGS
        candidate = candidate._replace(kernel=candidate.resize_to_level(level), level=level)
        return candidate._replace(kernel=self._refine_kernel(candidate, weights.tolist(), settings))

    def _refine_kernel(
        self, candidate: _Candidate, weights: list[float], settings: RefinementSettings
    ) -> Array:
        kernel, level, start_level = candidate
        regions = self._get_regions(level)
        if self._is_print:
            regions = subtract_paper(regions)
        is_short = self._is_print or start_level <= START_LEVELS[0]
        start_radius = (SHORT_RADIUS if is_short else LONG_RADIUS) / LEVEL_SCALE**start_level
        full_radius = min(MAX_KERNEL_RADIUS, self._shorter_side / 5, start_radius)
        max_radius = math.ceil(full_radius * LEVEL_SCALE**level)
        if candidate.is_long and candidate.level < SELECTION_LEVEL:
            settings = settings._replace(keeps_ridges=True)
        return refine_kernel(regions, kernel, weights, max_radius, settings, self._is_print)

    def _compute_cost(self, candidate: _Candidate) -> float:
        gray, kernel = self._get_regions(candidate.level).gray, candidate.kernel
        canvas = Canvas(gray, max(kernel.shape) + 16)
        canvas.extrapolate_padding(kernel)
        return compute_sparsity_cost(canvas, kernel) + compute_size_cost(gray, kernel)

    def _filter_levels(self, levels: tuple[int, ...], min_side: int) -> list[int]:
        return [level for level in levels if self._shorter_side * LEVEL_SCALE**level >= min_side]
