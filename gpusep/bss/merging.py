"""Joining the parts of one talker that Pedersen's tree has split (its section on merging)."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, normalize, pad

BLOCK_SECONDS = 0.0032
ATTACK_SECONDS, RELEASE_SECONDS = 0.0025, 0.01  # 0.04 and 0.01 a sample at 10 kHz
HIGH_PASS_BLOCKS = 101


@dataclass(frozen=True)
class Nodes:
    """Parts of the time-frequency plane, from any of a batch's mixtures."""

    item: Tensor  # (node,)
    mask: Tensor  # (node, frame, freq)
    signal: Tensor  # (node, channel, sample): the mixture through the mask

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, which: Tensor | slice) -> Self:
        return type(self)(self.item[which], self.mask[which], self.signal[which])

    def __add__(self, other: Self) -> Self:
        pairs = (self.item, other.item), (self.mask, other.mask), (self.signal, other.signal)
        return type(self)(*map(torch.cat, pairs))

    def joined(self, into: Tensor) -> Self:
        """Node k merged into node ``into[k]``. Masks are disjoint, so signals simply add."""
        kept, place = into.unique(return_inverse=True)
        mask, signal = (
            part.new_zeros(len(kept), *part.shape[1:]).index_add_(0, place, part)
            for part in (self.mask, self.signal.double())  # a GPU adds in no fixed order
        )
        return type(self)(self.item[kept], mask, signal.float())


def merge(
    candidates: Nodes, poor: Nodes, thresholds: tuple[float, float], envelope_rate: int | None
) -> Nodes:
    """Candidates join their best-correlated partner until none is left; then poor signals join them."""
    while len(candidates):
        itself = torch.arange(len(candidates), device=candidates.item.device)
        alike, partner = _correlation(candidates, candidates, envelope_rate).fill_diagonal_(-1).max(-1)
        joins = (alike > thresholds[0]) & (partner[partner] == itself) & (partner < itself)
        if not joins.any():
            break
        candidates = candidates.joined(torch.where(joins, partner, itself))
    if not len(candidates) or not len(poor):
        return candidates
    alike, partner = _correlation(poor, candidates, envelope_rate).max(-1)
    joins = alike > thresholds[1]
    return (candidates + poor[joins]).joined(torch.cat([itself, partner[joins]]))


def _correlation(rows: Nodes, columns: Nodes, envelope_rate: int | None) -> Tensor:
    """The largest over lags of −1, 0 and 1, on channel 0; −1 between different mixtures."""
    a, b = (
        n.signal[:, 0] if envelope_rate is None else envelope(n.signal[:, 0], envelope_rate)
        for n in (rows, columns)
    )
    a, lagged = normalize(a, dim=-1), pad(normalize(b, dim=-1), (1, 1)).unfold(-1, b.shape[-1], 1)
    alike = a.new_full((len(rows), len(columns)), -1)
    for item in columns.item.unique():
        i, j = (torch.nonzero(nodes.item == item)[:, 0] for nodes in (rows, columns))
        alike[i[:, None], j] = (lagged[j] @ a[i].T).amax(1).T
    return alike.maximum(alike.T) if rows is columns else alike


def envelope(signal: Tensor, sample_rate: int) -> Tensor:
    """Fast to rise and slow to fall, in blocks of 3.2 ms, less its mean over a third of a second."""
    level = avg_pool1d(signal.abs(), round(BLOCK_SECONDS * sample_rate), ceil_mode=True).T.contiguous()
    attack, release = (math.exp(-BLOCK_SECONDS / seconds) for seconds in (ATTACK_SECONDS, RELEASE_SECONDS))
    for previous, block in pairwise(level.unbind()):
        torch.maximum(block.lerp(previous, attack), block.lerp(previous, release), out=block)
    return level.T - avg_pool1d(level.T, HIGH_PASS_BLOCKS, 1, HIGH_PASS_BLOCKS // 2)
