"""Image restoration with the Deep Prior Ensemble iteration."""

__lazy_modules__ = ["dpe_cli.api"]

from dpe_cli.api import deblur, dehaze, denoise, inpaint, super_resolve, underwater
from dpe_cli.errors import DpeError
from dpe_cli.solver.records import StageRecord

__all__ = [
    "DpeError",
    "StageRecord",
    "deblur",
    "dehaze",
    "denoise",
    "inpaint",
    "super_resolve",
    "underwater",
]
