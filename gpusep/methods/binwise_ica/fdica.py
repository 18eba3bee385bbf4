"""Frequency-domain ICA by the natural gradient, plain and as VICA."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from gpusep.bss.desprit import desprit
from gpusep.bss.natural_gradient import natural_gradient, softened_products, vica
from gpusep.bss.whitening import Whitened
from gpusep.dsp.linalg import identity, matmul, pseudo_inverse
from gpusep.dsp.outer import BinProducts
from gpusep.dsp.steering import delay_matrix, plane_wave_delays
from gpusep.dsp.stft import bin_frequencies
from gpusep.methods.binwise_ica.base import BinwiseIca
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Fraction, Iterations, Options, Range


@dataclass(frozen=True, kw_only=True)
class StoppedLearning(Options):
    """The options of VICA, which EBS shares."""

    step: Fraction = 0.3  # at first
    iterations: Iterations = 100  # at most
    tolerance: Annotated[float, Range(0, 1)] = 5e-3  # of the gradient

    def learn(self, white: Whitened, H: Tensor | None) -> Tensor:
        """VICA in every bin. The situated matrix is the inverse of the model ``H``, if there is one."""
        batch, size, bins, _ = white.Z.shape
        eye = identity(size, white.Z).expand(batch, -1, -1, bins)
        situated = (
            eye if H is None else pseudo_inverse(matmul(white.V, H.to(white.V.dtype)), 1e-14).to(eye.dtype)
        )
        products = BinProducts(softened_products(white.Z).packed.flatten(0, 1))
        B = vica(situated.movedim(0, 2).flatten(2), products, self.step, self.iterations, self.tolerance)
        return B.unflatten(2, (batch, bins)).movedim(2, 0)


@dataclass(frozen=True, kw_only=True)
class Fdica(BinwiseIca):
    name = "fdica"
    shared = False

    step: Fraction = 0.06  # a larger one chatters about the optimum
    iterations: Iterations = 400

    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        B = identity(wanted.sources, X).expand(len(X), -1, -1, X.shape[-2])
        return natural_gradient(B, softened_products(white.Z), self.step, self.iterations)


@dataclass(frozen=True, kw_only=True)
class Vica(BinwiseIca, StoppedLearning):
    name = "vica"
    shared = False

    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        if (spacing := self.usable_spacing(wanted)) is None:
            return self.learn(white, None)
        f = bin_frequencies(X, wanted.sample_rate)
        delays = plane_wave_delays(
            desprit(X, wanted.sample_rate, spacing, wanted.sources).double(), X.shape[1], spacing
        )
        return self.learn(white, delay_matrix(delays, f))
