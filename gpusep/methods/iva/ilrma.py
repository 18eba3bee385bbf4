"""Independent low-rank matrix analysis (Kitamura, Ono, Sawada, Kameoka and Saruwatari, 2016)."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from gpusep.bss.source_models import Nmf, gradient_parts
from gpusep.bss.updates import Update, updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.outer import BinProducts
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations, Range
from gpusep.runtime.chunks import HELD_AT_ONCE
from gpusep.runtime.iterate import iterate


@dataclass(frozen=True, kw_only=True)
class Ilrma(SpectralMethod):
    name = "ilrma"
    is_differentiable = True
    held = HELD_AT_ONCE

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
    return iterate(ilrma_step, (W, model), products, update, C, times=iterations, frames=products.frames)


def ilrma_step(
    state: tuple[Tensor, Nmf], products: BinProducts, update: Update, C: Tensor | None
) -> tuple[Tensor, Nmf]:
    W, model = _rescaled(*state)
    P = products.power(W).contiguous()
    model = model.with_bases(*gradient_parts(P, model.weight()))
    model = model.with_activations(*gradient_parts(P, model.weight()))
    V = products.covariance(model.weight())
    return updated(W, V, update, C), model


def _rescaled(W: Tensor, model: Nmf) -> tuple[Tensor, Nmf]:
    """On whitened input an output's mean power is its row's. That stays at 1, and the floor with it."""
    level = power(W).sum(2, keepdim=True).clamp_min(1e-20)
    return W * level.rsqrt(), model._replace(bases=model.bases / level.mT)
