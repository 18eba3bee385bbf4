"""Full-rank spatial covariances (Duong, Vincent and Gribonval, 2010), fitted under a guide.

Each unit is Gaussian with the covariance ``Σ = Σ_n v_n R_n``. The guide gives the talkers'
variances ``v``; the last class is noise, whose variance is steady.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpusep.bss.guided import Guided
from gpusep.bss.noise import noise_floor, noise_share
from gpusep.bss.scaling import at_mics
from gpusep.dsp.elementwise import power, relative, tiny
from gpusep.dsp.linalg import (
    adjoint,
    dot,
    identity,
    inverse,
    inverse_positive,
    loaded,
    matmul,
    matvec,
    transform,
)
from gpusep.dsp.masks import with_neighbours
from gpusep.dsp.outer import BinProducts, pack
from gpusep.runtime.iterate import iterate

LEAK, DOUBT = 0.003, 0.7  # a guide's shares of the power are raised by the first, and to the second
STEP = 0.4
FLOOR = 1e-6  # of a variance, relative to its bin's mean


@dataclass(frozen=True)
class FullRank:
    mixture: Guided
    v: Tensor  # (batch, class, freq, frame)
    R: Tensor  # (batch, class, M, M, freq)

    @classmethod
    def of(cls, mixture: Guided, guide: Tensor) -> Self:
        """Each class starts from the units that it dominates."""
        talkers = _variances(mixture, guide)
        noise = relative(noise_floor(mixture.heard), to=mixture.heard) + FLOOR
        v = torch.cat([talkers, noise.expand_as(mixture.heard)], 1)
        own = (v / v.sum(1, keepdim=True)).square_()
        own[:, -1:] = noise_share(mixture.heard).square_() + 1e-9
        R = mixture.products.covariance(own) / (v * own).mean(-1)[:, :, None, None]
        return cls(mixture, v, loaded(R, 1e-4))

    def guided_by(self, guide: Tensor) -> Self:
        return self._with(_variances(self.mixture, guide), self.R)

    def refitted(self, updates: int) -> Self:
        """Multiplicative updates of ``R``, then one of ``v``. Each is still where ``A = B``."""
        v, Z = self.v, self.mixture.white.Z
        R = iterate(full_rank_step, self.R, v, Z, times=updates)  # compiling it gains too little
        A, B = (products.form(pack(R[:, :-1])) for products in _statistics(R, v, Z))
        talkers = v[:, :-1] * (B.clamp_min_(0) / A.clamp_min_(tiny(A))).sqrt_() + 1e-7
        return self._with(talkers, R)

    def talkers(self) -> Tensor:
        """Waveforms from the multichannel Wiener filter, ``v_n R_n Σ⁻¹ x``."""
        mixture, (_, u) = self.mixture, _precision(self.R, self.v, self.mixture.white.Z)
        back = at_mics(mixture.white.back.to(u.dtype), mixture.mics)
        Y = transform(dot(back.unsqueeze(3), self.R[:, :-1], dim=2), u) * self.v[:, :-1]
        return mixture.stft.inverse(Y, mixture.length)

    def _with(self, talkers: Tensor, R: Tensor) -> Self:
        """The noise keeps its variance."""
        return type(self)(self.mixture, torch.cat([talkers, self.v[:, -1:]], 1), R)


def full_rank_step(R: Tensor, v: Tensor, Z: Tensor) -> Tensor:
    A, B = (products.covariance(v) for products in _statistics(R, v, Z))
    G = (1 - STEP) * identity(R.shape[2], R) + STEP * matmul(inverse(A), B)
    return loaded(matmul(matmul(G, R), adjoint(G)), 1e-5)


def _precision(R: Tensor, v: Tensor, Z: Tensor) -> tuple[Tensor, Tensor]:
    """``Σ⁻¹`` ``(batch, M, M, unit)``, and the spectra ``Σ⁻¹ x``."""
    total = dot(R[..., None], v[:, :, None, None], dim=1).flatten(-2)
    precision = inverse(total) if Z.shape[1] == 2 else inverse_positive(total)
    return precision, matvec(precision, Z.flatten(-2)).view(Z.shape)


def _statistics(R: Tensor, v: Tensor, Z: Tensor) -> tuple[BinProducts, BinProducts]:
    """``Σ⁻¹``, and ``Σ⁻¹ x xᴴ Σ⁻¹`` whose expected value it is."""
    precision, u = _precision(R, v, Z)
    return BinProducts(pack(precision).unflatten(-1, u.shape[-2:]).transpose(1, 2)), BinProducts.of(u)


def _variances(mixture: Guided, guide: Tensor) -> Tensor:
    P = with_neighbours(power(mixture.stft.forward(guide)).contiguous(), weight=0.3)
    total = P.sum(1, keepdim=True) + tiny(P)
    doubted = (P / total + LEAK) ** DOUBT
    return doubted * (relative(total) / doubted.sum(1, keepdim=True)) + FLOOR
