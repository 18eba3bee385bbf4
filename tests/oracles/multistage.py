"""The three stages of Jan, Wang and Wang (2011) in plain NumPy, one mixture at a time.

Each function follows its equations literally, vectorised over bins and frames.
"""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.signal import get_window


def stft(x, window_length, nfft, hop, window):
    lead = window_length - hop
    frames = -(-(x.shape[-1] + lead) // hop)
    padded = np.pad(x, [(0, 0), (lead, frames * hop - x.shape[-1])])
    pieces = np.lib.stride_tricks.sliding_window_view(padded, window_length, -1)[:, ::hop]
    return rfft(pieces * get_window(window, window_length).astype(x.dtype), nfft).swapaxes(-1, -2)


def istft(X, length, window_length, nfft, hop, window):
    taper = get_window(window, window_length).astype(X.real.dtype)
    pieces = irfft(X.swapaxes(-1, -2), nfft)[..., :window_length] * taper
    total = np.zeros((len(X), (X.shape[-1] - 1) * hop + window_length), taper.dtype)
    weight = np.zeros_like(total[0])
    for m in range(X.shape[-1]):
        total[:, m * hop : m * hop + window_length] += pieces[:, m]
        weight[m * hop : m * hop + window_length] += taper**2
    kept = slice(window_length - hop, window_length - hop + length)
    return total[:, kept] / weight[kept]


def joint_diagonalisation(x, delays, nfft=2048, blocks=10, iterations=200, penalty=0.1, lead=8):
    """Stage 1, started from the talkers' delays: W x, and that scaled to microphone i."""
    settings, M = (nfft, nfft, nfft // 4, "hann"), len(x)
    X, eye = stft(x, *settings).swapaxes(0, 1), np.eye(M, dtype=x.dtype)  # (bin, mic, frame)
    blocks = np.array([b @ b.conj().mT / b.shape[-1] for b in np.array_split(X, blocks, -1)])
    R = blocks / np.sqrt(np.trace(blocks, axis1=2, axis2=3).real)[..., None, None]
    R /= np.sqrt((np.abs(R) ** 2).sum((0, 2, 3), keepdims=True))

    omega = 2 * np.pi * np.fft.rfftfreq(nfft)[:, None, None]
    H = np.exp(-1j * omega * np.subtract.outer(np.arange(M), np.arange(M)) * delays)
    W = eye - (H.astype(X.dtype) - eye) / (M - 1)
    kept = (np.arange(nfft) + np.ceil(np.abs(delays).max() * (M - 1) + lead)) % nfft < nfft // 4
    for _ in range(iterations):
        WR = W @ R
        E = (WR @ W.conj().mT) * (1 - eye)
        G = 2 * (E @ WR).sum(0)
        Gc = 2 * (W - eye) * eye
        mu = 1 / np.maximum(1, np.linalg.norm(W, axis=(1, 2), keepdims=True) ** 2)
        mu_c = 0.2 / (0.05 + np.linalg.norm(Gc, axis=(1, 2), keepdims=True))
        W = W - mu * G - penalty * mu_c * Gc
        W = rfft(irfft(W, axis=0) * kept[:, None, None], axis=0)

    cross = blocks.sum(0) @ W.conj().mT
    gain = np.diagonal(cross, axis1=1, axis2=2) / np.diagonal(W @ cross, axis1=1, axis2=2)
    Y = W @ X  # eq. 3
    return [istft(Z.swapaxes(0, 1), x.shape[-1], *settings) for Z in (Y, gain[..., None] * Y)]


def binary_mask(x, y, settings, tau=1.0):
    """Stage 2: the masks, the masked spectra and their waveforms."""
    Y = np.abs(stft(y / np.abs(y).max(-1, keepdims=True), *settings))  # eqs. 5 and 6
    M = np.array([Y[0] > tau * Y[1], Y[1] > tau * Y[0]])  # eqs. 7 and 8
    Yf = M * stft(x, *settings)  # eq. 9
    return M, Yf, istft(Yf, x.shape[-1], *settings)  # eq. 10


def smoothed_mask(M, yt, settings, gammas=(0, 0.4, 0.8), floor=0.1, quefrencies=(8, 16, 120)):
    """Stage 3, up to eq. 15."""
    K, (l_env, l_low, l_high) = settings[1], quefrencies
    Yc = irfft(np.log(np.abs(stft(yt, *settings)) ** 2 + 1e-10), axis=1)
    l_pitch = l_low + Yc[:, l_low : l_high + 1].argmax(1)  # eq. 14
    Mc = irfft(np.log(np.maximum(M, floor, dtype=yt.dtype)), axis=1)  # eq. 11
    l = np.minimum(np.arange(K), K - np.arange(K))
    Ms = Mc.copy()
    for m in range(1, M.shape[-1]):
        gamma = np.where(l <= l_env, gammas[0], np.where(l == l_pitch[:, m, None], *gammas[1:]))  # eq. 13
        Ms[..., m] = gamma * Ms[..., m - 1] + (1 - gamma) * Mc[..., m]  # eq. 12
    return np.exp(rfft(Ms, axis=1).real)  # eq. 15


def multistage(x, delays):
    """Each stage's waveforms, at the paper's settings."""
    settings = (512, 2048, 128, "hamming")
    y, heard = joint_diagonalisation(x, delays)
    M, Yf, yt = binary_mask(x, y, settings)
    return heard, yt, istft(smoothed_mask(M, yt, settings) * Yf, x.shape[-1], *settings)  # eq. 16
