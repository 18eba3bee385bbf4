"""Giving the outputs of every bin the same order (after Sawada, Mukai, Araki and Makino, 2004).

Orders are ``(batch, freq, source)``: which output of that bin is each source.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from gpusep.dsp.assignment import best_order, reorder
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.steering import SPEED_OF_SOUND, cosine_of

ROUNDS = 4
NEIGHBOURS = 3
OCTAVES, BANDS_PER_OCTAVE = 5, 6
REACH_BANDS = 5  # how far apart two bands still have a say in each other's order


def shares(Y: Tensor, exponent: float = 1.0) -> Tensor:
    """Each output's share of the power, to that ``exponent``, in ``(batch, source, freq, frame)``."""
    P = power(Y).pow_(exponent)
    return P.div_(P.sum(1, keepdim=True).clamp_min_(tiny(P)))


def column_cosines(H: Tensor, frequencies: Tensor, spacing: float) -> Tensor:
    """``cos θ`` ``(batch, source, freq)`` of each column of ``H``, from its adjacent rows' phases."""
    phase = (H[:, 1:] * H[:, :-1].conj()).sum(1).angle()
    return cosine_of(phase, frequencies.clamp_min(1e-3), spacing)


def aliases(spacing: float, sample_rate: int) -> bool:
    return spacing * sample_rate > SPEED_OF_SOUND * 1.05


def align(activity: Tensor, cosines: Tensor | None = None) -> Tensor:
    """The order in which each source's ``activity`` ``(batch, output, freq, frame)`` agrees across bins.

    With directions, bins start sorted by them, and they keep a say. Without, ever wider bands are
    joined, so that no single bin can flip all those after it.
    """
    envelopes = _envelopes(activity)
    if cosines is None:
        order, nearness = _by_joining_bands(envelopes), envelopes.new_zeros(())
    else:
        ranked, order = cosines.mT.sort(dim=-1, descending=True)
        distance = cosines.mT.unsqueeze(-2) - ranked.median(1, keepdim=True).values.unsqueeze(-1)
        nearness = torch.exp(-0.5 * (distance / 0.1).square().clamp_max(100))

    for _ in range(ROUNDS):
        centroids = normalize(_choice(order).flatten(1, 2).mT @ envelopes.flatten(1, 2), dim=-1)
        fit = (centroids @ envelopes.flatten(1, 2).mT).unflatten(-1, order.shape[1:]).transpose(1, 2)
        order = best_order(fit + nearness)
    for _ in range(ROUNDS // 2):
        near = normalize(_neighbourhood(_taken(envelopes, order)), dim=-1)
        order = best_order(near @ envelopes.mT + fit + nearness)
    return order


def align_bands(activity: Tensor) -> Tensor:
    """Mends what ``align`` cannot: a run of bands that agree with each other, and not with the rest.

    Each round tries every run, and reorders the one that gains most. Bands are spaced as pitch is,
    so that the few low bins, which hold most of the energy, are not outvoted.
    """
    (batch, size, bins, _), device = activity.shape, activity.device
    height = torch.linspace(1, 2**OCTAVES, bins, device=device).log2() * BANDS_PER_OCTAVE
    count = OCTAVES * BANDS_PER_OCTAVE
    band, edge = height.long().clamp_max(count - 1), torch.arange(count + 1, device=device)
    bands = normalize(one_hot(band, count).float().T @ _envelopes(activity).flatten(2), dim=-1)
    bands = bands.view(batch, count, size, -1)
    say = torch.exp(-0.5 * ((edge[1:, None] - edge[1:]) / REACH_BANDS).square())[..., None, None]
    # No run starts at the first band: reordering the rest of the bands does the same.
    first, last = 1 + torch.triu_indices(count, count, 1, device=device)
    runs = torch.arange(len(first), device=device)
    order = torch.arange(size, device=device).repeat(batch, count, 1)
    for _ in range(ROUNDS):
        ordered = _taken(bands, order).flatten(1, 2)
        fit = (ordered @ ordered.mT).view(batch, count, size, count, size).permute(0, 1, 3, 4, 2) * say
        below = pad(fit.cumsum(1).cumsum(2), (0, 0, 0, 0, 1, 0, 1, 0))
        of_run = below[:, last] - below[:, first]
        with_rest = of_run[:, :, -1] - (of_run[:, runs, last] - of_run[:, runs, first])
        change = best_order(with_rest)
        gain = (with_rest.gather(-1, change.unsqueeze(-1))[..., 0] - with_rest.diagonal(0, -2, -1)).sum(-1)
        best = gain.argmax(1)
        inside = (first[best, None] <= edge[:-1]) & (edge[:-1] < last[best, None])
        changed = order.gather(-1, reorder(change, best[:, None]).expand_as(order))
        order = torch.where(inside.unsqueeze(-1), changed, order)
    return order[:, band]


def in_order(values: Tensor, order: Tensor) -> Tensor:
    """``values`` ``(batch, output, freq, last)``, with each bin's outputs put in its order."""
    return _taken(values.transpose(1, 2), order).transpose(1, 2)


def rows_in_order(W: Tensor, order: Tensor) -> Tensor:
    return W.gather(1, order.mT.unsqueeze(2).expand_as(W))


def _envelopes(activity: Tensor) -> Tensor:
    """``(batch, freq, output, frame)``, such that products of two are correlations."""
    centred = (activity - activity.mean(-1, keepdim=True)).transpose(1, 2).contiguous()
    return normalize(centred, dim=-1, eps=1e-3)


def _taken(rows: Tensor, order: Tensor) -> Tensor:
    """``rows`` ``(batch, freq, output, last)`` in that order. Whole rows are copied faster than gathered."""
    first = torch.arange(0, order.numel(), order.shape[-1], device=order.device).view(*order.shape[:2], 1)
    return rows.flatten(0, 2).index_select(0, (first + order).flatten()).view(rows.shape)


def _choice(order: Tensor) -> Tensor:
    """Permutation matrices ``(batch, freq, output, source)``."""
    return (order.unsqueeze(-2) == torch.arange(order.shape[-1], device=order.device)[:, None]).float()


def _by_joining_bands(bands: Tensor) -> Tensor:
    """Each odd band is matched to the one below, and the pairs are then ordered as bands of their own."""
    batch, count, size, _ = bands.shape
    if count == 1:
        return torch.arange(size, device=bands.device).repeat(batch, 1, 1)
    pairs = count // 2
    lower, upper = bands[:, : 2 * pairs : 2], bands[:, 1::2]
    match = best_order(lower @ upper.mT)
    joined = _by_joining_bands(torch.cat([lower + _taken(upper, match), bands[:, 2 * pairs :]], 1))
    order = torch.stack([joined, joined], 2).flatten(1, 2)[:, :count]
    order[:, 1::2] = match.gather(-1, joined[:, :pairs])
    return order


def _neighbourhood(aligned: Tensor) -> Tensor:
    """For each bin, the sum of the adjacent bins and of those an octave away."""
    total, half = torch.zeros_like(aligned), (aligned.shape[1] + 1) // 2
    for step in range(1, NEIGHBOURS + 1):
        total[:, step:] += aligned[:, :-step]
        total[:, :-step] += aligned[:, step:]
    total[:, :half] += aligned[:, ::2]
    total[:, ::2] += aligned[:, :half]
    return total
