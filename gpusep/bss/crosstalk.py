"""Removing what a filter of one frame leaves of the other talkers, with filters of many frames.

Once the talkers are nearly apart, each output is a clean reference for its own crosstalk in the
others. Spectra are ``(batch, talker, freq, frame)``.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gpusep.dsp.masks import with_neighbours
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.regression import fitted_filter, lagged
from gpusep.runtime.chunks import in_chunks

OTHERS_REACH = 8  # frames each way, shared among the other talkers
OWN_LAGS = range(2, 6)  # a talker's own echoes go too, which deepens the pauses that the fit relies on
ROOM_LAGS = range(-4, 10)
FLOOR = 0.01  # of a talker's variance, relative to its bin's mean
LOADING = 1e-3
SHARE = 0.5


def without_crosstalk(Y: Tensor, rounds: int) -> Tensor:
    """Each output less what the others predict of it, judged mostly where its own talker pauses."""
    talkers = list(Y.contiguous().split(1, 1))
    reach = max(1, round(OTHERS_REACH / max(1, len(talkers) - 1) ** SHARE))

    def cancelled(y: Tensor, others: Tensor, weight: Tensor) -> Tensor:
        rows = torch.cat([lagged(others, range(-reach, reach + 1)), lagged(y, OWN_LAGS), y], 1)
        return torch.baddbmm(y, fitted_filter(rows, 1, weight, LOADING), rows[:, :-1], alpha=-1)

    for _ in range(rounds):
        for n, y in enumerate(talkers):
            weight = 1 / (_relative(with_neighbours(power(y))) + FLOOR)
            others = torch.cat(talkers[:n] + talkers[n + 1 :], 1)
            talkers[n] = _in_bins(cancelled, y, others, weight)
    return torch.cat(talkers, 1)


def as_heard(Y: Tensor, X: Tensor) -> Tensor:
    """Each talker's part in the one channel ``X``: forward convolutive prediction (Wang et al., 2021)."""

    def images(Y: Tensor, X: Tensor, weight: Tensor) -> Tensor:
        rows = torch.cat([lagged(Y, ROOM_LAGS), X], 1)
        G = fitted_filter(rows, 1, weight, LOADING).view(*Y.shape[:2], 1, -1)
        return (G @ rows[:, :-1].unflatten(1, (Y.shape[1], -1))).squeeze(2)

    return _in_bins(images, Y, X, 1 / (_relative(power(X)) + 1))


def _relative(P: Tensor) -> Tensor:
    return P / (P.mean(-1, keepdim=True) + tiny(P))


def _in_bins(function: Callable[..., Tensor], *spectra: Tensor) -> Tensor:
    by_bin = [S.transpose(1, 2).flatten(0, 1) for S in spectra]
    item_bytes = 32 * len(ROOM_LAGS) * (by_bin[0][0].numel() + by_bin[1][0].numel())
    return in_chunks(function, *by_bin, item_bytes=item_bytes).unflatten(0, (len(spectra[0]), -1)).transpose(1, 2)
