"""Every operator, paired with a differentiable reference that uses only shifts and products."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dpe_cli.imaging.fourier import compute_otf
from dpe_cli.operators.blur import Blur
from dpe_cli.operators.downsampling import Downsampling
from dpe_cli.operators.mask import Identity, Mask
from dpe_cli.operators.scattering import Medium, Scattering


@dataclass
class OperatorCase:
    """An operator for a float64 batch, with f(x) = `factor`/2 ‖A x − `gains` · y‖².

    `create_operator(images, device)` returns the operator for a slice of the batch.
    """

    create_operator: Callable
    apply_reference: Callable
    x: Tensor
    y: Tensor
    factor: float = 1
    gains: Tensor | float = 1

    @property
    def operator(self):
        return self.create_operator(slice(None), "cpu")

    def compute_value(self, x):
        return self.factor / 2 * (self.apply_reference(x) - self.gains * self.y).square().sum()

    def compute_gradient(self, x):
        return torch.func.grad(self.compute_value)(x)


def convolve_periodic(x, kernels):
    """Convolve with a h×w kernel or with B×1×h×w kernels, centered at `size // 2`."""
    height, width = kernels.shape[-2:]
    return sum(
        kernels[..., row : row + 1, column : column + 1]
        * x.roll((row - height // 2, column - width // 2), (-2, -1))
        for row in range(height)
        for column in range(width)
    )


def sample_uniform(*shape):
    return torch.rand(shape, dtype=torch.float64)


def _create_shared_blur(x, y):
    kernel = sample_uniform(3, 4) / 5 - 0.02
    return OperatorCase(
        lambda _, device: Blur.from_kernel(kernel.to(device), x.shape[-2:]),
        lambda x: convolve_periodic(x, kernel),
        x,
        y,
    )


def _create_per_image_blur(x, y):
    kernels = sample_uniform(len(x), 1, 4, 3) / 5 - 0.02
    otfs = torch.stack([compute_otf(kernel[0], x.shape[-2:]) for kernel in kernels])[:, None]
    return OperatorCase(
        lambda images, device: Blur(otfs[images].to(device), x.shape[-2:]),
        lambda x: convolve_periodic(x, kernels),
        x,
        y,
    )


def _create_downsampling(y, scale):
    kernel = sample_uniform(scale, scale + 4) + torch.eye(scale, scale + 4)
    kernel /= kernel.sum()
    offset = (scale - 1) // 2
    return OperatorCase(
        lambda _, device: Downsampling.from_kernel(kernel.numpy(), scale, y.to(device)),
        lambda x: convolve_periodic(x, kernel)[..., offset::scale, offset::scale],
        sample_uniform(*y.shape[:2], scale * y.shape[2], scale * y.shape[3]),
        y,
        factor=scale**2,
    )


def _create_mask(x, y, gains):
    gains[..., 0, 0] = 1
    return OperatorCase(
        lambda images, device: Mask(gains[images].to(device)),
        lambda x: x * gains,
        x,
        y,
        gains=gains,
    )


def _create_haze(x, y):
    airlight, transmission = sample_uniform(len(x), 3, 1, 1), torch.rand_like(x[:, :1])
    return OperatorCase(
        lambda images, device: Scattering(
            Medium(airlight[images].to(device)), transmission[images].to(device)
        ),
        lambda x: transmission * x + (1 - transmission) * airlight,
        x,
        y,
    )


def _create_water(x, y):
    airlight, transmission = torch.rand_like(x), torch.rand_like(x[:, :1])
    attenuation = 1 + 2 * sample_uniform(len(x), 3, 1, 1)
    return OperatorCase(
        lambda images, device: Scattering(
            Medium(airlight[images].to(device), attenuation[images].to(device)),
            transmission[images].to(device),
        ),
        lambda x: transmission**attenuation * x + (1 - transmission**attenuation) * airlight,
        x,
        y,
    )


_FACTORIES = {
    "shared-blur": _create_shared_blur,
    "per-image-blur": _create_per_image_blur,
    "boolean-mask": lambda x, y: _create_mask(x, y, torch.rand_like(x[:, :1]) < 0.5),
    "soft-mask": lambda x, y: _create_mask(x, y, (2 * torch.rand_like(x) - 0.5).clamp(0, 1)),
    "identity": lambda x, y: OperatorCase(lambda *_: Identity(), lambda x: x, x, y),
    "haze": _create_haze,
    "water": _create_water,
}

_DOWNSAMPLING_FACTORIES = {
    f"downsampling-{scale}": lambda _, y, scale=scale: _create_downsampling(y, scale)
    for scale in (2, 3, 4)
}

_SHAPES = [(1, 1, 1), (2, 5, 1), (3, 4, 2), (1, 1, 6), (1, 7, 9), (3, 6, 8), (2, 8, 5)]

# `Downsampling` takes only low-resolution sizes that are multiples of its block size.
_BLOCK_SHAPES = [(1, 8, 16), (2, 16, 8), (3, 8, 8)]

CASE_PARAMETERS = {
    f"{name}-{'x'.join(map(str, shape))}": (factory, shape)
    for factories, shapes in ((_FACTORIES, _SHAPES), (_DOWNSAMPLING_FACTORIES, _BLOCK_SHAPES))
    for name, factory in factories.items()
    for shape in shapes
}


def create_case(name):
    """Return the `OperatorCase` for a key of `CASE_PARAMETERS`."""
    factory, (batch_size, height, width) = CASE_PARAMETERS[name]
    return factory(*sample_uniform(2, batch_size, 3, height, width))
