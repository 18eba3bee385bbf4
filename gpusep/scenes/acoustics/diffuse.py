"""Noise that comes from all directions alike (Habets, Cohen and Gannot, 2008)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import phasor
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.dsp.stft import Stft
from gpusep.runtime.chunks import in_chunks

FRAME_SECONDS = 0.064
FRAMES_ACROSS = 16  # a frame lasts this many times as long as sound takes to cross the array
SHIFT_HZ = 0.9  # from one channel to the next
LOADING = 1e-4


def diffuse(signals: Tensor, positions: Sequence[np.ndarray], sample_rate: int) -> Tensor:
    """Gives those of ``(batch, mic, sample)`` that are ``d`` apart the coherence ``sinc(2π f d / c)``."""
    frames = [_frame(one, sample_rate) for one in positions]
    field = torch.empty_like(signals)
    for nfft in set(frames):
        items = [item for item, frame in enumerate(frames) if frame == nfft]
        roots = np.array([_root_of_coherence(positions[item].tobytes(), nfft, sample_rate) for item in items])
        stft = Stft(nfft, nfft, nfft // 4)

        def mix(x: Tensor, root: Tensor, stft: Stft = stft) -> Tensor:
            X = _detuned(stft.forward(x), stft.hop / sample_rate).transpose(1, 2).contiguous()
            return stft.inverse(((root * (1 + 0j)) @ _decorrelating(X) @ X).transpose(1, 2), x.shape[-1])

        field[items] = in_chunks(
            mix, signals[items], signals.new_tensor(roots), largest=stft.bytes_of(signals)
        )
    return field


def _frame(positions: np.ndarray, sample_rate: int) -> int:
    across = np.linalg.norm(np.ptp(positions, axis=0)) / SPEED_OF_SOUND
    return 2 ** round(np.log2(max(FRAME_SECONDS, FRAMES_ACROSS * across) * sample_rate))


def _detuned(X: Tensor, hop_seconds: float) -> Tensor:
    """Parts of one recording share its hum, and repeat each other. A small shift in frequency ends that."""
    mics, _, frames = X.shape[-3:]
    hertz = SHIFT_HZ * (torch.arange(mics, device=X.device) - (mics - 1) / 2)
    return X * phasor(
        2 * torch.pi * hertz[:, None, None] * hop_seconds * torch.arange(frames, device=X.device)
    )


def _decorrelating(X: Tensor) -> Tensor:
    """What makes the channels exactly unrelated, and equally loud, in each bin."""
    covariance, identity = (X @ X.mH).to(torch.complex128), torch.eye(X.shape[-2], device=X.device)
    power = covariance.diagonal(dim1=-2, dim2=-1).real.mean(-1)[..., None, None].clamp_min(1e-30)
    factor = torch.linalg.cholesky_ex(covariance / power + LOADING * identity).L
    return torch.linalg.solve_triangular(factor, identity.to(factor), upper=False).to(X.dtype)


@lru_cache(maxsize=16)
def _root_of_coherence(positions: bytes, nfft: int, sample_rate: int) -> np.ndarray:
    """``(freq, mic, mic)``. The symmetric root is smooth over frequency, and favours no microphone."""
    points = np.frombuffer(positions).reshape(-1, 3)
    d, f = np.linalg.norm(points[:, None] - points, axis=-1), np.fft.rfftfreq(nfft, 1 / sample_rate)
    values, vectors = torch.linalg.eigh(torch.from_numpy(np.sinc(2 * f[:, None, None] * d / SPEED_OF_SOUND)))
    return (vectors * values.clamp_min(0).sqrt()[:, None] @ vectors.mT).numpy()
