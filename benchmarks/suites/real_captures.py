"""The suites of real blur and real noise, for which no kernel or noise level is given."""

from functools import partial

from benchmarks.cases import Suite, create_identity_suite, create_paired_suite
from benchmarks.scores import score_full_image, score_shifted

_MAX_SHIFTS = {"koehler": 40, "realblur-j": 8, "bsd": 8, "gs-realblur": 8, "modest-defocus": 8}
"""The largest misalignment with the ground truth that each suite allows, in pixels."""

SUITES: dict[str, Suite] = {
    **{
        name: create_paired_suite(f"real/{name}", "deblur", partial(score_shifted, max_shift=shift))
        for name, shift in _MAX_SHIFTS.items()
    },
    **{
        name: create_paired_suite(f"real/{name}", "denoise", score_full_image)
        for name in ("polyu", "cc", "renoir")
    },
    "no-noise": create_identity_suite("set14", "denoise", score_full_image, reports_minimum=True),
}
