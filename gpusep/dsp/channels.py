"""What the channels of real recordings hold: an offset, nothing, a copy of another, or a talker apart."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from gpusep.dsp.copies import are_copies
from gpusep.dsp.elementwise import nonzero
from gpusep.runtime.chunks import in_chunks

BLOCK_SECONDS = 0.064
LOW_HZ = 1000  # below it, a head between two microphones casts little shadow
# Ratios of power:
OFFSET = 1e-3  # to the loudest channel's signal; less is the signal's own mean
ROUNDING = 1e-9
FAINT, STEADY = 1e-2, 4.0  # to the loudest channel, and of the loudest block to the median one


@dataclass(frozen=True)
class Channels:
    """Of a batch of recordings, on the CPU."""

    offset: Tensor  # (batch, channel); zero throughout a recording that has none to speak of
    is_live: Tensor  # (batch, channel): neither silent nor a copy of an earlier one
    rank: Tensor  # (batch,): how many of those are not, to within 90 dB, a blend of the others
    energy: Tensor  # (batch, channel, block), mostly below LOW_HZ

    @classmethod
    def of(cls, x: Tensor, sample_rate: int) -> Self:
        """For waveforms ``(batch, channel, sample)``."""
        length = x.shape[-1]
        step = min(length, sample_rate // (2 * LOW_HZ))
        block = min(length, round(BLOCK_SECONDS * sample_rate)) // step
        moments = in_chunks(
            lambda x: _moments(x, step, block), x, largest=torch.double.itemsize * x[0].numel()
        )
        mean, covariance, energy = (moment.cpu() for moment in moments)
        level = covariance.diagonal(dim1=1, dim2=2).clamp_min(0)
        loudest = level.amax(1, keepdim=True)
        has_offset = (mean**2 > max(OFFSET, 25 / length) * loudest).any(1, keepdim=True)

        is_live = level > ROUNDING * loudest + ROUNDING**1.5 * mean**2
        if (is_faint := level < FAINT * loudest).any():  # dither, hiss and hum are steady, and speech is not
            is_steady = energy.amax(2) < STEADY * energy.median(2).values
            is_live &= ~(is_faint & is_steady & ~is_steady.gather(1, level.argmax(1, keepdim=True)))
        scale = nonzero(level).rsqrt() * is_live
        correlation = covariance * scale[..., None] * scale[:, None]
        is_live &= ~are_copies(x, correlation, sample_rate)
        strengths = torch.linalg.eigvalsh(correlation * is_live[..., None] * is_live[:, None])
        return cls(mean * has_offset, is_live, (strengths > ROUNDING).sum(-1), energy)


def _moments(x: Tensor, step: int, block: int) -> tuple[Tensor, ...]:
    """Each channel's mean, their covariance, and the energy of each whole block about its own mean.

    A block holds ``block`` means of ``step`` samples, which is a rough low-pass filter.
    """
    sums, grams, energies = [], [], []
    for part in map(Tensor.double, x.split(step * block * (2**18 // (step * block)), -1)):
        sums.append(part.sum(-1))
        grams.append(part @ part.mT)
        if part.shape[-1] >= step * block:
            blocks = avg_pool1d(part, step).unfold(-1, block, block)
            energies.append(torch.linalg.vector_norm(blocks, dim=-1) ** 2 - blocks.sum(-1) ** 2 / block)
    mean, gram = (torch.stack(parts).sum(0) / x.shape[-1] for parts in (sums, grams))
    return mean, gram - mean[..., None] * mean[:, None], torch.cat(energies, -1).clamp_min_(0)
