"""Matching outputs to sources."""

from functools import cache
from itertools import permutations

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gpusep.runtime.chunks import in_chunks


def best_order(score: Tensor) -> Tensor:
    """For ``score`` ``(..., source, output)``, each source's output in the best one-to-one match.

    Every permutation is tried, in one matrix product. Ties keep the order as it is.
    """
    size = score.shape[-1]
    orders, picks = _permutations(size, score.device)

    def best(flat: Tensor) -> Tensor:
        return orders[(flat @ picks.to(flat.dtype)).argmax(-1)]

    order = in_chunks(best, score.reshape(-1, size * size), item_bytes=8 * len(orders))
    return order.reshape(score.shape[:-1])


def reorder(values: Tensor, order: Tensor) -> Tensor:
    """``values[b, order[b, n]]`` for ``values`` ``(batch, output, ...)``."""
    return values[torch.arange(len(order), device=order.device)[:, None], order]


@cache
def _permutations(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    orders = torch.tensor(list(permutations(range(size))))
    return orders.to(device), one_hot(orders).flatten(1).T.float().to(device)
