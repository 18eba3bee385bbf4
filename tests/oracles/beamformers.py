"""GEV and WPD as their papers write them, one bin at a time, and MVDR by torchaudio.

Spectra are ``(channel, freq, frame)``; the estimate ``Y`` of one talker and its masks are ``(freq, frame)``.
"""

import numpy as np
import torch
from scipy.linalg import eigh
from torchaudio import functional


def masks(heard, Y):
    share = abs(Y) ** 2 / (abs(Y) ** 2 + abs(heard - Y) ** 2 + 1e-30)
    return share**2, (1.01 - share) / (share + 0.01)


def mvdr(X, Y, mic, loading):
    X, Y = torch.as_tensor(X), torch.as_tensor(Y)
    S, N = (functional.psd(X, mask) for mask in masks(X[mic], Y))
    return functional.apply_beamforming(
        functional.mvdr_weights_souden(S, N, mic, diag_eps=loading), X
    ).numpy()


def gev(X, Y, mic, loading, normalisation="least_squares"):
    Z = np.zeros_like(Y)
    for f in range(len(Y)):
        x, y = X[:, f], Y[f]
        w, N = _largest_ratio(x, y, mic, loading)
        if normalisation == "ban":
            w = w * np.sqrt((w.conj() @ N @ N @ w).real / len(x)) / (w.conj() @ N @ w).real
            Z[f] = (w * np.exp(-1j * np.angle((N @ w)[mic]))).conj() @ x
        else:
            z = w.conj() @ x
            Z[f] = z * np.vdot(z, y) / np.vdot(z, z)
    return Z


def wpd(X, Y, mic, loading, taps=2, delay=2):
    (channels, bins, frames), Z = X.shape, np.zeros_like(Y)
    for f in range(bins):
        x, y = X[:, f], Y[f]
        w, N = _largest_ratio(x, y, mic, loading)
        v = np.concatenate([N @ w / (N @ w)[mic], np.zeros(channels * taps, X.dtype)])
        stacked = np.zeros((taps + 1, channels, frames), X.dtype)
        for row, lag in enumerate([0, *range(delay, delay + taps)]):
            stacked[row, :, lag:] = x[:, : frames - lag]
        stacked = stacked.reshape(-1, frames)
        variance = abs(y) ** 2 + 0.01 * np.mean(abs(y) ** 2)
        w = np.linalg.solve(_loaded(stacked / variance @ stacked.conj().T, loading), v)
        Z[f] = (w / (v.conj() @ w)).conj() @ stacked
    return Z


def _largest_ratio(x, y, mic, loading):
    S, N = (mask * x @ x.conj().T for mask in masks(x[mic], y))
    N = _loaded(N, loading)
    return eigh(S, N, check_finite=False)[1][:, -1], N


def _loaded(R, loading):
    return R + loading * np.trace(R).real * np.eye(len(R), dtype=R.dtype)
