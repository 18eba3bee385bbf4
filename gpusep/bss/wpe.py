"""Weighted prediction error dereverberation (Nakatani, Yoshioka, Kinoshita, Miyoshi and Juang, 2010).

In each bin, the late reverberation of a frame is predicted from earlier frames and subtracted.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.outer import weighted_gram
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.runtime.chunks import in_chunks

POWER_FLOOR = 1e-10  # of the mixture's largest
LOADING = 1e-12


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
    """In double precision: frames overlap by 75%, which makes R ill-conditioned."""
    (_, channels, frames), X = observed.shape, observed.to(torch.complex128)
    size = channels * taps
    delayed = pad(X, (delay + taps - 1, 0)).unfold(-1, frames, 1).transpose(1, 2)
    # The present is repeated to fill out a multiple of four rows, which BLAS multiplies faster.
    repeats = next(n for n in (1, 2, 3, 4) if (size + n * channels) % 4 == 0)
    rows = torch.cat([delayed[:, :taps], *[delayed[:, -1:]] * repeats], 1).flatten(1, 2)
    past, Y = rows[:, :size], rows[:, -channels:]
    for _ in range(iterations):
        variance = power(X).mean(1, keepdim=True).maximum(floor)
        R = weighted_gram(rows, 1 / variance)[:, : size + channels, : size + channels]
        diagonal = R.diagonal(dim1=-2, dim2=-1)
        diagonal += LOADING * diagonal.real.mean(-1, keepdim=True) + tiny(R)
        # Factoring the present with the past is the first half of solving for the filter.
        L = torch.linalg.cholesky_ex(R).L
        G = torch.linalg.solve_triangular(L[:, :size, :size], L[:, size:, :size], upper=False, left=False)
        X = torch.baddbmm(Y, G, past, alpha=-1)
    return X.to(observed.dtype)
