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
from gpusep.dsp.elementwise import power, relative
from gpusep.dsp.linalg import diagonal
from gpusep.dsp.outer import BinProducts
from gpusep.dsp.stft import Stft

SPARE_COMPONENTS = 2
PROJECTIONS = 3
LEAK = 0.01  # each talker's power in the guide is doubted by this share of all the talkers'
SPARE_COST = 3  # spare components hold a talker's own reverberation, with which it could cancel itself


@dataclass(frozen=True)
class Guided:
    """A mixture at one frame length. Guides and results are waveforms, each at its own of ``mics``."""

    stft: Stft
    length: int
    mics: tuple[int, ...]
    heard: Tensor  # the power of each unit, over all the channels
    white: Whitened
    products: BinProducts

    @classmethod
    def of(cls, x: Tensor, stft: Stft, mics: tuple[int, ...], guide: Tensor) -> Self:
        X = stft.forward(x)
        heard = power(X).sum(1, keepdim=True).contiguous()
        if x.shape[1] <= len(mics):
            white = Whitened.of(X, x.shape[1])
        else:  # every talker counts alike, or a loud one's echoes would crowd out a quiet one
            own = shares(stft.forward(guide)).square_()
            weight = (own / ((own * heard).mean(-1, keepdim=True) + 1e-20)).sum(1, keepdim=True)
            white = Whitened.weighted(X, weight, min(x.shape[1], len(mics) + SPARE_COMPONENTS))
        return cls(stft, x.shape[-1], mics, heard, white, BinProducts.of(white.Z))

    def linear(self, guide: Tensor, floor: float) -> Tensor:
        """The time-invariant unmixing that is most likely if the guide's powers are the talkers'."""
        P, talkers = power(self.stft.forward(guide)), len(self.mics)
        total = P.sum(1, keepdim=True)
        variance = relative(P + LEAK * total, to=total) + floor
        V, W = self.products.covariance(1 / variance), self.white.start(talkers)
        diagonal(V)[:, :, talkers:] *= SPARE_COST
        for _ in range(PROJECTIONS):
            W = updated(W, V, "ip")
        return self.stft.inverse(self.white.outputs(W, self.mics), self.length)


def sharpened(estimate: Tensor, stft: Stft) -> Tensor:
    """Each output masked by its share of the magnitudes, which removes what leaks into its pauses."""
    Y = stft.forward(estimate)
    return stft.inverse(Y * shares(Y, exponent=0.5), estimate.shape[-1])
