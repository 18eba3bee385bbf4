"""Weighted least squares in each bin, on neighbouring frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.outer import weighted_gram
from gpusep.runtime.chunks import in_chunks


def lagged(X: Tensor, lags: range) -> Tensor:
    """``X`` ``(bin, channel, frame)`` late by each of ``lags``, as ``(bin, lag, channel, frame)``.

    The last lag comes first, and a negative one is early.
    """
    padded = pad(X, (lags.stop - 1, max(0, -lags.start)))
    return padded.unfold(-1, X.shape[-1], 1).transpose(1, 2)[:, : len(lags)]


@dataclass(frozen=True)
class Regression:
    """Predictors above the targets that they are to predict."""

    rows: Tensor  # (bin, row, frame)
    predictors: int
    targets: int

    @classmethod
    def of(cls, Y: Tensor, *on: Tensor) -> Self:
        """Of ``Y`` ``(bin, channel, frame)`` on ``lagged`` spectra."""
        (bins, targets, frames), sizes = Y.shape, [part.shape[1] * part.shape[2] for part in on]
        predictors = sum(sizes)
        # Zeros fill out a multiple of four rows, which BLAS multiplies faster.
        rows = Y.new_empty(bins, 4 * math.ceil((predictors + targets) / 4), frames)
        for start, size, part in zip(accumulate(sizes, initial=0), sizes, on, strict=False):
            rows[:, start : start + size].unflatten(1, part.shape[1:3]).copy_(part)
        rows[:, predictors : predictors + targets] = Y
        rows[:, predictors + targets :] = 0
        return cls(rows, predictors, targets)

    def filters(self, weight: Tensor, loading: float, wanted: slice = slice(None)) -> Tensor:
        """``(bin, wanted target, predictor)``. ``loading`` is a share of the predictors' mean power."""
        size, end = self.predictors, self.predictors + self.targets
        R = weighted_gram(self.rows, weight)[:, :end, :end]
        powers = R.real.diagonal(dim1=-2, dim2=-1)
        powers[:, :size] += loading * powers[:, :size].mean(-1, keepdim=True) + tiny(R)
        # Doubling the targets' own powers changes no filter, and keeps the factoring from failing.
        powers[:, size:] += powers[:, size:] + tiny(R)
        # Factoring the targets with the predictors is the first half of solving for the filter.
        L, L_targets = torch.linalg.cholesky_ex(R).L[..., :size].tensor_split([size], 1)
        return torch.linalg.solve_triangular(L, L_targets[:, wanted], upper=False, left=False)

    def unpredicted(self, weight: Tensor, loading: float, wanted: slice = slice(None)) -> Tensor:
        """The ``wanted`` targets, less their fit."""
        predictors, rest = self.rows.tensor_split([self.predictors], 1)
        targets = rest[:, : self.targets][:, wanted]
        return targets - _thin_product(self.filters(weight, loading, wanted), predictors)


def _thin_product(A: Tensor, B: Tensor) -> Tensor:
    """``A @ B`` for a complex ``A`` of few rows, as a real product, which BLAS does faster."""
    both = torch.cat([A.real, A.imag], -2) @ torch.view_as_real(B).flatten(-2)
    of_real, of_imag = torch.view_as_complex(both.unflatten(-1, (-1, 2))).chunk(2, -2)
    return torch.add(of_real, of_imag, alpha=1j)


def in_bins(function: Callable[..., Tensor], *spectra: Tensor, rows: int) -> Tensor:
    """``function`` of ``(batch, channel, freq, frame)``, given as many bins as fit with ``rows`` each."""
    by_bin = [S.transpose(1, 2).flatten(0, 1) for S in spectra]
    result = in_chunks(function, *by_bin, largest=rows * by_bin[0][0, 0].nbytes)
    return result.unflatten(0, (len(spectra[0]), -1)).transpose(1, 2)
