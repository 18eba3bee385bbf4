"""Removing what a filter of one frame leaves of the other talkers, with filters of many frames.

Once the talkers are nearly apart, each output is a clean reference for its own crosstalk in the
others. Spectra are ``(batch, talker, freq, frame)``.
"""

import torch
from torch import Tensor

from gpusep.bss.noise import noise_floor
from gpusep.bss.permutation import shares
from gpusep.dsp.elementwise import power, relative, tiny
from gpusep.dsp.masks import with_neighbours
from gpusep.dsp.regression import Regression, in_bins, lagged

REACH = 8  # frames each way, shared among the other talkers
OWN_LAGS = range(2, 6)  # a talker's own echoes go too, which deepens the pauses that the fit relies on
ROOM_LAGS = range(-4, 10)
FLOOR = 0.01  # of a talker's variance, relative to its bin's mean
LOADING = 1e-3


def without_crosstalk(Y: Tensor, rounds: int) -> Tensor:
    """Each output less what the others predict of it, judged mostly where its own talker pauses.

    The results have lost their scale and colour, which ``as_heard`` gives back.
    """
    talkers = list(_of_unit_power(Y).contiguous().split(1, 1))
    reach = max(2, REACH // (len(talkers) - 1))
    rows = (len(talkers) - 1) * (2 * reach + 1) + len(OWN_LAGS)

    def cancelled(y: Tensor, others: Tensor, weight: Tensor) -> Tensor:
        fit = Regression.of(y, lagged(others, range(-reach, reach + 1)), lagged(y, OWN_LAGS))
        return fit.unpredicted(weight, LOADING)

    for _ in range(rounds):
        for n, y in enumerate(talkers):
            variance = relative(with_neighbours(power(y))) + FLOOR
            others = torch.cat(talkers[:n] + talkers[n + 1 :], 1)
            talkers[n] = in_bins(cancelled, y, others, 1 / variance, rows=rows)
    return torch.cat(talkers, 1)


def as_heard(Y: Tensor, X: Tensor) -> Tensor:
    """Each talker's part in the one channel ``X``: forward convolutive prediction (Wang et al., 2021)."""

    def images(Y: Tensor, X: Tensor, weight: Tensor) -> Tensor:
        fit = Regression.of(X, *(lagged(y, ROOM_LAGS) for y in Y.split(1, 1)))
        G = fit.filters(weight, LOADING).view(*Y.shape[:2], 1, -1)
        return (G @ fit.rows[:, : fit.predictors].unflatten(1, (Y.shape[1], -1))).squeeze(2)

    weight = 1 / (relative(power(X)) + 1)
    return in_bins(images, _of_unit_power(Y), X, weight, rows=Y.shape[1] * len(ROOM_LAGS))


def completed(Y: Tensor, X: Tensor) -> Tensor:
    """``Y`` with what it lacks of the one channel ``X`` shared out, unless that is steady noise."""
    rest = X - Y.sum(1, keepdim=True)
    lacking = power(rest)
    noise = noise_floor(lacking, quietest=0.3)
    speech = (lacking.mean(-1, keepdim=True) - noise).clamp_min(0) * relative(power(Y).sum(1, keepdim=True))
    return Y + rest * (shares(Y, exponent=0.5) * speech / (speech + noise))


def _of_unit_power(Y: Tensor) -> Tensor:
    """In each bin, so that loading holds a quiet talker back no more than a loud one."""
    return Y * (power(Y).mean(-1, keepdim=True) + tiny(Y)).rsqrt()
