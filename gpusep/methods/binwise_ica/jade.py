"""JADE (Cardoso and Souloumiac, 1993): fourth-order cumulant matrices, diagonalised jointly."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpusep.bss.jacobi import joint_diagonaliser
from gpusep.bss.whitening import Whitened
from gpusep.methods.binwise_ica.base import BinwiseIca
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Iterations


@dataclass(frozen=True, kw_only=True)
class Jade(BinwiseIca):
    name = "jade"

    iterations: Iterations = 6  # sweeps over all pairs

    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        return joint_diagonaliser(cumulants(white.Z), self.iterations)


def cumulants(Z: Tensor) -> Tensor:
    """``Q_pq[a, b] = cum(z_a, z_b*, z_p, z_q*)``, ``(batch, pq, a, b, freq)``."""
    z, size, frames = Z.transpose(1, 2).contiguous(), Z.shape[1], Z.shape[-1]
    outer = (z.unsqueeze(3) * z.conj().unsqueeze(2)).flatten(2, 3)
    fourth = (outer @ outer.mT / frames).view(*z.shape[:2], *[size] * 4)
    R, C = z @ z.mH / frames, z @ z.mT / frames
    Q = (
        fourth
        - torch.einsum("...ab,...pq->...pqab", R, R)
        - torch.einsum("...aq,...pb->...pqab", R, R)
        - torch.einsum("...ap,...bq->...pqab", C, C.conj())
    )
    return Q.flatten(2, 3).movedim(1, -1)
