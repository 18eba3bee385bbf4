"""Separating again, with an earlier estimate as the model of when each talker is loud.

The earlier estimate fixes the order of the talkers in every bin, so these filters can use frames
far too long for a blind method to learn from.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from gpusep.bss.permutation import shares
from gpusep.bss.updates import updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power, tiny
from gpusep.bss.noise import noise_floor
from gpusep.dsp.masks import with_neighbours
from gpusep.dsp.outer import BinProducts
from gpusep.dsp.stft import Stft

PROJECTIONS = 3
LEAK = 0.01  # each talker's power in the guide is doubted by this share of all the talkers'
SMOOTH = 0.0
RIDGE = 2.0
from gpusep.dsp.linalg import diagonal


@dataclass(frozen=True)
class Guided:
    """A mixture at one frame length. Guides and results are waveforms, each at its own of ``mics``."""

    stft: Stft
    length: int
    mics: tuple[int, ...]
    X: Tensor
    white: Whitened
    products: BinProducts

    @classmethod
    def of(cls, x: Tensor, stft: Stft, mics: tuple[int, ...], components: int) -> Self:
        X = stft.forward(x)
        white = Whitened.of(X, min(components, x.shape[1]), by_strength=x.shape[1] > len(mics))
        return cls(stft, x.shape[-1], mics, X, white, BinProducts.of(white.Z))

    def linear(self, guide: Tensor, floor: float) -> Tensor:
        """The time-invariant unmixing that is most likely if the guide's powers are the talkers'."""
        P = with_neighbours(power(self.stft.forward(guide)), SMOOTH)
        total = P.sum(1, keepdim=True)
        variance = P.add_(total, alpha=LEAK).div_(total.mean(-1, keepdim=True) + 1e-20).add_(floor)
        V, W = self.products.covariance(variance.reciprocal_()), self.white.start(len(self.mics))
        diagonal(V)[:, :, len(self.mics) :] *= 1 + RIDGE
        for _ in range(PROJECTIONS):
            W = updated(W, V, "ip")
        return self.stft.inverse(self.white.outputs(W, self.mics), self.length)


def sharpened(estimate: Tensor, stft: Stft) -> Tensor:
    """Each output masked by its share of the magnitudes, which removes what leaks into its pauses."""
    Y = stft.forward(estimate)
    share = shares(Y).sqrt_()
    return stft.inverse(Y * (share / share.sum(1, keepdim=True).clamp_min_(1e-10)), estimate.shape[-1])


def consistent(Y: Tensor, X: Tensor) -> Tensor:
    """``Y`` with what it lacks of the one channel ``X`` shared out by magnitude, except for steady noise."""
    rest, P = X - Y.sum(1, keepdim=True), power(Y)
    lacking, heard = power(rest), P.sum(1, keepdim=True)
    noise = noise_floor(lacking, NQ) * NK
    speech = (lacking.mean(-1, keepdim=True) - noise).clamp_min(0) * heard / (heard.mean(-1, keepdim=True) + tiny(P))
    size = P.sqrt_()
    return Y + rest * (size / (size.sum(1, keepdim=True) + tiny(P)) * (speech / (speech + noise)))
NQ,NK=.3,1
