"""Matching outputs to sources."""

from functools import cache
from itertools import permutations

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gpusep.runtime.chunks import in_chunks


def best_order(score: Tensor) -> Tensor:
    """For ``score`` ``(..., source, output)``, each source's output in the best one-to-one match.

    There may be more outputs than sources. Every choice and order of them is tried, in one matrix
    product. Ties keep the order as it is.
    """
    sources, outputs = score.shape[-2:]
    orders, picks = _permutations(sources, outputs, score.device)

    def best(flat: Tensor) -> Tensor:
        return orders.index_select(0, (flat @ picks.to(flat.dtype)).max(-1).indices)

    order = in_chunks(best, score.reshape(-1, sources * outputs), largest=score.itemsize * len(orders))
    return order.reshape(score.shape[:-1])


def reorder(values: Tensor, order: Tensor) -> Tensor:
    """``values[b, order[b, n]]`` for ``values`` ``(batch, output, ...)``."""
    return values[torch.arange(len(order), device=order.device)[:, None], order]


@cache
def _permutations(sources: int, outputs: int, device: torch.device) -> tuple[Tensor, Tensor]:
    orders = torch.tensor(list(permutations(range(outputs), sources)))
    return orders.to(device), one_hot(orders).flatten(1).T.float().to(device)
