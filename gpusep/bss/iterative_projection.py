"""Iterative projection (Ono, 2011): the update of the unmixing matrix that several methods share."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.linalg import (
    determinant,
    dot,
    inverse,
    inverse_positive,
    loaded,
    matvec,
    outer,
    solve_positive,
    vecmat,
)

LOADING = 1e-6  # keeps V positive definite through single-precision sums


def iterative_projection(W: Tensor, V: Tensor) -> Tensor:
    """Each row ``w`` of ``W`` in turn minimises ``w V_n wᴴ − ln |det W|²``.

    ``V`` is ``(batch, output, M, M, freq)``. With ``a`` column n of ``W⁻¹``, the new row has
    ``wᴴ = V_n⁻¹ a``, scaled so that ``w V_n wᴴ = 1``.
    """
    V = loaded(V, LOADING)
    if W.shape[1] == 2:
        return _project_pair(W, V)
    A, rows = inverse(W), []
    for V_inverse in inverse_positive(V).unbind(1):
        a, A = A[:, :, 0], A[:, :, 1:]  # this row's column of W⁻¹, and those still to come
        w = matvec(V_inverse, a).conj_physical()
        size = dot(w, a).real
        rows.append(_over_root(w, size))
        column = _over_root(a, size) * size.sign().unsqueeze(1)  # of the new W⁻¹
        A = A - outer(column, vecmat(rows[-1], A))  # Sherman and Morrison
    return torch.stack(rows, 1)


def projected_row(V: Tensor, a: Tensor) -> Tensor:
    """One such row, from its own ``V`` ``(batch, M, M, freq)`` and its column ``a`` of the mixing matrix."""
    w = solve_positive(loaded(V, LOADING), a).conj_physical()
    return _over_root(w, dot(w, a).real)


def _project_pair(W: Tensor, V: Tensor) -> Tensor:
    """The same for two rows, with no inverse: each becomes orthogonal to the other, ``u V_n wᴴ = 0``."""
    u, rows = W[:, 1], []
    for V_n, det in zip(V.unbind(1), determinant(V).unbind(1), strict=True):
        Vu = matvec(V_n, u.conj_physical())
        first, second = _over_root(Vu, (det * dot(u, Vu)).real).unbind(1)
        rows.append(u := torch.stack([second, -first], 1))
    return torch.stack(rows, 1)


def _over_root(w: Tensor, size: Tensor) -> Tensor:
    """``w / √|size|``. Rounding can turn V's least eigenvalue negative, and its direction is still right."""
    return w * size.abs().clamp_min(tiny(w)).rsqrt().unsqueeze(1)
