"""The weights file of each built-in task and variant."""

from dataclasses import dataclass
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]

SHIPPED_WEIGHTS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "weights"
    if (_PACKAGE_DIRECTORY / "weights").is_dir()
    else _PACKAGE_DIRECTORY.parents[1] / "weights"
)
"""A wheel has `weights/` inside the package, and a checkout has it beside `src/`."""


@dataclass(frozen=True)
class ModelDescriptor:
    """The location of a weights file: `stem`.safetensors in `default_directory`."""

    stem: str
    default_directory: Path = SHIPPED_WEIGHTS_DIRECTORY

    def get_path(self, directory: Path | None = None) -> Path:
        """Return the file's path in `directory`, or by default in `default_directory`."""
        return (directory or self.default_directory) / f"{self.stem}.safetensors"


IMAGE_DENOISERS = ModelDescriptor("paper")
"""The paper's `DenoiserBank` for gray and RGB images."""

TRANSMISSION_DENOISERS = ModelDescriptor("paper-transmission")
"""The paper's `DenoiserBank` for transmission maps."""

BLIND_MODEL = ModelDescriptor("blind")
"""The `BlindNetwork` of `denoise`, and of `deblur` without a kernel."""

MODEL_REGISTRY = {
    ("deblur", "ensemble"): ModelDescriptor("deblur"),
    ("deblur", "paper"): IMAGE_DENOISERS,
    ("denoise", "ensemble"): BLIND_MODEL,
    ("denoise", "paper"): IMAGE_DENOISERS,
    ("inpaint", "ensemble"): ModelDescriptor("inpaint"),
    ("inpaint", "paper"): IMAGE_DENOISERS,
    ("sr", "ensemble"): ModelDescriptor("sr"),
    ("sr", "paper"): IMAGE_DENOISERS,
    ("dehaze", "ensemble"): ModelDescriptor("dehaze"),
    ("dehaze", "paper"): TRANSMISSION_DENOISERS,
    ("underwater", "ensemble"): ModelDescriptor("underwater"),
    ("underwater", "paper"): TRANSMISSION_DENOISERS,
}
"""The descriptors by (task, variant). A variant is the name of a method that needs a model."""
