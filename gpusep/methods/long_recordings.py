"""Separating a long recording piece by piece, with each talker staying in one output.

Every piece is separated together with the same anchor: short excerpts from all over the recording.
The anchor holds talkers who are silent in the piece, and shows which output is whose.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gpusep.dsp.assignment import best_order, reorder

EXCERPTS, EXCERPTS_OF_A_MIC, EXCERPT_SECONDS = 12, 2, 1.0
FADE_SECONDS = 0.5
SHORTEST_PIECE_SECONDS = 30


def in_pieces(
    separate: Callable[[Tensor], Tensor],
    x: Tensor,
    anchor: Tensor,
    sample_rate: int,
    piece: int,
    progress: Callable[[float], object],
) -> Tensor:
    """``separate(x)`` for ``x`` ``(batch, channel, sample)``, about ``piece`` samples at a time."""
    length, fade = x.shape[-1], round(FADE_SECONDS * sample_rate)
    count = -(-length // piece)
    ramp = torch.linspace(0, 1, 2 * fade, dtype=x.dtype, device=x.device)
    for number in range(count):
        start, stop = (
            max(0, number * length // count - fade),
            min(length, (number + 1) * length // count + fade),
        )
        known, new = separate(torch.cat([anchor, x[..., start:stop]], -1)).tensor_split(
            [anchor.shape[-1]], -1
        )
        known = normalize(known, dim=-1, eps=1e-30)
        if number == 0:
            talkers, y = known.clone(), new.new_zeros(*new.shape[:-1], length)
        order = best_order(talkers @ known.mT)
        talkers += reorder(known, order)
        new = reorder(new, order)
        if number > 0:
            new[..., : 2 * fade] *= ramp
        if number < count - 1:
            new[..., -2 * fade :] *= 1 - ramp
        y[..., start:stop] += new
        progress((number + 1) / count)
    return y


def anchor_of(x: Tensor, sample_rate: int, mics: tuple[int, ...]) -> Tensor:
    """The loudest second of each twelfth of the recording, with its ends faded.

    A quiet talker may be in none of those, so each of ``mics`` adds the seconds in which it leads most.
    """
    size = round(EXCERPT_SECONDS * sample_rate)
    seconds = x.unfold(-1, size, size).transpose(1, 2)
    level = torch.linalg.vector_norm(seconds, dim=-1)  # (batch, second, channel)
    numbers = torch.arange(level.shape[1], device=x.device).tensor_split(EXCERPTS)
    chosen = [part[level[:, part].square().sum(-1).argmax(1, keepdim=True)] for part in numbers]
    for mic in mics if len(mics) > 1 else ():
        rival = level[..., [other for other in mics if other != mic]].amax(-1)
        chosen.append((level[..., mic] - rival).topk(EXCERPTS_OF_A_MIC).indices)
    fade = (20 * torch.hann_window(size, dtype=x.dtype, device=x.device)).clamp_max(1)
    return (reorder(seconds, torch.cat(chosen, 1)) * fade).transpose(1, 2).flatten(2)
