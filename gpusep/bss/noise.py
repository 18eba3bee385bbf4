"""The steady noise under a recording, from the quietest frames of each bin (after Martin, 2001)."""

from torch import Tensor

from gpusep.dsp.elementwise import power, tiny

QUIETEST = 0.03  # of the frames
ABOVE_QUIETEST = 3.0  # about how far the mean of noise lies above those
EDGE_FRAMES = 3  # hold the transform's padding


def noise_floor(P: Tensor, share: float = QUIETEST) -> Tensor:
    """``(..., 1)`` from the powers ``(..., frame)``. Without noise it lies far below the speech."""
    inner = P[..., EDGE_FRAMES:-EDGE_FRAMES] if P.shape[-1] > 4 * EDGE_FRAMES else P
    quietest = inner.topk(max(1, int(share * P.shape[-1])), largest=False, sorted=False).values
    return ABOVE_QUIETEST * quietest.amax(-1, keepdim=True) + tiny(P)


def noise_share(X: Tensor) -> Tensor:
    """How likely each unit of ``X`` is to be noise, by its level alone: ``(batch, 1, freq, frame)``."""
    P = power(X).sum(1, keepdim=True).contiguous()
    floor = noise_floor(P)
    return floor / (P + floor)
