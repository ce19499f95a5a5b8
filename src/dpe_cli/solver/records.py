"""The solver's reports: one record for each stage, progress events, and the result of a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type Phase = Literal["learned", "settling"]


@dataclass(frozen=True)
class StageRecord:
    """The measurements of one stage. The field names are those of the trace.

    Attributes:
        stage: The stage's number, counted from 1.
        phase: `learned` if a network ran in the stage, and otherwise `settling`.
        eta: η, the weight of the proximal term.
        c: The constant of the condition ‖m‖ ≤ c‖Δx‖.
        m_norm: ‖m‖, the norm of the subgradient that remains after the projection.
        step_norm: ‖Δx‖, the distance from the previous iterate.
        met: Whether ‖m‖ ≤ c‖Δx‖.
        projection_steps: The number of projected gradient steps.
        energy_before: This stage's Ψ at the previous iterate.
        energy_after: This stage's Ψ at the new iterate.
        refused: Whether this is the first stage of `classic` after the guard rejected a proposal.
        part: The solver's run on this image, counted from 1. A task's second pass and the black
            channel of CMYK are further runs.
        tiles: The tile count. Norms are root sums of squares over tiles, and energies are sums.
        convex: Whether η + μ ≥ 2λθ. Only then does a met condition guarantee descent.
        psnr_warm: The PSNR of the warm start ẋ in dB, given a reference and a learned stage.
        psnr_network: The same for the network's output ẍ.
        psnr: The PSNR of the new iterate in dB, given a reference.
    """

    stage: int
    phase: Phase
    eta: float
    c: float
    m_norm: float
    step_norm: float
    met: bool
    projection_steps: int
    energy_before: float
    energy_after: float
    refused: bool
    part: int = 1
    tiles: int = 1
    convex: bool = True
    psnr_warm: float | None = None
    psnr_network: float | None = None
    psnr: float | None = None

    @property
    def bound(self) -> float:
        """c‖Δx‖."""
        return self.c * self.step_norm

    @property
    def ratio(self) -> float:
        """‖m‖ / c‖Δx‖, which is at most 1 if the condition is met."""
        return self.m_norm / self.bound if self.bound else math.inf if self.m_norm else 0.0


@dataclass(frozen=True)
class TileProgress:
    """The progress of one pass over the tiles of an image.

    Attributes:
        completed_count: The number of tiles that this pass has finished.
        tile_count: The number of tiles.
        records: This pass's stages, combined over the finished tiles and not yet numbered.
    """

    completed_count: int
    tile_count: int
    records: tuple[StageRecord, ...]


@dataclass(frozen=True)
class AnalysisProgress:
    """The progress of a task's work before a pass.

    Attributes:
        description: The operation, such as "estimating the kernel".
        fraction: The completed fraction in 0..1, or None if it is unknown.
    """

    description: str
    fraction: float | None = None


@dataclass(frozen=True)
class SolverResult:
    """The stages of one image's restoration, and how they ended.

    Attributes:
        records: One record for each stage that took a step.
        refused: Whether the guard rejected a proposal.
        settled: Whether a tolerance ended the iteration, as opposed to the stage limit.
        restarted: Whether the output is that of `classic` after a rejection, and not the input.
        psnr: The PSNR of the output in dB, if a reference was given and a stage contributed.
    """

    records: tuple[StageRecord, ...]
    refused: bool
    settled: bool
    restarted: bool = False
    psnr: float | None = None


type StageCallback = Callable[[StageRecord], object]
type TileCallback = Callable[[TileProgress], object]
type AnalysisCallback = Callable[[AnalysisProgress], object]
