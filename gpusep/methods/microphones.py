"""Giving each talker at a microphone that hears them.

A compact array's first microphone hears everyone. Where the channels' levels are far apart, as in a call
or with lapel microphones, the recording is separated at each such channel. Each talker is then taken
from the run that hears them best.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gpusep.dsp.assignment import best_order, reorder
from gpusep.dsp.elementwise import energy, nonzero
from gpusep.methods.base import AnyMicMethod
from gpusep.methods.mixture_batch import MixtureBatch

FAR = 10.0  # a ratio of energies; coincident directional microphones reach 9
APART_SHARE = 0.1  # of their energy; a dummy head, or microphones 1 m apart, reach 0.05
FIRST_IS_PREFERRED = 4.0


def are_apart(blocks: Tensor, other: Tensor) -> Tensor:
    """Whether each channel's energy ``(..., channel, block)`` is often far from the ``other``'s."""
    other = other.unsqueeze(-2)
    both, is_far = blocks + other, torch.maximum(blocks, other) > FAR * torch.minimum(blocks, other)
    return ((both * is_far).sum(-1) > APART_SHARE * both.sum(-1)) & blocks.any(-1)


def candidates(blocks: Tensor, first: int, talkers: int) -> tuple[int, ...]:
    """``first``, and for each talker at most one more: the loudest that is apart from all before it."""
    mics, level = [first], blocks.sum(-1)
    while len(mics) <= talkers and (level := level * are_apart(blocks, blocks[mics[-1]])).any():
        mics.append(int(level.argmax()))
    return tuple(mics)


@dataclass(frozen=True)
class Talkers:
    """Those of one recording, each at their own microphone."""

    signals: Tensor  # (source, sample)
    mics: tuple[int, ...]

    @classmethod
    def found(cls, method: AnyMicMethod, mixture: MixtureBatch, mics: tuple[int, ...]) -> Self:
        """At whichever of ``mics`` each is both loud, and a large share of what is heard.

        Level alone would not do: what a loud talker leaks into a quiet one's output can outweigh them.
        """
        heard = torch.stack([_at(method, mixture, mic) for mic in mics], 1)
        merit = energy(heard) ** 2 / nonzero(energy(mixture.waveform[0, list(mics)]))
        merit[:, 0] *= FIRST_IS_PREFERRED
        best = merit.argmax(1, keepdim=True)
        return cls(reorder(heard, best)[:, 0], tuple(mics[n] for n in best[:, 0].tolist()))

    def again(self, method: AnyMicMethod, mixture: MixtureBatch) -> Self:
        """In the same order and at the same microphones, in a mixture that starts with their own."""
        runs = {mic: _at(method, mixture, mic) for mic in set(self.mics)}
        heard = torch.stack([runs[mic] for mic in self.mics])  # (talker, output, sample)
        known = normalize(self.signals, dim=-1, eps=1e-30)
        # The outputs are not normalised: at a talker's microphone, the others may be faint copies of them.
        match = (heard[..., : known.shape[-1]] @ known.unsqueeze(-1))[..., 0]
        order = best_order(normalize(match, dim=-1, eps=1e-30))
        return type(self)(reorder(heard, order[:, None])[:, 0], self.mics)


def _at(method: AnyMicMethod, mixture: MixtureBatch, mic: int) -> Tensor:
    return method.separate_at_mics(mixture, (mic,) * mixture.sources).estimate[0]
