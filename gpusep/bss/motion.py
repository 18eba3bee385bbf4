"""Telling whether talkers move, and following them in blocks so short that they hardly do."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from gpusep.bss.clustering import Directions
from gpusep.dsp.assignment import best_order, reorder
from gpusep.dsp.elementwise import nonzero, power, tiny
from gpusep.dsp.stft import Stft, power_of_two

GLANCE_SECONDS = 0.25
SPARE_PLACES = 2  # for sounds that were not counted
HIGHEST_HZ = 4000
RESTLESS = 0.11  # talkers who stay put gave at most 0.05, and 20 s of walking at least 0.14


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


def in_blocks(separate: Callable[[Tensor], Tensor], x: Tensor, hop: int, stft: Stft) -> Tensor:
    """``separate`` on overlapping blocks of ``2 hop`` samples, with each talker kept in one output.

    Blocks are matched by the samples that they share, which fails in a pause; by the talkers' places,
    which fails as they pass each other; and by their voices.
    """
    length, fade = x.shape[-1], torch.hann_window(2 * hop, device=x.device)
    blocks = pad(x, (hop, hop + -length % hop)).unfold(-1, 2 * hop, hop).transpose(1, 2)
    y = separate(blocks.flatten(0, 1)).unflatten(0, blocks.shape[:2]) * fade
    ordered: list[Tensor] = []
    for block, outputs in zip((blocks * fade).unbind(1), y.unbind(1), strict=True):
        place, voice = _traits(stft.forward(outputs), stft.forward(block))
        if not ordered:
            places, voices, tail = (torch.zeros_like(part) for part in (place, voice, outputs[..., hop:]))
        shared = _unit(tail) @ _unit(outputs[..., :hop]).mT
        order = best_order(shared + places @ place.mT + 0.5 * normalize(voices, dim=-1) @ voice.mT)
        ordered.append(reorder(outputs, order))
        places, voices = 0.5 * places + reorder(place, order), voices + reorder(voice, order)
        tail = ordered[-1][..., hop:]
    rising, falling = torch.stack(ordered, 2).split(hop, -1)
    return (falling[:, :, :-1] + rising[:, :, 1:]).flatten(2)[..., :length]


def _traits(Y: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
    """Each output's phases between the microphones, and its spectrum beside the other outputs'."""
    H = torch.einsum("bnft,bmft->bnmf", Y.conj(), X)
    P = power(Y).sum(-1) + tiny(Y)
    share = P / P.sum(1, keepdim=True)
    phases = (H[:, :, 1:] * H[:, :, :1].conj()).sgn() * share.unsqueeze(2)
    place = normalize(torch.view_as_real(phases).flatten(2), dim=-1) * share.mean(-1, keepdim=True)
    level = (P + 1e-6 * P.mean((1, 2), keepdim=True)).log()
    level = level - level.mean(1, keepdim=True)
    return place, normalize(level - level.mean(-1, keepdim=True), dim=-1, eps=1e-3)


def _unit(outputs: Tensor) -> Tensor:
    """Together, so that a silent output has no say."""
    return outputs / nonzero(torch.linalg.vector_norm(outputs, dim=(1, 2), keepdim=True))
