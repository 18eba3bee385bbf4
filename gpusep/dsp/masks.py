"""Binary masks over spectra ``(batch, source, freq, frame)``."""

from functools import reduce

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power


def dominance_mask(Y: Tensor, tau: float = 1.0) -> Tensor:
    """True where an output is more than τ times as large as every other. Ties give False."""
    own = power(Y.mT)
    if own.shape[1] == 1:
        return (own > 0).mT
    wins, outputs = torch.empty_like(own, dtype=torch.bool), own.unbind(1)
    for n, output in enumerate(outputs):
        rival = reduce(torch.maximum, outputs[:n] + outputs[n + 1 :])
        torch.gt(output, rival if tau == 1 else rival * tau**2, out=wins[:, n])
    return wins.mT


def ideal_binary_mask(S: Tensor) -> Tensor:
    """True where a source is stronger than the sum of the others, all at one microphone."""
    return (power(S.mT) > power(S.mT.sum(1, keepdim=True) - S.mT)).mT


def with_neighbours(P: Tensor, weight: float = 1.0) -> Tensor:
    """A steadier guess of each unit's variance: its power, plus some of that in the bins beside it."""
    total = P.clone()
    total[..., 1:, :].add_(P[..., :-1, :], alpha=weight)
    total[..., :-1, :].add_(P[..., 1:, :], alpha=weight)
    return total
