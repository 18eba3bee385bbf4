"""What a step's operations become while it is traced, so that the compiler can fuse them."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpusep.runtime.planar import Planar

SHORT_AXIS = 36  # the longest that is written out term by term: the outer products of six microphones


class Lowering(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return LOWERED.get(function, function)(*args, **(kwargs or {}))


def _stored(x: Tensor) -> Tensor:
    """The compiler would otherwise work a small matrix out again for each unit that reads it."""
    x = x.contiguous()
    return x.as_strided(x.shape, x.stride())


def _matmul(A: Tensor, B: Tensor) -> Tensor:
    if B.stride(-1) == 1:
        return _einsum("...ij,...jk->...ik", A, B)
    return _einsum("...ij,...kj->...ik", A, B.mT)


def _einsum(equation: str, A: Tensor, B: Tensor) -> Tensor:
    """A sum of broadcasts, where that beats BLAS: the compiler fuses no matrix product."""
    of_A, of_B, kept = equation.replace("...", "").replace("->", ",").split(",")
    summed = "".join(axis for axis in of_A if axis not in kept)
    size = dict(zip((*of_A, *of_B), (*A.shape[-len(of_A) :], *B.shape[-len(of_B) :]), strict=True))
    is_short = {axis: isinstance(length, int) and length <= SHORT_AXIS for axis, length in size.items()}
    is_thin = all(is_short[axis] for axis in summed)
    a, b = _arranged(_stored(A) if is_thin else A, of_A, kept + summed), _arranged(B, of_B, kept + summed)
    if is_thin:
        return _sum(a * b, len(summed))
    few = [axis for axis in kept if is_short[axis] and (axis in of_A) != (axis in of_B)]
    if few and of_A.endswith(summed) and of_B.endswith(summed):  # one pass over the other serves them all
        (rows, other), axis = (a, b) if few[-1] in of_A else (b, a), kept.index(few[-1]) - len(kept)
        other = other.squeeze(axis - len(summed))
        return torch.stack([_sum(other * row, len(summed)) for row in rows.unbind(axis - len(summed))], axis)
    return torch.einsum(equation, A, B)


def _sum(x: Tensor, axes: int) -> Tensor:
    """Over the last axes, one at a time: a sum of over 4,096 terms is compiled to a slow cascade."""
    return _sum(x.sum(-1), axes - 1) if axes else x


def _arranged(x: Tensor, axes: str, wanted: str) -> Tensor:
    """With its last ``axes`` in the ``wanted`` order, and those that it lacks of length 1."""
    places = [axes.index(axis) - len(axes) for axis in wanted if axis in axes]
    return x.movedim(places, list(range(-len(axes), 0)))[
        ..., *(slice(None) if a in axes else None for a in wanted)
    ]


LOWERED: dict[Any, Any] = {
    torch.complex: Planar,
    torch.einsum: _einsum,
    Tensor.matmul: _matmul,
    Tensor.contiguous: _stored,
}
