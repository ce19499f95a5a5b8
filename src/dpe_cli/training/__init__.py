"""Data synthesis and the training loop.

A trainable plugin subclasses `PatchTrainingConfig` or `TrainingConfig`, and registers the class
under its task's name in the entry point group `dpe.training`. This module exports what it needs.
"""

__lazy_modules__ = [
    "dpe_cli.models.base",
    "dpe_cli.plugin.unrolling",
    "dpe_cli.training.config",
    "dpe_cli.training.degradations",
    "dpe_cli.training.kernels",
    "dpe_cli.training.losses",
    "dpe_cli.training.patches",
]

from dpe_cli.models.base import Widths
from dpe_cli.plugin.unrolling import StageOutput
from dpe_cli.training.config import (
    PatchTrainingConfig,
    Sample,
    TrainingConfig,
    TrainingStrategy,
)
from dpe_cli.training.degradations import (
    apply_jpeg_compression,
    quantize_to_uint8,
    sample_log_uniform,
    sample_white_noise,
    simulate_sensor_noise,
)
from dpe_cli.training.kernels import perturb_kernel, sample_kernel
from dpe_cli.training.losses import compute_log_local_rms, compute_log_mse
from dpe_cli.training.patches import BatchSpec, load_images, sample_patches

__all__ = [
    "BatchSpec",
    "PatchTrainingConfig",
    "Sample",
    "StageOutput",
    "TrainingConfig",
    "TrainingStrategy",
    "Widths",
    "apply_jpeg_compression",
    "compute_log_local_rms",
    "compute_log_mse",
    "load_images",
    "perturb_kernel",
    "quantize_to_uint8",
    "sample_kernel",
    "sample_log_uniform",
    "sample_patches",
    "sample_white_noise",
    "simulate_sensor_noise",
]
