"""Weighted prediction error dereverberation (Nakatani, Yoshioka, Kinoshita, Miyoshi and Juang, 2010).

In each bin, the late reverberation of a frame is predicted from earlier frames and subtracted.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.outer import weighted_gram
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.runtime.chunks import in_chunks

POWER_FLOOR = 1e-10  # of the mixture's largest
LOADING = 1e-12  # needs double precision: frames overlap by 75%, so their covariance is ill-conditioned


def wpe_stft(sample_rate: int) -> Stft:
    """Three hops of this, the default delay, spare about the first 50 ms of the room."""
    size = power_of_two(0.064, sample_rate)
    return Stft(size, size, size // 4)


def dereverberate(waveform: Tensor, stft: Stft, taps: int, delay: int, iterations: int) -> Tensor:
    def of_chunk(x: Tensor) -> Tensor:
        return stft.inverse(wpe(stft.forward(x), taps, delay, iterations), x.shape[-1])

    units = waveform.shape[-2] * stft.units(waveform.shape[-1])
    return in_chunks(of_chunk, waveform, item_bytes=32 * units)


def wpe(Y: Tensor, taps: int, delay: int, iterations: int) -> Tensor:
    """Spectra ``(batch, channel, freq, frame)`` without their late reverberation."""
    _, channels, bins, frames = Y.shape
    floor = POWER_FLOOR * power(Y).mean(1).amax((1, 2)).double().repeat_interleave(bins) + tiny(Y)
    X = in_chunks(
        partial(_in_bins, taps=taps, delay=delay, iterations=iterations),
        Y.transpose(1, 2).flatten(0, 1),
        floor[:, None, None],
        item_bytes=32 * channels * (taps + 1) * frames,
    )
    return X.unflatten(0, (-1, bins)).transpose(1, 2)


def _in_bins(observed: Tensor, floor: Tensor, taps: int, delay: int, iterations: int) -> Tensor:
    X = observed.to(torch.complex128)
    frames = PastAndPresent.of(X, X, taps, delay)
    for _ in range(iterations):
        variance = power(X).mean(1, keepdim=True).maximum(floor)
        X = frames.unpredicted(1 / variance, LOADING)
    return X.to(observed.dtype)


def wpe_of_outputs(Y: Tensor, weight: Tensor, X: Tensor, taps: int, delay: int, loading: float) -> Tensor:
    """Each output in ``Y`` less what the past of the channels ``X`` predicts, under a weight of its own.

    All three are ``(batch, output or channel, freq, frame)``.
    Single precision needs a ``loading`` of 1e-6 or more.
    """

    def in_bins(Y: Tensor, weight: Tensor, X: Tensor) -> Tensor:
        frames = PastAndPresent.of(X, Y, taps, delay)
        own = (frames.unpredicted(w, loading, slice(n, n + 1)) for n, w in enumerate(weight.split(1, 1)))
        return torch.cat(list(own), 1)

    by_bin = (spectra.transpose(1, 2).flatten(0, 1) for spectra in (Y, weight, X))
    dry = in_chunks(in_bins, *by_bin, item_bytes=32 * X.shape[1] * (taps + 1) * X.shape[-1])
    return dry.unflatten(0, (len(X), -1)).transpose(1, 2)


def earlier_frames(X: Tensor, taps: int, delay: int) -> Tensor:
    """For each frame of ``X``, the ``taps`` that end ``delay`` before it: ``(bin, tap, channel, frame)``."""
    return pad(X, (delay + taps - 1, 0)).unfold(-1, X.shape[-1], 1).transpose(1, 2)[:, :taps]


@dataclass(frozen=True)
class PastAndPresent:
    """Delayed frames above the frames that they are to predict."""

    rows: Tensor  # (bin, row, frame)
    past: int  # how many rows are delayed
    present: int

    @classmethod
    def of(cls, X: Tensor, Y: Tensor, taps: int, delay: int) -> Self:
        """The past of ``X`` and the present of ``Y``, both ``(bin, channel, frame)``."""
        (bins, channels, frames), present = X.shape, Y.shape[1]
        past = channels * taps
        # Zeros fill out a multiple of four rows, which BLAS multiplies faster.
        rows = X.new_zeros(bins, 4 * math.ceil((past + present) / 4), frames)
        rows[:, :past].unflatten(1, (taps, channels)).copy_(earlier_frames(X, taps, delay))
        rows[:, past : past + present] = Y
        return cls(rows, past, present)

    def unpredicted(self, weight: Tensor, loading: float, wanted: slice = slice(None)) -> Tensor:
        """The ``wanted`` rows of the present, less their weighted least-squares fit by the past."""
        size, end = self.past, self.past + self.present
        R = weighted_gram(self.rows, weight)[:, :end, :end]
        of_past, of_present = R.diagonal(dim1=-2, dim2=-1).tensor_split([size], -1)
        of_past += loading * of_past.real.mean(-1, keepdim=True) + tiny(R)
        of_present += of_present + tiny(R)  # changes no filter, and keeps the factoring from failing
        # Factoring the present with the past is the first half of solving for the filter.
        L_past, L_present = torch.linalg.cholesky_ex(R).L[..., :size].tensor_split([size], 1)
        G = torch.linalg.solve_triangular(L_past, L_present[:, wanted], upper=False, left=False)
        return torch.baddbmm(self.rows[:, size:end][:, wanted], G, self.rows[:, :size], alpha=-1)
