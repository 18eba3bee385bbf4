"""Weighted least squares in each bin, on neighbouring frames. Spectra are ``(bin, channel, frame)``."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.outer import weighted_gram


def lagged(X: Tensor, lags: range) -> Tensor:
    """``X`` late by each of ``lags`` frames, ``(bin, channel · lag, frame)``. A negative lag is early."""
    padded = pad(X, (lags[-1], max(0, -lags[0])))
    return padded.unfold(-1, X.shape[-1], 1)[:, :, : len(lags)].flatten(1, 2)


def fitted_filter(rows: Tensor, targets: int, weight: Tensor, loading: float) -> Tensor:
    """``G`` ``(bin, target, other row)`` that best predicts the last ``targets`` rows from the others."""
    R, size = weighted_gram(rows, weight), rows.shape[1] - targets
    diagonal = R.diagonal(dim1=-2, dim2=-1)
    diagonal += loading * diagonal.real + tiny(R) ** 0.5
    # Factoring the targets with the rest is the first half of solving for the filter.
    L_others, L_targets = torch.linalg.cholesky_ex(R).L[..., :size].tensor_split([size], 1)
    return torch.linalg.solve_triangular(L_others, L_targets, upper=False, left=False)
