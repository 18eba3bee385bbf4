"""The complex angular central Gaussian mixture model (Ito, Araki and Nakatani, 2016).

In each bin, the direction of each frame's vector is drawn from one talker's distribution, or from
the noise's. The posteriors are the masks, ``(batch, talker, freq, frame)``; noise has the rest.
"""

from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from gpusep.bss.noise import noise_share
from gpusep.bss.permutation import align, align_bands, in_order
from gpusep.bss.whitening import Whitened
from gpusep.dsp.assignment import reorder
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import adjoint, diagonal, inverse_cholesky, loaded, matmul, trace
from gpusep.dsp.outer import BinProducts, pack
from gpusep.runtime.iterate import iterate

LOADING = 1e-5


class Pooling(Protocol):
    def __call__(self, masks: Tensor) -> Tensor:
        """Their mean over the units that share a prior."""


class Talkers(NamedTuple):
    """What EM fits."""

    prior: Tensor  # (batch, talker, freq or 1, frame or 1)
    B: Tensor  # the shape of each one's distribution, (batch, talker, M, M, freq)


class Directions(NamedTuple):
    """A mixture's unit vectors, and what is known of its noise before any talker is."""

    products: BinProducts
    speech: Tensor  # the prior of all the talkers together, (batch, 1, freq, frame)
    noise: Tensor  # its density, times its prior over theirs

    @classmethod
    def of(cls, X: Tensor, talkers: int, noise_class: bool = True) -> Self:
        """Noise is tied to the quiet units: a class that is free would take a talker's reverberation."""
        # Whitening changes only the conditioning. Further components hold hardly any speech,
        # and would count as much as the first.
        Z = Whitened.of(X, min(X.shape[1], 2 * talkers)).Z
        products = BinProducts.of(Z * power(Z).sum(1, keepdim=True).clamp_min(tiny(Z)).rsqrt())
        if not noise_class:
            return cls(products, X.real.new_ones(()), X.real.new_zeros(()))
        share = noise_share(power(X).sum(1, keepdim=True).contiguous())
        speech = (1 - share).clamp_min_(1e-10)
        # Units far below the floor are digital silence, whose direction is only rounding.
        density, _ = _density(products, products.covariance(share.square() * speech))
        return cls(products, speech, density * share / speech)

    def clustered(self, masks: Tensor, pooled: Pooling, iterations: int) -> Tensor:
        """EM from ``masks``."""
        if not iterations:
            return masks
        masks = masks.transpose(1, 2).contiguous().transpose(1, 2)  # as the products lie in memory
        start, frames = self.maximised(masks, self.speech, pooled), self.products.frames
        return self.expected(iterate(em_step, start, self, pooled, times=iterations - 1, frames=frames))[0]

    def expected(self, talkers: Talkers) -> tuple[Tensor, Tensor]:
        """The E-step: each talker's posterior ``γ``, and its ``1 / zᴴ B⁻¹ z``."""
        prior, B = talkers
        density, closeness = _density(self.products, B)
        joint = density * prior
        evidence = torch.addcmul(joint.sum(1, keepdim=True), self.noise, prior.sum(1, keepdim=True))
        return joint / evidence, closeness

    def maximised(self, masks: Tensor, closeness: Tensor, pooled: Pooling) -> Talkers:
        """The M-step: ``B = Σ γ z zᴴ / zᴴ B⁻¹ z``, at any scale."""
        return Talkers(prior=pooled(masks) + 1e-4, B=self.products.covariance(masks * closeness))


def em_step(talkers: Talkers, directions: Directions, pooled: Pooling) -> Talkers:
    masks, closeness = directions.expected(talkers)
    return directions.maximised(masks, closeness, pooled)


def masks_from_delays(pair: Tensor, delays: Tensor) -> Tensor:
    """Each unit goes to the talkers whose ``delays``, in samples, explain the phase between two channels."""
    phase = (pair[:, 1] * pair[:, 0].conj()).angle().unsqueeze(1)
    omega = torch.linspace(0, torch.pi, pair.shape[2], device=pair.device)
    return (4 * (phase + (delays.unsqueeze(-1) * omega).unsqueeze(-1)).cos()).softmax(1)


def in_each_bin(masks: Tensor) -> Tensor:
    return masks.mean(-1, keepdim=True)


def in_each_frame(masks: Tensor) -> Tensor:
    """A prior that all bins share, which holds them in one order."""
    return masks.mean(-2, keepdim=True)


class InEachBand(NamedTuple):
    """A prior for each frame that neighbouring bins share: a talker who wins one mostly wins the next."""

    gather: Tensor  # (batch, band, freq)
    spread: Tensor  # (batch, freq, band)

    @classmethod
    def of(cls, bins: int, bands: int, like: Tensor) -> Self:
        centres = torch.linspace(0, bands, bins, device=like.device)
        spread = (1 - (centres[:, None] - torch.arange(bands + 1, device=like.device)).abs()).clamp_min(0)
        gather = (spread / spread.sum(0).clamp_min(1e-9)).T
        gather = 0.95 * gather + 0.05 / bins  # a little of the whole frame keeps the bands in one order
        return cls(gather.expand(len(like), -1, -1), spread.expand(len(like), -1, -1))

    def __call__(self, masks: Tensor) -> Tensor:
        by_bin = masks.transpose(1, 2)
        return (self.spread @ (self.gather @ by_bin.flatten(2))).view(by_bin.shape).transpose(1, 2)


def aligned(masks: Tensor) -> Tensor:
    """With the talkers of every bin in one order, judged by their shares of what is not noise.

    The most active comes first: the lowest bin, which would otherwise name them, may hold only rounding.
    """
    shares = masks / masks.sum(1, keepdim=True).clamp_min(1e-10)
    order = align(shares)
    masks = in_order(masks, order.gather(-1, align_bands(in_order(shares, order))))
    return reorder(masks, masks.sum((2, 3)).argsort(descending=True, stable=True))


def _density(products: BinProducts, B: Tensor) -> tuple[Tensor, Tensor]:
    """``(zᴴ B⁻¹ z)^−M / det B``, and ``1 / zᴴ B⁻¹ z``, for ``B`` scaled to a determinant of 1."""
    M = B.shape[-2]
    most = 1e26 ** (1 / M)  # so that single precision holds its power
    closeness = products.form(pack(_unimodular_inverse(B))).reciprocal_().abs_()
    closeness = closeness.clamp_(1 / most, min(most, 1 / LOADING))
    return _whole_power(closeness, M), closeness


def _unimodular_inverse(B: Tensor) -> Tensor:
    """``B⁻¹``, scaled to a determinant of 1."""
    B = loaded(B, LOADING)
    root = inverse_cholesky(B * trace(B).reciprocal())
    root = root * diagonal(root.real).log().mean(-2).neg().exp()[:, :, None, None]
    return matmul(adjoint(root), root)


def _whole_power(base: Tensor, exponent: int) -> Tensor:
    """By squaring: ``pow`` is ten times slower above the cube."""
    if exponent <= 3:
        return base**exponent
    squared = _whole_power(base, exponent // 2).square_()
    return squared.mul_(base) if exponent % 2 else squared
