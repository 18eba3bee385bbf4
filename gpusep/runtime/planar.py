"""A complex tensor as two real ones, on which steps are traced: ``torch.compile`` fuses nothing complex.

It has the few operations that the steps use. Any other raises, and the step's test of compiling says so.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

# These do to the real and to the imaginary part what they do to the whole.
PARTWISE = {
    *("clone", "contiguous", "diagonal", "expand", "flatten", "gather", "movedim", "nan_to_num"),
    *("scatter", "squeeze", "sum", "transpose", "unflatten", "unsqueeze"),
}


class Planar:
    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self.imag = real, imag
        self.shape, self.dtype, self.device = real.shape, real.dtype, real.device

    def __mul__(self, other: "Planar | Tensor | float") -> "Planar":
        if not isinstance(other, Planar):
            return Planar(self.real * other, self.imag * other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Planar(a * c - b * d, a * d + b * c)

    def __add__(self, other: "Planar | Tensor") -> "Planar":
        return _partwise(operator.add, self, _planar(other))

    def __sub__(self, other: "Planar | Tensor") -> "Planar":
        return _partwise(operator.sub, self, _planar(other))

    def __rsub__(self, other: Tensor) -> "Planar":
        return _planar(other) - self

    def __neg__(self) -> "Planar":
        return _partwise(operator.neg, self)

    __rmul__, __radd__ = __mul__, __add__

    def __getitem__(self, index: Any) -> "Planar":
        return Planar(self.real[index], self.imag[index])

    def __setitem__(self, index: Any, value: "Planar") -> None:
        self.real[index], self.imag[index] = value.real, value.imag

    def __getattr__(self, name: str) -> Callable[..., "Planar"]:
        if name not in PARTWISE:
            raise AttributeError(f"a compiled step cannot use {name} on a complex tensor")
        return partial(_partwise, getattr(Tensor, name), self)

    def conj_physical(self) -> "Planar":
        return Planar(self.real, -self.imag)

    def unbind(self, dim: int) -> tuple["Planar", ...]:
        return tuple(map(Planar, self.real.unbind(dim), self.imag.unbind(dim)))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if function in (torch.cat, torch.stack):
            return _partwise(lambda *parts: function(parts, *args[1:]), *map(_planar, args[0]))
        if function is torch.addcmul:
            return args[0] + args[1] * args[2] * (kwargs or {}).get("value", 1)
        return NotImplemented


def _planar(z: Planar | Tensor) -> Planar:
    return z if isinstance(z, Planar) else Planar(z, torch.zeros_like(z))


def _partwise(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Planar:
    real, imag = (
        [getattr(z, part) if isinstance(z, Planar) else z for z in args] for part in ("real", "imag")
    )
    return Planar(function(*real, **kwargs), function(*imag, **kwargs))
