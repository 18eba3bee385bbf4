"""Telling a copy of a channel from a microphone beside it.

A codec leaves a copy as far from its original as a microphone 1 cm away is, so the size of the difference
cannot decide. But a talker's direction makes a difference that all frequencies of a frame agree on, and a
room makes one that all frames agree on. Rounding, dither and a codec's noise do neither.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from gpusep.dsp.elementwise import nonzero, peak, power
from gpusep.runtime.chunks import in_chunks

EXACT, ALIKE = 1e-9, 0.1  # of a channel's power, what another leaves unexplained
FRAME_SECONDS, FEWEST_FRAMES, MOST_FRAMES = 0.064, 8, 256
FIRST_BIN, BINS_OF_A_BAND, PAIRS_OF_BANDS = 8, 16, 7  # from 125 Hz to 3.6 kHz


def are_copies(x: Tensor, correlation: Tensor, sample_rate: int) -> Tensor:
    """Whether each channel of ``x`` ``(batch, channel, sample)`` is an earlier one at another gain.

    ``correlation`` ``(batch, channel, channel)`` and the result are on the CPU.
    """
    explained, nearest = correlation.square().tril(-1).max(2)
    is_copy, size = explained > 1 - EXACT, round(FRAME_SECONDS * sample_rate)
    item, channel = ((explained > 1 - ALIKE) & ~is_copy).nonzero(as_tuple=True)
    if len(item) and x.shape[-1] >= FEWEST_FRAMES * size:
        frames = x.unfold(-1, size, size)
        frames = frames[:, :, :: -(-frames.shape[2] // MOST_FRAMES)]
        pairs = torch.stack([nearest[item, channel], channel], 1)
        differ = in_chunks(
            partial(_hear_different_places, frames),
            item.to(x.device),
            pairs.to(x.device),
            largest=frames[0, :2].nbytes,
        )
        is_copy[item, channel] = ~differ.cpu()
    return is_copy


def _hear_different_places(frames: Tensor, item: Tensor, pair: Tensor) -> Tensor:
    """The limits lie between what AAC and MP3 make of a copy, and what pairs up to 1 cm apart give."""
    frames = frames[item[:, None], pair]  # (pair, 2, frame, sample)
    frames = (frames / peak(frames, (1, 2, 3))).float()
    X = torch.fft.rfft(frames * torch.hann_window(frames.shape[-1], device=frames.device))[..., FIRST_BIN:]
    X = X[..., : 2 * BINS_OF_A_BAND * min(PAIRS_OF_BANDS, X.shape[-1] // (2 * BINS_OF_A_BAND))]
    a, b = X.unbind(1)
    A, B, cross = power(a), power(b), a * b.conj()

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2), keepdim=True)

    is_equal = A + B - 2 * cross.real < 1e-3 * (A + B)
    # With both at one level, the ratio of their difference to their sum is a gain, and a phase.
    phase = cross.imag / nonzero(total(A) * total(B)).sqrt()
    A, B = A / nonzero(total(A)), B / nonzero(total(B))
    scale = nonzero(A + B + 0.01 * (A + B).mean((1, 2), keepdim=True))
    weight, gain, phase = (A + B) / scale, (A - B) / (2 * scale), phase / scale
    gain = gain - weight * gain.sum(1, keepdim=True) / nonzero(weight.sum(1, keepdim=True))

    def agreement(values: Tensor) -> tuple[Tensor, Tensor]:
        """The correlation of alternate bands over the frames, and their covariance in dB."""
        (even, odd), weights = _in_alternate_bands(values), _in_alternate_bands(weight)
        covariance = (even * odd).sum(-1) / nonzero((weights[0] * weights[1]).sum(-1))
        return cosine_similarity(even, odd), 10 * covariance.clamp_min(0).log10()

    (delays_agree, delay_db), (gains_agree, gain_db) = agreement(phase), agreement(gain)
    has_delays = (delays_agree > 0.5) & (delay_db > -50)
    has_room = cosine_similarity(*(half.sum(1) for half in phase.chunk(2, 1))) > 0.27
    # Joint stereo varies the gain a little too, by making the channels equal at times.
    is_ever_equal = (total(weight * is_equal) > 0.003 * total(weight)).flatten()
    has_faint_gains = (gains_agree > 0.8) & (gain_db > -36) & ~is_ever_equal
    has_gains = (gains_agree > 0.55) & (gain_db > -26) | has_faint_gains
    return has_delays | has_room | has_gains


def _in_alternate_bands(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each frame's sum over the even bands, and over the odd ones."""
    sums = values.unflatten(-1, (-1, 2, BINS_OF_A_BAND)).sum(-1).sum(-2)
    return sums[..., 0], sums[..., 1]
