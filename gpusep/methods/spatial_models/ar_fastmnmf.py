"""FastMNMF2 with autoregressive reverberation (Sekiguchi et al., 2022).

Each component ``Q x`` loses what earlier frames predict of it, and FastMNMF2 models the rest.
"""

from dataclasses import dataclass, replace

from gpusep.bss.whitening import Whitened
from gpusep.methods.footprint import Footprint
from gpusep.methods.iva.prediction import Prediction
from gpusep.methods.spatial_models.fastmnmf import FastMnmf, Model


@dataclass(frozen=True, kw_only=True)
class ArFastMnmf(Prediction, FastMnmf):
    name = "ar_fastmnmf"
    version = 1
    footprint = Footprint(copies=2)

    def fitted(self, white: Whitened, talkers: int) -> tuple[Whitened, Model]:
        dry, model = white.Z, self.starting_model(white, talkers)
        for iterations in self.turns(self.iterations):
            model = self.iterated(dry, model, iterations)
            dry = self.dereverberated(white.Z, model.Q, model.weight())
        return replace(white, Z=dry), model
