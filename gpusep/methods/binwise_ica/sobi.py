"""SOBI (Belouchrani, Abed-Meraim, Cardoso and Moulines, 1997): lagged covariances, diagonalised jointly."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from gpusep.bss.jacobi import joint_diagonaliser
from gpusep.bss.whitening import Whitened
from gpusep.methods.binwise_ica.base import BinwiseIca
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Iterations, Range


@dataclass(frozen=True, kw_only=True)
class Sobi(BinwiseIca):
    name = "sobi"

    lags: Annotated[int, Range(1, 100, "frames")] = 3
    iterations: Iterations = 6  # sweeps over all pairs

    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        z = white.Z.transpose(1, 2).contiguous()
        lagged = [z[..., lag:] @ z[..., :-lag].mH / z.shape[-1] for lag in range(1, self.lags + 1)]
        return joint_diagonaliser(torch.stack(lagged, 1).movedim(2, -1), self.iterations)
