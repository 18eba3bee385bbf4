"""STOI (Taal, Hendriks, Heusdens and Jensen, 2011) and ESTOI (Jensen and Taal, 2016).

Both correlate the third-octave envelopes of the reference and the estimate over 384 ms, once the
frames in which the reference is silent are gone. Signals differ in how many frames that leaves, so
kept frames are moved to the front and the segments past them are left out of the mean.
"""

import math
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.assignment import reorder
from gpusep.dsp.elementwise import peak, power
from gpusep.dsp.resample import resample
from gpusep.metrics.declaration import Metric
from gpusep.metrics.scorer import Match
from gpusep.runtime.chunks import in_chunks

RATE, FRAME, HOP, NFFT = 10_000, 256, 128, 512
BANDS, LOWEST_CENTRE_HZ = 15, 150
SEGMENT = 30  # frames
SPEECH_RANGE_DB = 40
CLIP = 1 + 10 ** (15 / 20)  # a distortion limit of -15 dB
EPS = 1e-15


def intelligibility(reference: Tensor, estimate: Tensor, sample_rate: int, extended: bool) -> Tensor:
    """NaN where the reference holds less than one segment of speech."""

    def of_chunk(x: Tensor, y: Tensor) -> Tensor:
        X, Y, frames = _envelopes(*(resample((s / peak(s)).float(), sample_rate, RATE) for s in (x, y)))
        X, Y = (bands.unfold(-1, SEGMENT, 1).permute(0, 3, 1, 2).contiguous() for bands in (X, Y))
        if extended:
            d = (_standard(_standard(X, 1), 2) * _standard(_standard(Y, 1), 2)).sum((1, 2)) / SEGMENT
        else:
            Y = torch.minimum(Y * (_norm(X, 1) / _norm(Y, 1)), CLIP * X)
            d = (_standard(X, 1) * _standard(Y, 1)).sum((1, 2)) / BANDS
        whole = torch.arange(d.shape[-1], device=d.device) <= frames[:, None] - SEGMENT
        return (d.double() * whole).sum(-1) / whole.sum(-1)

    signals = reference.flatten(0, -2), estimate.flatten(0, -2)
    scores = in_chunks(of_chunk, *signals)
    return scores.view(reference.shape[:-1])


def _envelopes(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both signals' bands ``(signal, band, frame)``, and how many of the frames are real."""
    window = torch.hann_window(FRAME + 2, periodic=False, device=x.device)[1:-1]
    count = math.ceil((x.shape[-1] - FRAME) / HOP)
    short = max(0, (SEGMENT + 2) * HOP + FRAME - x.shape[-1])
    x, y = (pad(s, (0, short)).unfold(-1, FRAME, HOP) * window for s in (x, y))
    level = torch.linalg.vector_norm(x, dim=-1)
    level[:, max(0, count) :] = 0
    is_speech = level > level.amax(-1, keepdim=True) * 10 ** (-SPEECH_RANGE_DB / 20)
    speech_first = (~is_speech).to(torch.uint8).argsort(stable=True)

    def bands(frames: Tensor) -> Tensor:
        first, second = reorder(frames, speech_first).split(HOP, -1)
        joined = (first + pad(second[:, :-1], (0, 0, 1, 0))).flatten(1)
        spectra = torch.fft.rfft(joined.unfold(-1, FRAME, HOP) * window, NFFT)
        return (_third_octaves(x.device) @ power(spectra).mT).sqrt_()

    return bands(x), bands(y), is_speech.sum(-1) - 1


@cache
def _third_octaves(device: torch.device) -> Tensor:
    edges = LOWEST_CENTRE_HZ * 2 ** ((torch.arange(BANDS + 1) - 0.5) / 3)
    edges, bins = (edges * NFFT / RATE).round()[:, None], torch.arange(NFFT // 2 + 1)
    return ((edges[:-1] <= bins) & (bins < edges[1:])).float().to(device)


def _norm(values: Tensor, dim: int) -> Tensor:
    return values.square().sum(dim, keepdim=True).sqrt_().add_(EPS)


def _standard(values: Tensor, dim: int) -> Tensor:
    centred = values - values.mean(dim, keepdim=True)
    return centred.div_(_norm(centred, dim))


def _score(match: Match, extended: bool) -> Tensor:
    return intelligibility(match.reference, match.estimate, match.sample_rate, extended)


_declared = partial(Metric, higher_is_better=True, format=".3f", why_missing="under 0.4 s of speech")
STOI = _declared("stoi", "STOI", rank=11, plot_rank=3, compute=partial(_score, extended=False))
ESTOI = _declared("estoi", "ESTOI", rank=12, compute=partial(_score, extended=True))
