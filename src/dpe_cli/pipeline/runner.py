"""Running the solver on an analyzed image: whole or in tiles, with its two fallbacks."""

from dataclasses import replace

import torch

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.imaging.tensors import to_pixels
from dpe_cli.imaging.tiles import Tile
from dpe_cli.options import Options
from dpe_cli.pipeline.methods import Method
from dpe_cli.pipeline.reference import Reference, StageScorer
from dpe_cli.pipeline.tiling import AnalyzedImage, ImageTiles, TilingLimits, plan_tiles
from dpe_cli.plugin.results import Analysis, Solution, Unchanged
from dpe_cli.runtime import is_out_of_memory
from dpe_cli.solver.iteration import run_iteration
from dpe_cli.solver.records import SolverResult, StageCallback, StageRecord, TileCallback
from dpe_cli.solver.stage import FullImageSolver, ProposalRejectedError
from dpe_cli.solver.tiled import TiledSolver, open_tensor_store


class SolverRunner:
    """Solves the parts of one image in turn, and numbers their stages consecutively.

    Attributes:
        warnings: The messages about fallbacks so far.
    """

    def __init__(
        self,
        method: Method,
        limits: TilingLimits,
        reference: Reference | None = None,
        on_stage: StageCallback | None = None,
        on_tile: TileCallback | None = None,
    ) -> None:
        self._method, self._limits, self._reference = method, limits, reference
        self._on_stage, self._on_tile = on_stage, on_tile
        self._records: list[StageRecord] = []
        self._part = 0
        self._is_refused = self._is_restarted = self._is_fallback_starting = False
        self._is_settled = True
        self._psnr: float | None = None
        self.warnings: list[str] = []

    @property
    def result(self) -> SolverResult:
        """The stages of all parts so far."""
        return SolverResult(
            tuple(self._records), self._is_refused, self._is_settled, self._is_restarted, self._psnr
        )

    def solve[OptionsT: Options, AnalysisT: Analysis](
        self, image: AnalyzedImage[OptionsT, AnalysisT]
    ) -> Solution | Unchanged:
        """Solve the next part. Whenever memory runs out, restart on tiles of half the area."""
        self._part += 1
        height, width = image.analysis.pixels.shape[:2]
        tiles, halving_count = None, 0
        is_large = height * width * image.scale**2 > self._limits.max_untiled_pixels
        if is_large and image.task.supports_tiling:
            tiles = plan_tiles(image.analysis, image.scale, self._limits)
        while True:
            try:
                return self._solve_with_fallback(image, tiles)
            except (MemoryError, RuntimeError) as error:
                halving_count += 1
                tiles = plan_tiles(image.analysis, image.scale, self._limits, halving_count)
                if not (is_out_of_memory(error) and image.task.supports_tiling and tiles):
                    raise
            torch.cuda.empty_cache()
            self.warnings.append("memory ran out, so the stages restarted on smaller tiles")

    def _solve_with_fallback[OptionsT: Options, AnalysisT: Analysis](
        self, image: AnalyzedImage[OptionsT, AnalysisT], tiles: list[Tile] | None
    ) -> Solution | Unchanged:
        """Run the method. After a rejection, return `Unchanged` or restart with `classic`."""
        self._is_fallback_starting = False
        method, previous_psnr = self._method, self._psnr
        if image.analysis.model is not None:
            method = replace(method, model=image.analysis.model)
        try:
            return self._solve_once(image, tiles, method)
        except ProposalRejectedError:
            if unchanged := image.analysis.get_refusal_result():
                self._is_refused, self._psnr = True, previous_psnr
                return unchanged
            self._is_fallback_starting = True
        # Outside the handler, whose traceback would keep the first attempt's tensors alive.
        solution = self._solve_once(image, tiles, Method())
        self._is_refused = self._is_restarted = True
        return solution

    def _solve_once[OptionsT: Options, AnalysisT: Analysis](
        self, image: AnalyzedImage[OptionsT, AnalysisT], tiles: list[Tile] | None, method: Method
    ) -> Solution:
        if tiles is None:
            return self._solve_whole(image, method)
        if self._reference:
            raise DpeError(
                "an image that is solved in tiles cannot be scored; crop it to "
                f"{self._limits.max_untiled_pixels / 1e6:g} MP or less, or omit ",
                Parameter("reference"),
            )
        source = ImageTiles(image, tiles, method)
        with open_tensor_store() as store:
            solver = TiledSolver(source, store, self._on_tile)
            self._is_settled &= run_iteration(solver, self._add_record)
        return Solution(source.merger.pixels, image.device)

    def _solve_whole[OptionsT: Options, AnalysisT: Analysis](
        self, image: AnalyzedImage[OptionsT, AnalysisT], method: Method
    ) -> Solution:
        task_problem = image.build_problem(Tile.from_shape(image.analysis.pixels.shape))
        problem, schedule, proposer = method.configure_solver(task_problem)
        scorer = self._reference and StageScorer(self._reference, image, task_problem, proposer)
        solver = FullImageSolver(problem, schedule, scorer or proposer)

        def report(record: StageRecord) -> None:
            self._add_record(scorer.add_scores(record, solver.iterate.x) if scorer else record)

        self._is_settled &= run_iteration(solver, report)
        x = solver.iterate.x
        del solver.iterate, solver.energy  # The conversion needs the memory of ∇Ψ and z.
        pixels = to_pixels(task_problem.extract_image(x), image.analysis.pixels.dtype)
        return Solution(pixels, image.device, solver.auxiliary)

    def _add_record(self, record: StageRecord) -> None:
        record = replace(
            record,
            stage=len(self._records) + 1,
            part=self._part,
            refused=self._is_fallback_starting,
        )
        self._is_fallback_starting, self._psnr = False, record.psnr
        self._records.append(record)
        if self._on_stage:
            self._on_stage(record)
