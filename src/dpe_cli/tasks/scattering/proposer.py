"""The networks' proposal of the transmission, and their prediction of the medium and the colors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from dpe_cli.imaging.filters import apply_box_filter
from dpe_cli.models.base import StagedModel
from dpe_cli.models.scene import HiddenState, SceneModel, SceneOutput
from dpe_cli.operators.scattering import MIN_TRANSMISSION, Medium, Scattering
from dpe_cli.runtime import should_use_bfloat16
from dpe_cli.solver.problem import Proposal
from dpe_cli.tasks.scattering.cells import (
    CellStatistics,
    compute_dark_channel,
    downsample_to_cells,
    upsample_like,
)
from dpe_cli.tasks.scattering.haze_lines import TransmissionEstimate

MAX_PROPOSAL = 1.1
"""A proposal of this value brings x to exactly 1, whatever the data term's estimate is."""

type HazeGate = Callable[[CellStatistics, Tensor, Tensor], Tensor]
"""The signature of `MediumType.compute_haze_confidence`."""

_QUANTILE_LEVELS = (0.0, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995)


@dataclass(frozen=True)
class ScenePrediction:
    """The networks' outputs for B images, apart from the transmission.

    Attributes:
        medium: The medium, with its airlight on the grid of cells.
        haze_logit: B×1×1×1, the log odds that there is scattering to remove.
        haze_confidence: B×1×1×1, the weight of the correction. It is 0 for an image without haze.
        color_parameters: B×25×1×1, for `MediumType.estimate_color_transform`.
        color_residual: The stages' part of `color_parameters`. The rest is the perceptron's.
        colorfulness: See `CellStatistics.compute_colorfulness`.
    """

    medium: Medium
    haze_logit: Tensor
    haze_confidence: Tensor
    color_parameters: Tensor
    color_residual: Tensor
    colorfulness: Tensor


def get_prediction(auxiliary: object) -> ScenePrediction | None:
    """Return the `auxiliary` of a proposal or a solution. Only `ensemble` makes a prediction."""
    return auxiliary if isinstance(auxiliary, ScenePrediction) else None


def select_medium(
    initial_medium: Medium, prediction: ScenePrediction | None, like: Tensor
) -> Medium:
    """Return the predicted medium, or else the initial one, with an airlight the size of `like`."""
    medium = prediction.medium if prediction else initial_medium
    return replace(medium, airlight=upsample_like(medium.airlight, like))


class ScatteringProposer:
    """The `Proposer` of a `SceneModel`. Each proposal's `auxiliary` is a `ScenePrediction`.

    Each stage sees the radiance that the previous one recovered, and adds to its output.

    Args:
        model: A `SceneModel`.
        thumbnail: B×3×H×W, with sides that are multiples of 16.
        initial_medium: The estimate that the networks correct.
        estimate: The haze-lines estimate under `initial_medium`.
        gate: Returns the haze confidence. The last proposal moves toward t = 1 as that falls, so
            that an image without haze stays unchanged. With None, the confidence is 1.
    """

    def __init__(
        self,
        model: StagedModel,
        thumbnail: Tensor,
        initial_medium: Medium,
        estimate: TransmissionEstimate,
        gate: HazeGate | None,
    ) -> None:
        self._model = SceneModel.require_type(model)
        self.stage_count = len(model.nets)
        self._gate = gate
        self._initial_medium = self._medium = initial_medium
        self._cells = cells = CellStatistics.from_image(thumbnail)
        self._features, self._statistics = _build_input_features(cells, initial_medium, estimate)
        # Normalized by the local texture, so that an edge in dense haze counts like a clear one.
        texture = upsample_like(apply_box_filter(cells.texture), thumbnail)
        self._detail = (thumbnail - upsample_like(cells.mean, thumbnail)) / (2 * texture + 0.04)
        self._colorfulness = cells.compute_colorfulness()
        quantiles = _compute_quantiles(4 * thumbnail[..., ::2, ::2] - 2).flatten(1)
        self._base_color_parameters = 3 * self._model.colourist(quantiles)[..., None, None]
        self._output = SceneOutput(*thumbnail.new_zeros(3, 1))
        self._state = HiddenState(*thumbnail.new_zeros(2, 1))

    def compute_eta(self, index: int) -> Tensor:
        """Return the learned η of a stage."""
        return self._model.log_etas[index].exp()

    def propose(self, index: int, warm_start: Tensor, previous: Tensor, is_last: bool) -> Proposal:
        """Run one stage's network on the warm start ẋ.

        Near each cell, z is a function of the thumbnail's colors, so it has the thumbnail's edges.
        """
        features, statistics = _build_radiance_features(
            self._cells, self._medium, downsample_to_cells(warm_start).detach()
        )
        features = torch.cat([self._features, features], dim=1)
        use_bfloat16 = torch.is_grad_enabled() and should_use_bfloat16(warm_start.device)
        with torch.autocast(warm_start.device.type, torch.bfloat16, use_bfloat16):
            update, self._state = self._model.nets[index](
                features.contiguous(memory_format=torch.channels_last),
                torch.cat([self._statistics, statistics], dim=1),
                self._state,
            )
        self._output = SceneOutput(*map(torch.add, self._output, update))
        prediction = self._decode_prediction(self._output)
        self._medium = prediction.medium

        coefficients = upsample_like(self._output.fine.contiguous(), warm_start)
        detail = (coefficients[:, 1:] * self._detail).sum(dim=1, keepdim=True)
        logit = coefficients[:, :1] + 0.5 * detail
        z = MIN_TRANSMISSION + (MAX_PROPOSAL - MIN_TRANSMISSION) * logit.sigmoid()
        if self._gate:
            confidence = self._gate(self._cells, z.clamp_max(1), prediction.haze_logit)
            prediction = replace(prediction, haze_confidence=confidence)
            if is_last:
                z = MAX_PROPOSAL + (z - MAX_PROPOSAL) * confidence
        return Proposal(z, prediction)

    def _decode_prediction(self, output: SceneOutput) -> ScenePrediction:
        haze_logit, airlight_shift, attenuation_shift, color_residual = (
            output.parameters.tensor_split([1, 4, 7], dim=1)
        )
        shift = 0.2 * airlight_shift + 0.1 * apply_box_filter(output.coarse)
        shift = shift.mean(dim=1, keepdim=True).lerp(shift, 0.4 * self._colorfulness)
        shift = functional.interpolate(shift, self._cells.mean.shape[-2:], mode="bicubic")
        attenuation = self._initial_medium.attenuation
        if attenuation is not None:
            logarithm = (0.3 * attenuation.log() + 0.3 * attenuation_shift) * self._colorfulness
            attenuation = (logarithm - logarithm.amin(dim=1, keepdim=True)).exp()
        return ScenePrediction(
            Medium(self._initial_medium.airlight + shift, attenuation),
            haze_logit,
            torch.ones_like(haze_logit),
            self._base_color_parameters + color_residual,
            color_residual,
            self._colorfulness,
        )


def _build_input_features(
    cells: CellStatistics, medium: Medium, estimate: TransmissionEstimate
) -> tuple[Tensor, Tensor]:
    """Return the feature maps and the global statistics that are the same in every stage."""
    gray = cells.samples.mean(dim=1)
    dark_channel = 4 * compute_dark_channel(cells.minimum) - 1
    texture = _encode_contrast(cells.texture)
    chroma_range = _encode_chroma(cells.maximum - cells.minimum).abs().mean(dim=1, keepdim=True)
    row_positions = torch.linspace(-1, 1, dark_channel.shape[2]).to(dark_channel)[:, None]
    colors = 4 * cells.mean - 2
    features = [
        (gray - gray.mean(dim=1, keepdim=True)) / (2 * cells.texture + 0.02),
        colors,
        8 * _encode_chroma(cells.mean),
        4 * cells.minimum.amin(dim=1, keepdim=True) - 1,
        4 * cells.maximum.amax(dim=1, keepdim=True) - 2,
        dark_channel,
        texture,
        _encode_contrast(chroma_range) + 1,
        3 * downsample_to_cells(torch.cat(estimate, dim=1)) - 1.5,
        2 * dark_channel - 2 * dark_channel.mean(dim=(2, 3), keepdim=True),
        row_positions.expand_as(dark_channel),
        torch.full_like(dark_channel, 0.5),
    ]
    airlight = medium.airlight
    attenuation = torch.ones_like(airlight) if medium.attenuation is None else medium.attenuation
    statistics = [
        _compute_quantiles(torch.cat([colors, dark_channel, texture], dim=1)),
        4 * airlight - 2,
        8 * _encode_chroma(airlight),
        attenuation[:, ::2].log(),
    ]
    return torch.cat(features, dim=1), torch.cat(statistics, dim=1)


@torch.no_grad()
def _build_radiance_features(
    cells: CellStatistics, medium: Medium, transmission: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the feature maps and statistics of the radiance under a B×1×h×w `transmission`."""
    scattering = Scattering(medium, transmission)
    mean, minimum, maximum = (
        scattering.recover_radiance(values).clamp(-0.5, 1.5)
        for values in (cells.mean, cells.minimum, cells.maximum)
    )
    dark_channel = 4 * compute_dark_channel(minimum)
    contrast = _encode_contrast(cells.texture / transmission)
    features = [
        4 * transmission - 2,
        3 * mean - 1.2,
        4 * minimum - 1,
        3 * maximum.amax(dim=1, keepdim=True) - 2,
        dark_channel,
        contrast,
        8 * _encode_chroma(mean),
        4 * (cells.mean - medium.airlight),
    ]
    statistics = _compute_quantiles(torch.cat([dark_channel, contrast], dim=1))
    return torch.cat(features, dim=1), statistics


def _encode_chroma(colors: Tensor) -> Tensor:
    """Return the chroma, compressed because it is small in haze and large in water."""
    chroma = colors - colors.mean(dim=1, keepdim=True)
    return chroma / (1 + 4 * chroma.abs())


def _encode_contrast(contrast: Tensor) -> Tensor:
    return (contrast + 0.003).log() + 3.7


def _compute_quantiles(maps: Tensor) -> Tensor:
    """Return eight quantiles of each channel of B×C×h×w `maps`, as B×8C×1×1."""
    sorted_values = maps.flatten(2).sort().values
    indices = (torch.tensor(_QUANTILE_LEVELS, device="cpu") * sorted_values.shape[2]).long()
    return sorted_values[..., indices].flatten(1)[..., None, None]
