"""Independent vector analysis with more microphones than sources (Scheibler and Ono, 2019).

Where ``auxiva`` keeps one principal component for each talker, each row here filters every channel.
It starts from IVA on those components: from the microphones, it often loses a talker to the noise.
"""

from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.source_models import Contrast
from gpusep.bss.updates import Update
from gpusep.methods.iva.auxiva import auxiva
from gpusep.methods.iva.spare_microphones import SpareMicrophones
from gpusep.methods.iva.start import iva_start
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations


@dataclass(frozen=True, kw_only=True)
class OverIva(SpareMicrophones, SpectralMethod):
    name = "overiva"
    version = 2

    contrast: Contrast = "gauss"
    iterations: Iterations = 30
    update: Update = "ip"

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white = self.whitened(X, wanted.sources)
        W = auxiva(white.Z, iva_start(white, wanted.sources), self.contrast, self.iterations, self.update)
        return Separated(white.outputs(W, wanted.mics))
