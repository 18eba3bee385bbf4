"""Complex FastICA (Bingham and Hyvärinen, 2000), with ``G(u) = ln(ε + u)`` of ``u = |y|²``."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from torch import Tensor

from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import dot, identity, nearest_unitary
from gpusep.dsp.outer import BinProducts
from gpusep.methods.binwise_ica.base import BinwiseIca
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Iterations, Range
from gpusep.runtime.iterate import State, until_settled


@dataclass(frozen=True, kw_only=True)
class FastIca(BinwiseIca):
    name = "fastica"

    epsilon: Annotated[float, Range(1e-4, 10)] = 0.3
    iterations: Iterations = 50
    tolerance: Annotated[float, Range(0, 1)] = 1e-5

    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        packed = BinProducts.of(white.Z).packed.flatten(0, 1)
        start = identity(wanted.sources, X).expand(-1, -1, len(packed))
        step = partial(fastica_step, epsilon=self.epsilon, tolerance=self.tolerance)
        (B,) = until_settled(step, (start,), (packed,), self.iterations)
        return B.unflatten(2, (len(X), -1)).movedim(2, 0)


def fastica_step(state: State, data: State, epsilon: float, tolerance: float) -> tuple[State, Tensor]:
    (B,), products = state, BinProducts(*data)
    g = products.power(B).abs_().add_(epsilon).reciprocal_()
    slope = epsilon * g.square().mean(-1).unsqueeze(1)  # E[g(u) + u g'(u)]
    new = nearest_unitary(dot(B.unsqueeze(-2), products.covariance(g), dim=-3) - slope * B)
    return (new,), power(dot(new, B.conj())).amin(0) > 1 - tolerance
