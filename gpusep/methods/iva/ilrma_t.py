"""ILRMA that dereverberates as it separates (Ikeshita, Ito, Nakatani and Sawada, 2019).

Spare microphones are all used, as in ``overiva``.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from gpusep.bss.source_models import Nmf
from gpusep.dsp.outer import BinProducts, covariance
from gpusep.methods.footprint import Footprint
from gpusep.methods.iva.ilrma import Ilrma, ilrma
from gpusep.methods.iva.prediction import Prediction
from gpusep.methods.iva.spare_microphones import SpareMicrophones
from gpusep.methods.iva.start import iva_start
from gpusep.methods.spectral import Separated, WantedOutputs


@dataclass(frozen=True, kw_only=True)
class IlrmaT(SpareMicrophones, Prediction, Ilrma):
    name = "ilrma_t"
    version = 2
    is_differentiable = False
    footprint = Footprint(copies=2)

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        N = wanted.sources
        white = self.whitened(X, N)
        dry, W, model = white.Z, iva_start(white, N), Nmf.start(X, N, self.bases)
        for iterations in self.turns(self.iterations):
            C = covariance(dry)
            W, model = ilrma(BinProducts.of(dry), W, model, iterations, self.update, C)
            dry = self.dereverberated(white.Z, W, model.weight(), C)
        return Separated(replace(white, Z=dry).outputs(W, wanted.mics, covariance(dry)))
