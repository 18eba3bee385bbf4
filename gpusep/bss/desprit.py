"""Hard DESPRIT (Melia and Rickard, 2006): directions, if one talker holds each unit."""

import torch
from torch import Tensor

from gpusep.bss.delays import highest_peaks
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import dot
from gpusep.dsp.steering import SPEED_OF_SOUND, cosine_of
from gpusep.dsp.stft import bin_frequencies

BAND_HZ = (300, 7200)
MISFIT = 1e-3  # allowed for each radian² of the phase that the spacing can give
CELLS = 200  # on each side of broadside. They are even in cos θ, as the errors are
BLUR, APART = 0.02, 0.1


def desprit(X: Tensor, sample_rate: int, spacing: float, sources: int) -> Tensor:
    """``cos θ`` of each talker ``(batch, source)``, smallest angle first."""
    bins = X.shape[-2]
    highest = min(BAND_HZ[1], SPEED_OF_SOUND / (2 * spacing), 0.45 * sample_rate)
    low, high = (2 * (bins - 1) * hertz / sample_rate for hertz in (min(BAND_HZ[0], highest / 4), highest))
    band = slice(max(1, int(low)), max(2, int(high) + 1))
    x = X[..., band, :].mT
    rotation = dot(x[:, :-1].conj(), x[:, 1:], dim=1)  # rank-one ESPRIT between the two subarrays
    phase = torch.atan2(rotation.imag.contiguous(), rotation.real.contiguous())
    f = bin_frequencies(X, sample_rate)[band]
    cosine, size, P = cosine_of(phase, f, spacing), power(rotation).sqrt_(), power(x)
    # Where one talker holds a unit, one subarray is the other rotated. Other units count for less.
    misfit = (1 - 2 * size / (P[:, :-1] + P[:, 1:]).sum(1).clamp_min_(tiny(P))).abs_()
    allowed = MISFIT * (2 * torch.pi * f * spacing / SPEED_OF_SOUND) ** 2
    # Level counts only by its square root, or a talker with little treble could be outvoted.
    weight = (size.sqrt_().sqrt_() / misfit.div_(allowed).add_(1)).mul_(cosine.abs() < 1)
    cell = cosine.clamp_(-1, 1).add_(1).mul_(CELLS).round_().long()
    grid = torch.linspace(-1, 1, 2 * CELLS + 1, device=X.device)
    peaks = highest_peaks(cell.flatten(1), weight.flatten(1), grid, sources, BLUR, APART)
    return peaks.sort(descending=True).values
