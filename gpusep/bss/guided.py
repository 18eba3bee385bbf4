"""Separating again, with an earlier estimate as the model of when each talker is loud.

The earlier estimate fixes the order of the talkers in every bin, so these filters can use frames
far too long for a blind method to learn from.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpusep.bss.iterative_projection import iterative_projection
from gpusep.bss.permutation import shares
from gpusep.bss.scaling import rescaled
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import dot, identity, inverse, inverse_positive, loaded, matvec, transform
from gpusep.dsp.outer import BinProducts
from gpusep.dsp.stft import Stft

PROJECTIONS = 4


@dataclass(frozen=True)
class Guided:
    """A mixture at one frame length. Guides and results are waveforms at microphone 0."""

    stft: Stft
    white: Whitened
    products: BinProducts

    @classmethod
    def of(cls, x: Tensor, stft: Stft) -> Self:
        white = Whitened.of(stft.forward(x), x.shape[1])
        return cls(stft, white, BinProducts.of(white.Z))

    def linear(self, guide: Tensor, floor: float) -> Tensor:
        """The time-invariant unmixing that is most likely if the guide's powers are the talkers'."""
        variance, (_, channels, bins, _) = (self._variance(guide, leak=0.01) + floor, self.white.Z.shape)
        V, sources = self.products.covariance(variance.reciprocal_()), guide.shape[1]
        # Spare microphones become steady outputs, which take up noise and reverberation.
        steady = identity(channels, V).expand(len(V), channels - sources, -1, -1, bins)
        V, W = torch.cat([V, steady], 1), self.white.start()
        for _ in range(PROJECTIONS):
            W = iterative_projection(W, V)
        W = rescaled(W[:, :sources], self.white.mixing(inverse(W)), (0,) * sources)
        return self.stft.inverse(transform(W, self.white.Z), guide.shape[-1])

    def wiener(self, guide: Tensor) -> Tensor:
        """The multichannel Wiener filter ``v_n R_n (Σ v R)⁻¹ x``, with full-rank R."""
        v = self._variance(guide, leak=0.003) + 1e-6
        own = (v / v.sum(1, keepdim=True)).square_()
        R = loaded(self.products.covariance(own) / (v * own).mean(-1)[:, :, None, None], 1e-4)
        total = dot(R[..., None], v[:, :, None, None], dim=1).flatten(-2)
        whitened = matvec(inverse_positive(total), self.white.Z.flatten(-2)).view_as(self.white.Z)
        at_first = dot(self.white.back[:, None, 0, :, None].to(R.dtype), R, dim=2)
        return self.stft.inverse(transform(at_first, whitened) * v, guide.shape[-1])

    def _variance(self, guide: Tensor, leak: float) -> Tensor:
        """Each talker's power over its bin's mean, doubted by a share of all the talkers'."""
        P = power(self.stft.forward(guide))
        total = P.sum(1, keepdim=True)
        return P.add_(total, alpha=leak).div_(total.mean(-1, keepdim=True) + 1e-20)


def sharpened(estimate: Tensor, stft: Stft) -> Tensor:
    """Each output masked by its share of the magnitudes, which removes what leaks into its pauses."""
    Y = stft.forward(estimate)
    share = shares(Y).sqrt_()
    return stft.inverse(Y * (share / share.sum(1, keepdim=True).clamp_min_(1e-10)), estimate.shape[-1])
