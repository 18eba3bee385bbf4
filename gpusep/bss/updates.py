"""The one update of an unmixing matrix that the IVA and NMF methods share, by either rule.

With fewer rows than channels, the rest of the mixture is a stationary Gaussian background that is
uncorrelated with the outputs (Scheibler and Ono, 2019).
"""

from typing import Literal

import torch
from torch import Tensor

from gpusep.bss.iterative_projection import iterative_projection, projected_row
from gpusep.bss.source_steering import source_steering
from gpusep.dsp.linalg import adjoint, identity, inverse, matmul

Update = Literal["ip", "iss"]


def updated(W: Tensor, V: Tensor, update: Update, C: Tensor | None = None) -> Tensor:
    """``W`` ``(batch, output, channel, freq)`` with a lower ``Σ w_n V_n w_nᴴ − ln |det W|²``.

    ``V`` holds each output's weighted covariance, and ``C`` is the plain one: ``None`` if white.
    """
    outputs, channels = W.shape[1:3]
    if outputs == channels:
        return iterative_projection(W, V) if update == "ip" else source_steering(W, V)
    if update == "iss":
        background = identity(channels, W)[outputs:] - matmul(mixing_of(W, C)[:, outputs:], W)
        return source_steering(W, V, background)
    for n in range(outputs):
        w = projected_row(V[:, n], mixing_of(W, C)[:, :, n])
        W = torch.cat([W[:, :n], w.unsqueeze(1), W[:, n + 1 :]], 1)
    return W


def mixing_of(W: Tensor, C: Tensor | None = None) -> Tensor:
    """The outputs' columns of the inverse of ``W`` and its background: ``C Wᴴ (W C Wᴴ)⁻¹``."""
    if W.shape[1] == W.shape[2]:
        return inverse(W)
    cross = adjoint(W) if C is None else matmul(C, adjoint(W))
    return matmul(cross, inverse(matmul(W, cross)))
