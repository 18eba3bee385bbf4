"""Iterative projection (Ono, 2011): the update of the unmixing matrix that several methods share."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.linalg import dot, inverse, inverse_positive, loaded, matvec

LOADING = 1e-6  # keeps V positive definite through single-precision sums


def iterative_projection(W: Tensor, V: Tensor) -> Tensor:
    """Each row of ``W`` in turn minimises ``wᴴ V_n w − ln |det W|²``.

    ``V`` is ``(batch, output, M, M, freq)``. With ``a`` column n of ``W⁻¹``, the new row is
    ``w = V_n⁻¹ a``, scaled so that ``wᴴ V_n w = 1``.
    """
    if W.shape[1] == 2:
        return _project_pair(W, V)
    V_inverse, W = inverse_positive(loaded(V, LOADING)), W.clone()
    A = inverse(W)
    for n in range(W.shape[1]):
        a = A[:, :, 0]
        w = matvec(V_inverse[:, n], a).conj_physical_()
        wA = dot(w.unsqueeze(2), A, dim=1)
        # Rounding can turn V's least eigenvalue negative. Its direction is still the one to take.
        size = wA[:, :1].real
        gain = size.abs().clamp_min_(tiny(W)).rsqrt_().to(W.dtype)
        W[:, n] = w * gain
        # Sherman and Morrison's update of the columns of W⁻¹ that are still to come.
        change = wA[:, 1:] * (gain * size.sign())
        A = torch.addcmul(A[:, :, 1:], (a * gain).unsqueeze(2), change.unsqueeze(1), value=-1)
    return W


def projected_row(V: Tensor, a: Tensor) -> Tensor:
    """One such row, from its own ``V`` ``(batch, M, M, freq)`` and its column ``a`` of the mixing matrix."""
    w = _solved(loaded(V, LOADING), a).conj_physical_()
    return w * dot(w, a).real.abs().clamp_min(tiny(V)).rsqrt().unsqueeze(1)


def _solved(V: Tensor, a: Tensor) -> Tensor:
    """``V⁻¹ a`` by elimination, a quarter of the work of inverting. ``V`` is positive definite."""
    rest, rows = torch.cat([V, a.unsqueeze(2)], 2), []
    for _ in range(V.shape[1]):
        rows.append(rest[:, 0, 1:] * rest[:, 0, :1].real.reciprocal())
        rest = torch.addcmul(rest[:, 1:, 1:], rest[:, 1:, :1], rows[-1].unsqueeze(1), value=-1)
    x = rows.pop()
    for row in reversed(rows):
        x = torch.cat([row[:, -1:] - (row[:, :-1] * x).sum(1, keepdim=True), x], 1)
    return x


def _project_pair(W: Tensor, V: Tensor) -> Tensor:
    """The same for two rows, where adjugates can stand for both inverses."""
    v00, v01, v10, v11 = V.flatten(2, 3).unbind(2)
    loading = (v00 + v11).mul_(LOADING).add_(tiny(V) ** 0.5)
    v00, v11 = v00 + loading, v11 + loading
    determinant = torch.addcmul(v00 * v11, v01, v10, value=-1)
    (p, q), rows = W[:, 1].unbind(1), []
    for n in range(2):
        # Column n of the adjugate of W holds the other row, [p, q], as ±[q, −p].
        p_, q_ = p.conj_physical(), q.conj_physical()
        first = torch.addcmul(v11[:, n] * q_, v10[:, n], p_)
        second = torch.addcmul(v01[:, n] * q_, v00[:, n], p_)
        size = torch.addcmul(first * q, second, p).mul_(determinant[:, n])
        gain = size.real.clamp_min(tiny(V)).rsqrt_().to(W.dtype)
        p, q = first.mul_(gain), second.mul_(gain).neg_()
        rows += [p, q]
    return torch.stack(rows, 1).unflatten(1, (2, 2))
