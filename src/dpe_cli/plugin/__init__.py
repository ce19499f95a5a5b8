"""The public interface for tasks in other packages. A plugin imports from this module only."""

__lazy_modules__ = [
    "dpe_cli.imaging.exposure",
    "dpe_cli.imaging.image",
    "dpe_cli.imaging.interpolation",
    "dpe_cli.imaging.noise",
    "dpe_cli.imaging.tensors",
    "dpe_cli.imaging.tiles",
    "dpe_cli.io.kernels",
    "dpe_cli.io.masks",
    "dpe_cli.models.base",
    "dpe_cli.models.denoiser",
    "dpe_cli.models.encoder",
    "dpe_cli.models.inference",
    "dpe_cli.models.unrolled",
    "dpe_cli.operators.blur",
    "dpe_cli.operators.downsampling",
    "dpe_cli.operators.fidelity",
    "dpe_cli.operators.mask",
    "dpe_cli.operators.scattering",
    "dpe_cli.plugin.passes",
    "dpe_cli.plugin.problem",
    "dpe_cli.plugin.results",
    "dpe_cli.solver.prior",
    "dpe_cli.solver.problem",
    "dpe_cli.solver.records",
    "dpe_cli.solver.schedule",
]

from dpe_cli.errors import DpeError, Message, Parameter
from dpe_cli.imaging.exposure import Exposure
from dpe_cli.imaging.image import (
    Array,
    Image,
    ImageSpec,
    convert_dtype,
    get_color_channels,
    get_visible_mask,
    validate_finite,
)
from dpe_cli.imaging.interpolation import interpolate_push_pull
from dpe_cli.imaging.noise import estimate_noise
from dpe_cli.imaging.tensors import to_pixels, to_tensor
from dpe_cli.imaging.tiles import Tile
from dpe_cli.io.kernels import load_kernel
from dpe_cli.io.masks import load_mask
from dpe_cli.models.base import StagedModel
from dpe_cli.models.denoiser import DenoiserProposer
from dpe_cli.models.encoder import InputEncoder
from dpe_cli.models.inference import NetworkProposer
from dpe_cli.models.registry import IMAGE_DENOISERS, ModelDescriptor
from dpe_cli.models.unrolled import UnrolledNetwork
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.downsampling import Downsampling
from dpe_cli.operators.fidelity import Fidelity, LeastSquaresFidelity, Operator, Weight
from dpe_cli.operators.mask import Identity, Mask
from dpe_cli.operators.scattering import Medium, Scattering
from dpe_cli.options import ArraySource, Options, OptionSpec, declare_option
from dpe_cli.plugin.passes import PassContext, Passes
from dpe_cli.plugin.problem import PaperSchedule, ProblemVariant, TaskProblem
from dpe_cli.plugin.results import Analysis, Solution, TaskResult, Unchanged, merge_alpha
from dpe_cli.plugin.task import AuxiliaryOutput, Task
from dpe_cli.solver.prior import CauchyGradientPrior
from dpe_cli.solver.problem import Problem, Proposal, Proposer
from dpe_cli.solver.records import AnalysisProgress
from dpe_cli.solver.schedule import SolverConfig

__all__ = [
    "IMAGE_DENOISERS",
    "Analysis",
    "AnalysisProgress",
    "Array",
    "ArraySource",
    "AuxiliaryOutput",
    "Blur",
    "CauchyGradientPrior",
    "DenoiserProposer",
    "Downsampling",
    "DpeError",
    "Exposure",
    "Fidelity",
    "Identity",
    "Image",
    "ImageSpec",
    "InputEncoder",
    "LeastSquaresFidelity",
    "Mask",
    "Medium",
    "Message",
    "ModelDescriptor",
    "NetworkProposer",
    "Operator",
    "OptionSpec",
    "Options",
    "PaperSchedule",
    "Parameter",
    "PassContext",
    "Passes",
    "Problem",
    "ProblemVariant",
    "Proposal",
    "Proposer",
    "Scattering",
    "Solution",
    "SolverConfig",
    "StagedModel",
    "Task",
    "TaskProblem",
    "TaskResult",
    "Tile",
    "Unchanged",
    "UnrolledNetwork",
    "Weight",
    "convert_dtype",
    "declare_option",
    "estimate_noise",
    "get_color_channels",
    "get_visible_mask",
    "interpolate_push_pull",
    "load_kernel",
    "load_mask",
    "merge_alpha",
    "to_pixels",
    "to_tensor",
    "validate_finite",
]
