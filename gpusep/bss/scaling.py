"""Giving separated outputs the scale and phase that they have at a microphone."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import reciprocal
from gpusep.dsp.linalg import adjoint, diagonal, matmul


def at_mics(per_channel: Tensor, mics: tuple[int, ...]) -> Tensor:
    """Channel ``mics[n]`` of ``(batch, channel, ...)`` as output ``n``; one channel broadcasts."""
    if len(set(mics)) == 1:
        return per_channel[:, mics[0], None]
    if mics == tuple(range(len(mics))):
        return per_channel[:, : len(mics)]
    return torch.stack([per_channel[:, mic] for mic in mics], 1)


def gains_at(H: Tensor, mics: tuple[int, ...]) -> Tensor:
    """``H[mics[n], n]``, ``(batch, source, freq)``."""
    return torch.stack([H[:, mic, n] for n, mic in enumerate(mics)], 1)


def rescaled(W: Tensor, H: Tensor, mics: tuple[int, ...]) -> Tensor:
    """Row n of ``W`` times ``H[mics[n], n]``, for the mixing matrix ``H`` that goes with it.

    With ``H = W⁻¹`` this is the minimal distortion principle (Matsuoka and Nakashima, 2001).
    """
    return W * gains_at(H, mics).unsqueeze(2)


def fitted_mixing(W: Tensor, R: Tensor) -> Tensor:
    """The least-squares fit of each output alone to each microphone, given ``R = E[x xᴴ]``.

    Unlike ``W⁻¹`` it cannot amplify, which matters where the outputs are still correlated.
    """
    cross = matmul(R, adjoint(W))
    return cross * reciprocal(diagonal(matmul(W, cross))).unsqueeze(1)
