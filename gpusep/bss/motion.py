"""Telling whether talkers move, and following them in blocks so short that they hardly do."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.clustering import Directions
from gpusep.dsp.assignment import best_order, reorder
from gpusep.dsp.elementwise import nonzero
from gpusep.dsp.stft import Stft, power_of_two

GLANCE_SECONDS = 0.25
SPARE_PLACES = 2  # for sounds that were not counted
HIGHEST_HZ = 4000
RESTLESS = 0.11  # talkers who stay put gave at most 0.05, and those who walk at least 0.14


def are_moving(x: Tensor, sample_rate: int, talkers: int) -> Tensor:
    """``(batch,)``. Blocks can swap talkers who take turns, so a slight drift does not count."""
    return restlessness(x, sample_rate, talkers) > RESTLESS


def restlessness(x: Tensor, sample_rate: int, talkers: int) -> Tensor:
    """The share of what successive glances have in common that no fixed place explains, ``(batch,)``.

    A glance is the mean outer product of the directions. Those of talkers who stay put are blends of
    one pattern for each, however they take turns, so the share is then about 0 or less.
    """
    size = power_of_two(0.064, sample_rate)
    X = Stft(size, size, size // 2).forward(x)[:, :, : size * HIGHEST_HZ // sample_rate]
    products = Directions.of(X, talkers, noise_class=False).products.packed
    frames = max(1, min(X.shape[-1] // 2, round(2 * GLANCE_SECONDS * sample_rate / size)))
    glances = products.unfold(-1, frames, frames).mean(-1)
    M = round(glances.shape[2] ** 0.5)
    square = glances.unflatten(2, (M, M)).diagonal(dim1=2, dim2=3)
    square -= square.mean(-1, keepdim=True)  # sound from everywhere has no place
    flat = glances.flatten(1, 2)
    likeness = (flat.mT @ flat).double()
    strength, pattern = (part[..., -(talkers + SPARE_PLACES) :] for part in torch.linalg.eigh(likeness))
    unexplained = likeness - (pattern * strength.unsqueeze(1)) @ pattern.mT
    return unexplained.diagonal(1, 1, 2).sum(-1) / nonzero(likeness.diagonal(1, 1, 2).sum(-1).abs())


def in_blocks(separate: Callable[[Tensor], Tensor], x: Tensor, hop: int) -> Tensor:
    """``separate`` on blocks of ``2 hop`` samples, each put in the order of the last where they overlap."""
    length, fade = x.shape[-1], torch.hann_window(2 * hop, device=x.device)
    blocks = pad(x, (hop, hop + -length % hop)).unfold(-1, 2 * hop, hop).transpose(1, 2)
    y = separate(blocks.flatten(0, 1)).unflatten(0, blocks.shape[:2]) * fade
    rising, falling = y.split(hop, -1)
    steps = best_order(falling[:, :-1] @ rising[:, 1:].mT).unbind(1)
    first = torch.arange(y.shape[2], device=x.device).expand(len(x), -1)
    orders = torch.stack(list(accumulate(steps, lambda order, step: step.gather(1, order), initial=first)), 1)
    rising, falling = reorder(y.flatten(0, 1), orders.flatten(0, 1)).view_as(y).split(hop, -1)
    return (falling[:, :-1] + rising[:, 1:]).transpose(1, 2).flatten(2)[..., :length]
