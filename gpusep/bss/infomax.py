"""Real 2 x 2 instantaneous ICA by infomax: the minimum of ``E Σ ln cosh y − ln |det W|``."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.linalg import inverse_cholesky, loaded

NEWTON_STEPS = 8


def infomax(x: Tensor) -> Tensor:
    """``W`` for waveforms ``(batch, 2, sample)``, scaled so that its outputs have unit variance."""
    length = x.shape[-1]
    R = x.double() @ x.double().mT / length
    V = inverse_cholesky(loaded(R[..., None], 1e-12))[..., 0].float()
    z = V @ x
    # The rotation that JADE would find is a start from which Newton's method needs few steps.
    angle = torch.complex(*z.unbind(1)).square().square().sum(-1).angle() / 4
    B = 2 * torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], -1).view(-1, 2, 2)
    eye = torch.eye(2, device=x.device)
    for _ in range(NEWTON_STEPS):
        y = B @ z
        score = y.tanh()
        G = score @ y.mT / length - eye
        h = (1 - score.square_()) @ y.square_().mT / length
        # Entries (i, j) and (j, i) share a 2 x 2 Hessian; a diagonal entry has its own.
        coupled = (h.mT * G - G.mT) / (h * h.mT - 1).clamp_min(0.1)
        step = torch.where(eye == 1, G / (h + 1), coupled).clamp(-0.5, 0.5)
        B = B - step @ B
    return B / B.square().sum(-1, keepdim=True).clamp_min(tiny(B)).sqrt() @ V
