"""Weighted prediction error dereverberation (Nakatani, Yoshioka, Kinoshita, Miyoshi and Juang, 2010).

In each bin, the late reverberation of a frame is predicted from earlier frames and subtracted.
"""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.regression import Regression, in_bins, lagged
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

    return in_chunks(of_chunk, waveform, largest=stft.bytes_of(waveform))


def wpe(Y: Tensor, taps: int, delay: int, iterations: int) -> Tensor:
    """Spectra ``(batch, channel, freq, frame)`` without their late reverberation."""
    floor = POWER_FLOOR * power(Y).mean(1, keepdim=True).amax((2, 3), keepdim=True).double() + tiny(Y)

    def dry(observed: Tensor, floor: Tensor) -> Tensor:
        X = observed.to(torch.complex128)
        fit = Regression.of(X, lagged(X, range(delay, delay + taps)))
        for _ in range(iterations):
            variance = power(X).mean(1, keepdim=True).maximum(floor)
            X = fit.unpredicted(1 / variance, LOADING)
        return X.to(observed.dtype)

    return in_bins(dry, Y, floor.expand(-1, 1, Y.shape[2], 1), rows=Y.shape[1] * (taps + 1))


def wpe_of_outputs(Y: Tensor, weight: Tensor, X: Tensor, taps: int, delay: int, loading: float) -> Tensor:
    """Each output in ``Y`` less what the past of the channels ``X`` predicts, under a weight of its own.

    All three are ``(batch, output or channel, freq, frame)``.
    Single precision needs a ``loading`` of 1e-6 or more.
    """

    def dry(Y: Tensor, weight: Tensor, X: Tensor) -> Tensor:
        fit = Regression.of(Y, lagged(X, range(delay, delay + taps)))
        own = (fit.unpredicted(w, loading, slice(n, n + 1)) for n, w in enumerate(weight.split(1, 1)))
        return torch.cat(list(own), 1)

    return in_bins(dry, Y, weight, X, rows=X.shape[1] * (taps + 1))
