"""Independent vector analysis by auxiliary functions (Ono, 2011)."""

from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.source_models import Contrast, frame_weight
from gpusep.bss.updates import Update, updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.outer import FrameProducts
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations
from gpusep.runtime.iterate import iterate


@dataclass(frozen=True, kw_only=True)
class AuxIva(SpectralMethod):
    name = "auxiva"
    is_differentiable = True

    contrast: Contrast = "laplace"
    iterations: Iterations = 30
    update: Update = "ip"

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white = Whitened.of(X, wanted.sources)
        W = auxiva(white.Z, white.start(), self.contrast, self.iterations, self.update)
        return Separated(white.outputs(W, wanted.mics))


def auxiva(Z: Tensor, W: Tensor, contrast: Contrast, iterations: int, update: Update = "ip") -> Tensor:
    products = FrameProducts.of(Z)
    return iterate(auxiva_step, W, products, contrast, update, times=iterations, frames=products.frames)


def auxiva_step(W: Tensor, products: FrameProducts, contrast: Contrast, update: Update) -> Tensor:
    weight = frame_weight(products.power(W), contrast, bins=W.shape[-1])
    if contrast == "gauss":  # it leaves the scale free, and a silent output's would overflow
        weight = weight * weight.reciprocal().mean(-1, keepdim=True)
    V = products.covariance(weight)
    return updated(W, V, update)
