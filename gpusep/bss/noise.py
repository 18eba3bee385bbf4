"""The steady noise under a recording, from the quietest frames of each bin (after Martin, 2001)."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import tiny

ABOVE_QUIETEST = 3.0  # about how far the mean power of noise lies above its quietest frames
SILENCE = 1e-12  # of a bin's mean power


def quiet_power(P: Tensor, quietest: float) -> Tensor:
    """What that share of the powers ``(..., frame)`` lie below. Digital silence is not counted."""
    mean = P.mean(-1, keepdim=True)
    return (
        torch.where(SILENCE * mean < P, P, mean)
        .kthvalue(1 + int(quietest * P.shape[-1]), keepdim=True)
        .values
    )


def noise_floor(P: Tensor, quietest: float = 0.04) -> Tensor:
    """``(..., 1)``. Without noise it lies far below the speech."""
    return ABOVE_QUIETEST * quiet_power(P, quietest) + tiny(P)


def noise_share(P: Tensor) -> Tensor:
    """How likely each unit is to be noise, by its power alone."""
    floor = noise_floor(P)
    return floor / (P + floor)
