"""Independent vector analysis by auxiliary functions (Ono, 2011)."""

from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.iterative_projection import iterative_projection
from gpusep.bss.source_models import Contrast, frame_weight
from gpusep.bss.whitening import Whitened
from gpusep.dsp.outer import FrameProducts
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations
from gpusep.runtime.iterate import iterate


@dataclass(frozen=True, kw_only=True)
class AuxIva(SpectralMethod):
    name = "auxiva"
    bytes_per_unit = 5

    contrast: Contrast = "laplace"
    iterations: Iterations = 30

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white = Whitened.of(X, wanted.sources)
        W = auxiva(white.Z, white.start(), self.contrast, self.iterations)
        return Separated(white.outputs(W, wanted.mics))


def auxiva(Z: Tensor, W: Tensor, contrast: Contrast, iterations: int) -> Tensor:
    products = FrameProducts.of(Z)

    def update(W: Tensor) -> Tensor:
        weight = frame_weight(products.power(W), contrast, bins=W.shape[-1])
        return iterative_projection(W, products.covariance(weight))

    return iterate(update, W, iterations)
