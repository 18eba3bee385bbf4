"""Independent low-rank matrix analysis (Kitamura, Ono, Sawada, Kameoka and Saruwatari, 2016)."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from gpusep.bss.source_models import Nmf, gradient_parts, unit_weight
from gpusep.bss.updates import Update, updated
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
    update: Update = "ip"

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white, model = Whitened.of(X, wanted.sources), Nmf.start(X, wanted.sources, self.bases)
        W, _ = ilrma(BinProducts.of(white.Z), white.start(), model, self.iterations, self.update)
        return Separated(white.outputs(W, wanted.mics))


def ilrma(
    products: BinProducts, W: Tensor, model: Nmf, iterations: int, update: Update, C: Tensor | None = None
) -> tuple[Tensor, Nmf]:
    def step(state: State) -> State:
        W, bases, activations = state
        # On whitened input an output's mean power is its row's: keep that at 1, and the floor with it.
        level = power(W).sum(2, keepdim=True).clamp_min_(1e-20)
        W, model = W * level.rsqrt(), Nmf(bases / level.mT, activations)
        P = products.power(W).contiguous()
        for refitted in (Nmf.with_bases, Nmf.with_activations):
            model = refitted(model, *gradient_parts(P, model.power()))
        return updated(W, products.covariance(unit_weight(model.power())), update, C), *model

    W, *factors = iterate(step, (W, *model), iterations)
    return W, Nmf(*factors)
