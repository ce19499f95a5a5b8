"""The options of the `deblur` task."""

from dataclasses import dataclass

from dpe_cli.options import ArraySource, Options, OptionSpec, declare_option
from dpe_cli.tasks.options import KERNEL_FORMATS_HELP, NOISE_OPTION, STRENGTH_OPTION


@dataclass(frozen=True)
class DeblurOptions(Options):
    """The options of `dpe deblur` and `dpe_cli.deblur`."""

    kernel: ArraySource | None = declare_option(
        None,
        OptionSpec(
            str,
            f"The point spread function: {KERNEL_FORMATS_HELP}. Estimated by default.",
            metavar="KERNEL",
            short_flag="-k",
        ),
    )
    noise: float | None = declare_option(None, NOISE_OPTION)
    boundary: str = declare_option(
        "unknown",
        OptionSpec(
            str,
            "periodic is for synthetic blur that wraps around the frame.",
            choices=("unknown", "periodic"),
        ),
    )
    mask: ArraySource | None = declare_option(
        None,
        OptionSpec(
            str,
            "Deblur only where this is white. A file, or a directory matched by stem.",
            metavar="PATH",
            short_flag="-m",
            is_sidecar=True,
        ),
    )
    strength: float = declare_option(1.0, STRENGTH_OPTION)
