"""Each talker's delay between two microphones, found without knowing how far apart they are."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.fft import irfft_
from gpusep.dsp.stft import Stft, power_of_two

MAX_DELAY_SECONDS = 0.004  # 1.4 m
STEPS_PER_SAMPLE = 8
KERNEL_STEPS = 2.0


def estimate_delays(pair: Tensor, sample_rate: int, sources: int) -> Tensor:
    """Samples by which each talker reaches the second channel later, largest first.

    Each short frame votes for the peak of its GCC-PHAT (Knapp and Carter, 1976), which belongs to
    whoever is loudest in it; the talkers are the highest peaks of the votes.
    """
    size = power_of_two(0.0256, sample_rate)
    first, second = Stft(size, size, size // 2).forward(pair).mT.unbind(-3)
    cross = second * first.conj()
    cross *= power(cross).clamp_min_(tiny(cross)).rsqrt_()
    gcc = irfft_(cross, size * STEPS_PER_SAMPLE, norm="forward")
    reach = round(MAX_DELAY_SECONDS * sample_rate) * STEPS_PER_SAMPLE
    height, vote = torch.cat([gcc[..., -reach:], gcc[..., : reach + 1]], -1).max(-1)
    steps = torch.arange(-reach, reach + 1, dtype=pair.dtype, device=pair.device)
    peaks = highest_peaks(vote, height.square(), steps, sources, KERNEL_STEPS, apart=3 * KERNEL_STEPS)
    return peaks.sort(descending=True).values / STEPS_PER_SAMPLE


def highest_peaks(
    cell: Tensor, weight: Tensor, grid: Tensor, count: int, blur: float, apart: float
) -> Tensor:
    """The grid values at the highest local maxima of a smoothed histogram of ``(batch, vote)``.

    In double precision: a GPU adds the votes in no fixed order, and rounding could move a peak.
    """

    def bell(centre: Tensor, width: float) -> Tensor:
        return torch.exp(-0.5 * ((grid - centre[:, None]) / width).square().clamp_max(100))

    histogram = weight.new_zeros(len(cell), len(grid), dtype=torch.float64)
    height = histogram.scatter_add_(-1, cell, weight.double()) @ bell(grid, blur).double()
    is_peak = height >= torch.nn.functional.max_pool1d(height, 3, 1, padding=1)
    height = height * torch.where(is_peak, 1, 1e-3)  # a shoulder counts only if peaks run out
    found = []
    for _ in range(count):
        found.append(grid[height.argmax(-1)])
        height = height * (1 - bell(found[-1], apart))
    return torch.stack(found, -1)
