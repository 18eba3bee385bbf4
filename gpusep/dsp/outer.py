"""The outer products ``x xᴴ`` of a spectrum, formed once and used at every iteration.

A Hermitian matrix is packed into a real one of the same size, its real part plus its imaginary
part. Packing keeps inner products, so that output powers ``|w x|²`` and weighted covariances
``Σ φ x xᴴ`` are both real matrix products with the packed values, and the outputs themselves need
not be formed until the end.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gpusep.dsp.linalg import dot
from gpusep.runtime.chunks import in_chunks

LEAST_FOR_BLAS = 400  # multiplications in a product of matrices; torch does fewer ten times slower


def pack(H: Tensor) -> Tensor:
    """Hermitian ``(..., M, M, last)`` as real ``(..., M², last)``."""
    return (H.real + H.imag).flatten(-3, -2)


def unpack(packed: Tensor, scale: float = 1.0) -> Tensor:
    size = round(packed.shape[-2] ** 0.5)
    half = packed.unflatten(-2, (size, size)).contiguous() * (scale / 2)
    return _twice_hermitian(half, half.transpose(-3, -2))


def _twice_hermitian(packed: Tensor, transposed: Tensor) -> Tensor:
    """The real part is symmetric and the imaginary part antisymmetric, which tells them apart."""
    return torch.complex(packed + transposed, packed - transposed)


def packed_outer(x: Tensor) -> Tensor:
    """``pack(x xᴴ)`` of vectors ``(..., M, last)``."""
    re, im = x.real.contiguous(), x.imag.contiguous()
    packed = (re + im).unsqueeze(-2) * re.unsqueeze(-3)
    return packed.addcmul_((im - re).unsqueeze(-2), im.unsqueeze(-3)).flatten(-3, -2)


def weighted_gram(A: Tensor, weight: Tensor) -> Tensor:
    """``Σ weight a aᴴ`` over the columns of ``A``, ``(..., row, column)``. Packed, it is half the work."""
    turned, plain = (torch.view_as_real(a).flatten(-2) for a in (A * (weight * (0.5 - 0.5j)), A))
    packed = turned @ plain.mT
    return _twice_hermitian(packed, packed.mT)


def covariance(X: Tensor, precise: bool = False) -> Tensor:
    """The mean of ``x xᴴ`` over the frames of ``(batch, channel, freq, frame)``."""
    kind = torch.cdouble if precise else X.dtype
    summed = _by_matrix_product if X.shape[1] > 2 else _entry_by_entry  # only then does one repay its copy
    return in_chunks(lambda X: summed(X, kind), X, largest=kind.itemsize * X[0].numel()) / X.shape[-1]


def _by_matrix_product(X: Tensor, kind: torch.dtype) -> Tensor:
    """Of the real and imaginary parts, which BLAS does faster."""
    parts = torch.view_as_real(X.resolve_conj()).permute(0, 2, 4, 1, 3)
    rows = parts.to(kind.to_real(), memory_format=torch.contiguous_format).flatten(2, 3)
    (rr, ri), (ir, ii) = (half.chunk(2, 2) for half in (rows @ rows.mT).movedim(1, -1).chunk(2, 1))
    return torch.complex(rr + ii, ir - ri).contiguous()


def _entry_by_entry(X: Tensor, kind: torch.dtype) -> Tensor:
    frames = X.mT.to(kind)
    conjugate, size = frames.conj_physical(), X.shape[1]
    R = frames.new_empty(len(X), size, size, X.shape[2])
    for i in range(size):
        R[:, i, i:] = (frames[:, i : i + 1] * conjugate[:, i:]).sum(-2)
        R[:, i + 1 :, i] = R[:, i, i + 1 :].conj()
    return R


class BinProducts(NamedTuple):
    """For source models that give every bin of every frame a weight of its own."""

    packed: Tensor  # (..., freq, M², frame)

    @classmethod
    def of(cls, X: Tensor) -> Self:
        return cls(packed_outer(X.transpose(-3, -2)))

    @property
    def frames(self) -> int:
        return self.packed.shape[-1]

    def form(self, packed: Tensor) -> Tensor:
        """``xᴴ A x`` for packed ``A``, ``(..., n, M², freq)``, as ``(..., n, freq, frame)``."""
        if self.packed.is_cpu and not torch.compiler.is_compiling() and self._is_small(packed):
            return dot(packed.unsqueeze(-1), self.packed.transpose(-3, -2).unsqueeze(-4), dim=-3)
        return (packed.movedim(-1, -3).contiguous() @ self.packed).transpose(-3, -2)

    def _is_small(self, packed: Tensor) -> bool:
        return packed.shape[-3] * packed.shape[-2] * self.frames < LEAST_FOR_BLAS

    def power(self, W: Tensor) -> Tensor:
        """``|W x|²``, ``(..., output, freq, frame)``. Rounding can leave it just below zero."""
        return self.form(packed_outer(W.conj_physical()))

    def covariance(self, weight: Tensor) -> Tensor:
        """The mean of ``weight x xᴴ`` over frames, ``(..., output, M, M, freq)``."""
        total = weight.transpose(-3, -2) @ self.packed.mT
        return unpack(total.movedim(-3, -1), 1 / self.frames)


class FrameProducts(NamedTuple):
    """For source models that weigh all the bins of a frame alike."""

    packed: Tensor  # (..., frame, M², freq)

    @classmethod
    def of(cls, X: Tensor) -> Self:
        return cls(packed_outer(X.movedim(-1, -3)))

    @property
    def frames(self) -> int:
        return self.packed.shape[-3]

    def power(self, W: Tensor) -> Tensor:
        """``|W x|²`` summed over the bins, ``(..., output, frame)``."""
        rows = packed_outer(W.conj_physical()).contiguous()
        return torch.einsum("...nef,...tef->...nt", rows, self.packed)  # e is the entry

    def covariance(self, weight: Tensor) -> Tensor:
        """The mean of ``weight x xᴴ`` over frames, ``(..., output, M, M, freq)``."""
        total = (weight @ self.packed.flatten(-2)).unflatten(-1, self.packed.shape[-2:])
        return unpack(total, 1 / self.frames)
