"""FastMNMF2 (Sekiguchi, Bando, Nugraha, Yoshii and Kawahara, 2020).

Every source's spatial covariance is diagonal after one matrix Q per bin, with weights g that all
bins share. Sources may outnumber microphones.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from gpusep.bss.iterative_projection import iterative_projection
from gpusep.bss.source_models import FLOOR, Nmf, gradient_parts, multiplied, unit_weight
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import inverse, transform
from gpusep.dsp.outer import BinProducts
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations, Range
from gpusep.runtime.iterate import State, iterate

LEAK = 0.01  # the starting weight of a source in the components that are not its own


@dataclass(frozen=True, kw_only=True)
class FastMnmf(SpectralMethod):
    name = "fastmnmf"
    needs_a_channel_per_source = False
    bytes_per_unit = 32

    bases: Annotated[int, Range(1, 256)] = 8
    iterations: Iterations = 50

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white, N = Whitened.of(X, X.shape[1]), wanted.sources
        start = white.start(), Nmf.start(X, N, self.bases), starting_weights(X, N)
        return Separated(
            wiener_filter(white, *fastmnmf(BinProducts.of(white.Z), *start, self.iterations), wanted.mics)
        )


def starting_weights(X: Tensor, sources: int) -> Tensor:
    """``g`` ``(batch, component, source)``, different for every source."""
    channels = X.shape[1]
    m, n = torch.arange(channels, device=X.device)[:, None], torch.arange(sources, device=X.device)
    if sources <= channels:  # sources take the components in turn
        g = torch.where(m % sources == n, 1, LEAK)
    else:  # they lie evenly along and between them
        g = (1 - (m - n * (channels - 1) / (sources - 1)).abs()).clamp_min(LEAK)
    return (g / g.sum(0)).expand(len(X), -1, -1)


def fastmnmf(
    products: BinProducts, Q: Tensor, model: Nmf, g: Tensor, iterations: int
) -> tuple[Tensor, Nmf, Tensor]:
    def step(state: State) -> State:
        Q, g, bases, activations = state
        # Q, g and the bases can trade their scales. Keep the components' mean power at 1.
        level = power(Q).sum(2, keepdim=True).mean(1, keepdim=True).clamp_min_(1e-20)
        total = g.sum(1, keepdim=True)
        Q, g = Q * level.rsqrt(), g / total
        model = Nmf(bases * (total.mT[..., None] / level.mT), activations)

        P = products.power(Q).contiguous()
        for update in (Nmf.with_bases, Nmf.with_activations):
            model = update(
                model, *(_mixed(g.mT, part) for part in gradient_parts(P, _mixed(g, model.power())))
            )
        source_power = model.power()
        flat = source_power.flatten(2).mT
        g = multiplied(g, *(part.flatten(2) @ flat for part in gradient_parts(P, _mixed(g, source_power))))
        return iterative_projection(Q, products.covariance(unit_weight(_mixed(g, source_power)))), g, *model

    Q, g, *factors = iterate(step, (Q, g, *model), iterations)
    return Q, Nmf(*factors), g


def wiener_filter(white: Whitened, Q: Tensor, model: Nmf, g: Tensor, mics: tuple[int, ...]) -> Tensor:
    """Each source's share of each component, taken back to its microphone."""
    source_power = model.power() + FLOOR
    components = transform(Q, white.Z) * _mixed(g, source_power).reciprocal_()
    H = white.mixing(inverse(Q))
    back = torch.stack([H[:, mic] for mic in mics], 1) * g.mT[..., None]
    return transform(back, components) * source_power


def _mixed(weights: Tensor, spectra: Tensor) -> Tensor:
    return (weights @ spectra.flatten(2)).unflatten(2, spectra.shape[2:])
