"""Decorrelating the channels of each bin, and reducing them to as many as there are sources.

Closely spaced microphones make the low bins nearly singular, so the matrices are found in double
precision. The whitened spectra are then well conditioned, and single precision serves for the rest.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.scaling import rescaled
from gpusep.bss.updates import mixing_of
from gpusep.dsp.elementwise import peak
from gpusep.dsp.linalg import adjoint, eigh, inverse_cholesky, loaded, matmul, transform
from gpusep.dsp.outer import covariance

FLOOR = 1e-13  # of a bin's power: below this lies the rounding noise of single-precision spectra


@dataclass(frozen=True)
class Whitened:
    Z: Tensor  # V X, (batch, source, freq, frame)
    V: Tensor  # (batch, source, channel, freq)
    back: Tensor  # V⁺, which takes whitened vectors back to the microphones

    @classmethod
    def of(cls, X: Tensor, sources: int, *, by_strength: bool = False) -> Self:
        """``by_strength`` asks for principal components even where every one is kept."""
        R = loaded(covariance(X, precise=True), FLOOR)
        if by_strength or sources < X.shape[1]:
            values, vectors = eigh(R)
            V = adjoint(vectors[:, :, :sources]) * values[:, :sources, None].rsqrt()
        else:
            V = inverse_cholesky(R)
        back = matmul(R, adjoint(V))
        return cls(transform(V.to(X.dtype), X), V, back)

    @classmethod
    def weighted(cls, X: Tensor, weight: Tensor, components: int) -> Self:
        """On the principal components of ``X`` with each unit's power multiplied by ``weight``."""
        E = adjoint(eigh(covariance(X * weight.sqrt(), precise=True))[1][:, :, :components])
        R = loaded(covariance(X, precise=True), FLOOR)
        V = matmul(inverse_cholesky(matmul(matmul(E, R), adjoint(E))), E)
        return cls(transform(V.to(X.dtype), X), V, matmul(R, adjoint(V)))

    def first(self, count: int) -> Self:
        """With only so many of its components."""
        return type(self)(self.Z[:, :count], self.V[:, :count], self.back[:, :, :count])

    def mixing(self, B_inverse: Tensor) -> Tensor:
        """``(batch, channel, source, freq)`` at the microphones, from its whitened counterpart."""
        return matmul(self.back.to(B_inverse.dtype), B_inverse)

    def start(self, sources: int | None = None) -> Tensor:
        """The unmixing matrix whose outputs are the first microphones themselves.

        With ``sources``, it has so many rows, which hear only so many components.
        """
        size = sources or self.Z.shape[1]
        W = pad(self.back[:, :size, :size], (0, 0, 0, self.Z.shape[1] - size))
        return (W / peak(W.real.flatten(1))[..., None, None]).to(self.Z.dtype)

    def outputs(self, B: Tensor, mics: tuple[int, ...], C: Tensor | None = None) -> Tensor:
        """``B z``, each output as its microphone hears it. ``C`` is as for ``mixing_of``."""
        return transform(rescaled(B, self.mixing(mixing_of(B, C)), mics), self.Z)
