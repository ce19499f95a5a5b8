"""Option declarations that several built-in tasks share."""

import math

from dpe_cli.options import OptionSpec

NOISE_OPTION = OptionSpec(
    float,
    "The noise's standard deviation, in units of 1/255. Estimated by default.",
    metavar="SIGMA",
    bounds=(0, math.inf),
)

STRENGTH_OPTION = OptionSpec(
    float, "0 returns the input, and 1 is the full restoration.", metavar="X", bounds=(0, 1)
)

KERNEL_FORMATS_HELP = (
    "an image, .npy, text or CSV file, or gaussian:SIGMA, disk:RADIUS, motion:LENGTH,ANGLE"
)
