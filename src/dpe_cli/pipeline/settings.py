"""The settings of a restoration that do not depend on the task. This module imports no torch."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from dpe_cli.errors import DpeError, Parameter
from dpe_cli.options import Options, OptionSpec, declare_option

MAX_STAGE_COUNT = 10_000

_POSITIVE, _NONNEGATIVE = (1e-12, 1e12), (0, 1e12)
"""Outside these bounds, the square of a constant is not representable in float32."""


@dataclass(frozen=True)
class SolverOverrides(Options):
    """Replacements for a method's constants. None keeps the method's own value."""

    eta: float | None = declare_option(
        None,
        OptionSpec(
            float, "The weight of the proximal term, in every stage.", "X", bounds=_POSITIVE
        ),
    )
    c: float | None = declare_option(
        None,
        OptionSpec(
            float,
            "In |m| <= c|dx|, with 0 < c < eta/2.  [default: 0.49 eta]",
            "X",
            bounds=_POSITIVE,
        ),
    )
    lambda_: float | None = declare_option(
        None, OptionSpec(float, "The weight of the prior.", "X", bounds=_NONNEGATIVE)
    )
    theta: float | None = declare_option(
        None, OptionSpec(float, "The sharpness of the prior.", "X", bounds=_POSITIVE)
    )
    t_max: int | None = declare_option(
        None,
        OptionSpec(
            int,
            "The maximum number of projection steps in a stage; paper also accepts 0.",
            "N",
            bounds=(0, math.inf),
        ),
    )
    stages: int | None = declare_option(
        None, OptionSpec(int, "The maximum number of stages.", "N", bounds=(1, MAX_STAGE_COUNT))
    )
    tolerance: float | None = declare_option(
        None,
        OptionSpec(float, "Stop once a stage's RMS step is below this.", "X", bounds=_NONNEGATIVE),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eta is not None:
            self.validate_c(self.eta)

    def validate_c(self, min_eta: float) -> None:
        """Raise `DpeError` unless c < η/2 for `min_eta`, the smallest η of any stage."""
        if self.c is not None and not self.c < min_eta / 2:
            raise DpeError(
                f"the condition needs 0 < c < η/2, but c is {self.c:g} and η falls to {min_eta:g}",
                "; set ",
                Parameter("c"),
                f" below {min_eta / 2:g}, or raise ",
                Parameter("eta"),
            )


@dataclass(frozen=True)
class RestoreSettings:
    """The method, and where and how it runs. Construction rejects contradictory values.

    Attributes:
        method: `ensemble`, `paper` or `classic`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        weights: A directory written by `dpe train`, or None for the task's own weights.
        fast: Whether `ensemble` runs fewer stages, without a self-ensemble.
        overrides: Replacements for the method's constants.
    """

    method: str = "ensemble"
    device: str = "auto"
    weights: Path | None = None
    fast: bool = False
    overrides: SolverOverrides = field(default_factory=SolverOverrides)

    def __post_init__(self) -> None:
        if self.overrides.t_max == 0 and self.method != "paper":
            raise DpeError(
                Parameter("t_max", 0),
                " requires ",
                Parameter("method", "paper"),
                "; allow at least 1 projection step",
            )
        if self.fast and self.method != "ensemble":
            raise DpeError(
                Parameter("fast", True),
                " requires ",
                Parameter("method", "ensemble"),
                "; shorten the other methods with ",
                Parameter("stages"),
            )
