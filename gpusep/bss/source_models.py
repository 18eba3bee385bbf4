"""What a talker's power is expected to be. Its reciprocal weighs the covariances."""

from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

Contrast = Literal["laplace", "gauss"]
FLOOR = 1e-6  # of an output's mean power: single-precision products resolve no less


def frame_weight(power: Tensor, contrast: Contrast, bins: int) -> Tensor:
    """``G'(r) / r`` for outputs whose ``power`` ``(..., frame)`` is summed over the bins."""
    floor = power.mean(-1, keepdim=True).abs().clamp_min(1e-14)
    power = torch.add(power.clamp_min(0), floor, alpha=FLOOR)
    return (power / bins).rsqrt() if contrast == "laplace" else bins / power


def seeded(*shape: int, like: Tensor, seed: int = 0) -> Tensor:
    """Uniform in 0.1 to 1, and the same for every item of a batch, on every device."""
    values = 0.1 + 0.9 * torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(like.device, like.dtype.to_real()).repeat(len(like), *[1] * len(shape))


class Nmf(NamedTuple):
    """Each source's power as a few spectra that fade in and out."""

    bases: Tensor  # (batch, source, freq, basis)
    activations: Tensor  # (batch, source, basis, frame)

    @classmethod
    def start(cls, Z: Tensor, sources: int, bases: int) -> Self:
        """Nearly flat: a start with much structure of its own can lock bands in the wrong order."""
        bins, frames = Z.shape[-2:]
        shapes = (sources, bins, bases), (sources, bases, frames)
        return cls(*(1 + 0.1 * seeded(*shape, like=Z, seed=k) for k, shape in enumerate(shapes)))

    def power(self) -> Tensor:
        return self.bases @ self.activations

    def weight(self) -> Tensor:
        """The reciprocal of each unit's power."""
        return self.power().add_(FLOOR).reciprocal_()

    def with_bases(self, over: Tensor, under: Tensor) -> Self:
        """The multiplicative update, from the negative and positive parts of the gradient."""
        T, V = self
        return self._replace(bases=multiplied(T, over @ V.mT, under @ V.mT))

    def with_activations(self, over: Tensor, under: Tensor) -> Self:
        T, V = self
        return self._replace(activations=multiplied(V, T.mT @ over, T.mT @ under))


def gradient_parts(power: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The negative and positive parts of the Itakura-Saito divergence's gradient by ``1 / weight``."""
    return (power * weight).mul_(weight), weight


def multiplied(values: Tensor, over: Tensor, under: Tensor) -> Tensor:
    return (values * (over / under.clamp_min(1e-30)).clamp_min(1e-30).sqrt()).clamp_min(1e-10)
