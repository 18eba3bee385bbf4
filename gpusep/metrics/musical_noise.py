"""Musical noise as a change in spectral kurtosis (after Torcoli, 2019).

Isolated peaks make the spectrum of a frame more peaked than the reference's. The score runs from 0,
no change, to 0.5. It is a proxy, and no substitute for listeners.
"""

from itertools import pairwise

import torch
from torch import Tensor

from gpusep.dsp.elementwise import nonzero, peak, power
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.metrics.declaration import Metric
from gpusep.runtime.chunks import in_chunks

BAND_EDGES_HZ = (50, 750, 6_000, 16_000)
THRESHOLD_DB = -20  # relative to the signal's mean A-weighted power
LARGEST_CHANGE = 0.5


def musical_noise(reference: Tensor, estimate: Tensor, sample_rate: int) -> Tensor:
    size = power_of_two(0.021, sample_rate)
    stft = Stft(size, size, size // 2)
    weighting = _a_weighting(torch.fft.rfftfreq(size, 1 / sample_rate, device=reference.device))
    edges = [min(size // 2 + 1, -(-edge * size // sample_rate)) for edge in BAND_EDGES_HZ]
    bands = [slice(low, high) for low, high in pairwise(edges) if high - low > 3]

    def audible(signal: Tensor) -> Tensor:
        """Power over the threshold, at least 1, ``(..., frame, freq)``."""
        weighted = power(stft.forward(signal / peak(signal)).mT) * weighting
        threshold = weighted.mean((-2, -1), keepdim=True) * 10 ** (THRESHOLD_DB / 10)
        return (weighted / nonzero(threshold)).clamp_min(1)

    def of_chunk(x: Tensor, y: Tensor) -> Tensor:
        X, Y, scores = audible(x), audible(y), []
        for band in bands:
            change = (_kurtosis(Y[..., band].log()) / _kurtosis(X[..., band].log())).log().abs()
            weight = Y[..., band].mean(-1).log()
            total = (weight * change.nan_to_num(0).clamp_max(LARGEST_CHANGE)).sum(-1)
            scores.append(total / nonzero(weight.sum(-1)))
        return torch.stack(scores).amax(0).double()

    return in_chunks(of_chunk, reference, estimate, largest=stft.bytes_of(reference))


def _kurtosis(level: Tensor) -> Tensor:
    squares = (level - level.mean(-1, keepdim=True)).square()
    return squares.square().mean(-1) / squares.mean(-1).square()


def _a_weighting(f: Tensor) -> Tensor:
    """The power gain of IEC 61672's A curve, up to a constant."""
    low, lower_middle, upper_middle, high = (
        f**2 / (f**2 + corner**2) for corner in (20.6, 107.7, 737.9, 12_194.0)
    )
    return low**2 * lower_middle * upper_middle * (1 - high) ** 2


MUSICAL_NOISE = Metric(
    "musical_noise",
    "musical noise",
    higher_is_better=False,
    format=".3f",
    rank=20,
    plot_rank=4,
    compute=lambda match: musical_noise(match.reference, match.estimate, match.sample_rate),
    why_missing="no frame can be heard",
    rewards_doing_nothing=True,
)
