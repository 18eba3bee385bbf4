"""A talker who moves: a cross-fade between the responses at points along the path."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.runtime.chunks import room_on

SHORTEST_STEP = 0.01  # metres


def step_metres(sample_rate: int) -> float:
    """A quarter of the shortest wavelength, down to where speech has little left."""
    return max(SHORTEST_STEP, SPEED_OF_SOUND / (2 * sample_rate))


def heard_moving(
    speech: Tensor,
    responses_at: Callable[[np.ndarray], Tensor],
    still: Tensor,
    speed: float,
    sample_rate: int,
) -> Tensor:
    """``(source, sample)`` as ``(source, mic, sample)``.

    ``responses_at`` gives ``(time, source, mic, tap)`` for times in seconds.
    ``still`` is the responses at the start, which are no shorter.
    """
    length = speech.shape[-1]
    hop = int(min(length, sample_rate // 2, step_metres(sample_rate) / speed * sample_rate))
    points = -(-length // hop) + 1
    triangle = 1 - torch.arange(-hop, hop, device=speech.device).abs() / hop
    pieces = pad(speech, (hop, points * hop - length)).unfold(-1, 2 * hop, hop).transpose(0, 1)
    nfft, at_once = (
        fast_length(2 * hop + still.shape[-1]),
        max(1, room_on(speech.device) // (8 * still.numel())),
    )
    heard = speech.new_zeros(*still.shape[:2], points * hop + nfft)
    for start in range(0, points, at_once):
        some = np.arange(start, min(points, start + at_once))
        h = responses_at(some * hop / sample_rate)
        S = torch.fft.rfft(pieces[start : start + at_once] * triangle, nfft)
        for point, part in zip(some, irfft_(S.unsqueeze(-2) * torch.fft.rfft(h, nfft)), strict=True):
            heard[..., point * hop : point * hop + nfft] += part
    return heard[..., hop : hop + length]
