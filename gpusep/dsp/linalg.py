"""Linear algebra on many small complex matrices, one for each frequency bin.

Matrices are ``(..., row, column, freq)`` and vectors ``(..., row, freq)``. With the long axis
last, each step is one vectorised operation, where LAPACK would pay a call for every 2 x 2 matrix.
"""

from functools import partial

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power, reciprocal, tiny
from gpusep.runtime.chunks import in_chunks, in_groups


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)[..., None]


def adjoint(A: Tensor) -> Tensor:
    return A.transpose(-3, -2).conj_physical()


def diagonal(A: Tensor) -> Tensor:
    """A view of the diagonal, ``(..., row, freq)``."""
    return A.diagonal(dim1=-3, dim2=-2).mT


def plus_diagonal(A: Tensor, d: Tensor) -> Tensor:
    """``A + diag(d)``."""
    total = A.clone()
    diagonal(total).add_(d)
    return total


def trace(A: Tensor) -> Tensor:
    """The real trace of Hermitian matrices, ``(..., 1, 1, freq)``."""
    return diagonal(A.real).sum(-2)[..., None, None, :]


def dot(u: Tensor, v: Tensor, dim: int = -2) -> Tensor:
    """``Σ u v`` over one short axis, without conjugation; the others broadcast."""
    if torch.compiler.is_compiling():  # which never forms the products
        return (u * v).sum(dim)
    (u0, *us), (v0, *vs) = u.unbind(dim), v.unbind(dim)
    total = u0 * v0
    for uk, vk in zip(us, vs, strict=True):
        total.addcmul_(uk, vk)
    return total


def matvec(A: Tensor, v: Tensor) -> Tensor:
    return dot(A, v.unsqueeze(-3))


def vecmat(v: Tensor, A: Tensor) -> Tensor:
    return dot(v.unsqueeze(-2), A, dim=-3)


def outer(u: Tensor, v: Tensor) -> Tensor:
    """``u vᵀ``, without conjugation."""
    return u.unsqueeze(-2) * v.unsqueeze(-3)


def matmul(A: Tensor, B: Tensor) -> Tensor:
    return dot(A.unsqueeze(-2), B.unsqueeze(-4), dim=-3)


def transform(W: Tensor, X: Tensor) -> Tensor:
    """``W x`` in every bin and frame of the spectra ``X``, ``(..., channel, freq, frame)``."""
    return dot(W.unsqueeze(-2), X.mT.contiguous().unsqueeze(-4), dim=-3).mT


def loaded(R: Tensor, fraction: float | Tensor) -> Tensor:
    """``R`` with a fraction of its own trace added to the diagonal; silence stays invertible."""
    R = R.clone()
    powers = diagonal(R.real)
    powers += powers.sum(-2, keepdim=True) * fraction + torch.finfo(R.dtype).eps ** 2
    return R


def determinant(A: Tensor) -> Tensor:
    """Of 2 x 2 matrices, ``(..., freq)``."""
    a, b, c, d = A.flatten(-3, -2).unbind(-2)
    return torch.addcmul(a * d, b, c, value=-1)


def inverse(A: Tensor) -> Tensor:
    """``A⁻¹``, and zeros where there is none."""
    if A.shape[-2] == 2:
        a, b, c, d = A.flatten(-3, -2).unbind(-2)
        adjugate = torch.stack([d, -b, -c, a], -2).unflatten(-2, (2, 2))
        return adjugate * reciprocal(determinant(A))[..., None, None, :]
    return _gauss_jordan(_beside_identity(A))[0].nan_to_num(0, 0, 0)


def inverse_positive(R: Tensor) -> Tensor:
    """``R⁻¹`` of positive definite matrices."""
    return _gauss_jordan(_beside_identity(R), is_positive=True)[0]


def solve_positive(R: Tensor, b: Tensor) -> Tensor:
    """``R⁻¹ b`` by elimination, a quarter of the work of inverting. ``R`` is positive definite."""
    rest, rows = torch.cat([R, b.unsqueeze(-2)], -2), []
    for _ in range(R.shape[-2]):
        rows.append(rest[..., 0, 1:, :] * rest[..., 0, :1, :].real.reciprocal())
        rest = torch.addcmul(rest[..., 1:, 1:, :], rest[..., 1:, :1, :], rows[-1].unsqueeze(-3), value=-1)
    x = rows.pop()
    for row in reversed(rows):
        x = torch.cat([row[..., -1:, :] - (row[..., :-1, :] * x).sum(-2, keepdim=True), x], -2)
    return x


def _beside_identity(A: Tensor) -> Tensor:
    return torch.cat([A, identity(A.shape[-2], A).expand(A.shape)], -2)


def _gauss_jordan(rows: Tensor, is_positive: bool = False) -> tuple[Tensor, list[Tensor]]:
    """Of ``[A B]``: ``A⁻¹ B``, and the pivots. A positive definite ``A`` needs no rows exchanged."""
    pivots, size = [], rows.shape[-3]
    for k in range(size):  # each step drops the column that it has cleared
        best = rows[..., k : k + 1, :, :]
        if k < size - 1 and not is_positive:
            largest = (k + power(rows[..., k:, :1, :]).max(-3, keepdim=True).indices).expand(best.shape)
            best, rows = rows.gather(-3, largest), rows.scatter(-3, largest, best)
        pivots.append(pivot := best[..., :1, :])
        row = best[..., 1:, :] * (pivot.real.reciprocal() if is_positive else reciprocal(pivot))
        rows = torch.addcmul(rows[..., 1:, :], rows[..., :1, :], row, value=-1)
        rows[..., k : k + 1, :, :] = row
    return rows, pivots


def pseudo_inverse(H: Tensor, loading: float | Tensor) -> Tensor:
    """``(HᴴH + λI)⁻¹ Hᴴ``, with λ a fraction of the trace of ``HᴴH``."""
    return matmul(inverse(loaded(matmul(adjoint(H), H), loading)), adjoint(H))


def nearest_unitary(A: Tensor) -> Tensor:
    """``(A Aᴴ)^(−1/2) A``, by Newton's iteration with Higham's scaling."""

    def normalised(A: Tensor) -> Tensor:
        return A * power(A).mean((-3, -2), keepdim=True).mul_(A.shape[-2]).clamp_min_(tiny(A)).rsqrt_()

    A = normalised(A)
    for _ in range(1 if A.shape[-2] <= 2 else 5):  # one step is exact for 2 x 2
        A = normalised(A + normalised(adjoint(inverse(A))))
    return A


def log_abs_det(A: Tensor) -> Tensor:
    """``ln |det A|``, ``(..., freq)``."""
    if A.shape[-2] == 2:
        return determinant(A).abs().clamp_min(tiny(A)).log()
    pivots = torch.cat(_gauss_jordan(A.clone())[1], -2).squeeze(-3)
    return pivots.abs().clamp_min(tiny(A)).log().sum(-2)


def inverse_cholesky(R: Tensor) -> Tensor:
    """The lower triangular ``V`` with ``V R Vᴴ = I``: Gram-Schmidt on the channels."""
    rest, rows = _beside_identity(R), []
    for left in reversed(range(R.shape[-2])):  # each step drops the row and the column that it has cleared
        row = rest[..., 0, 1:, :] * rest[..., 0, :1, :].real.clamp_min(tiny(R)).rsqrt()
        rest = rest[..., 1:, 1:, :] - outer(row[..., :left, :].conj_physical(), row)
        rows.append(row[..., left:, :])
    return torch.stack(rows, -3)


def solve(A: Tensor, b: Tensor) -> Tensor:
    """``A⁻¹ b`` for large matrices ``(batch, row, column)``.

    A CPU takes them one by one: after ``torch.set_num_threads``, MKL's batched LU hangs or fails.
    """
    in_turn = partial(in_groups, most=1) if A.is_cpu else in_chunks
    return in_turn(lambda A, b: torch.linalg.solve_ex(A, b).result, A, b)


def eigh(R: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, largest first, and the eigenvectors as columns."""
    if R.requires_grad:  # equal eigenvalues, as silence has, would make the gradient NaN
        grades = 16 * torch.finfo(R.dtype).eps * torch.arange(R.shape[-2], device=R.device).unsqueeze(-1)
        R = plus_diagonal(R, grades * diagonal(R.real))
    by_bin = R.movedim(-1, -3)
    workspace = 2**20 if R.is_cuda else 0  # which cuSOLVER asks for each matrix, however small
    values, vectors = in_chunks(torch.linalg.eigh, by_bin.flatten(0, -3), largest=workspace, held=1)
    values, vectors = values.view(by_bin.shape[:-1]), vectors.view(by_bin.shape)
    return values.flip(-1).mT.contiguous(), vectors.flip(-1).movedim(-3, -1).contiguous()
