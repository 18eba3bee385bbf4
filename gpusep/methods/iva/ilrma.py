"""Independent low-rank matrix analysis (Kitamura, Ono, Sawada, Kameoka and Saruwatari, 2016)."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from gpusep.bss.iterative_projection import iterative_projection
from gpusep.bss.source_models import Nmf, gradient_parts, unit_weight
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.outer import BinProducts
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations, Range
from gpusep.runtime.iterate import State, iterate


@dataclass(frozen=True, kw_only=True)
class Ilrma(SpectralMethod):
    name = "ilrma"
    bytes_per_unit = 24

    bases: Annotated[int, Range(1, 256)] = 2
    iterations: Iterations = 50

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white = Whitened.of(X, wanted.sources)
        W = ilrma(
            BinProducts.of(white.Z), white.start(), Nmf.start(X, wanted.sources, self.bases), self.iterations
        )
        return Separated(white.outputs(W, wanted.mics))


def ilrma(products: BinProducts, W: Tensor, model: Nmf, iterations: int) -> Tensor:
    def step(state: State) -> State:
        W, bases, activations = state
        # On whitened input an output's mean power is its row's: keep that at 1, and the floor with it.
        level = power(W).sum(2, keepdim=True).clamp_min_(1e-20)
        W, model = W * level.rsqrt(), Nmf(bases / level.mT, activations)
        P = products.power(W).contiguous()
        for update in (Nmf.with_bases, Nmf.with_activations):
            model = update(model, *gradient_parts(P, model.power()))
        return iterative_projection(W, products.covariance(unit_weight(model.power()))), *model

    return iterate(step, (W, *model), iterations)[0]
