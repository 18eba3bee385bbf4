"""Linear algebra on many small complex matrices, one for each frequency bin.

Matrices are ``(..., row, column, freq)`` and vectors ``(..., row, freq)``. With the long axis
last, each step is one vectorised operation, where LAPACK would pay a call for every 2 x 2 matrix.
"""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power, reciprocal, tiny
from gpusep.runtime.chunks import CACHE_BYTES, in_chunks


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)[..., None]


def adjoint(A: Tensor) -> Tensor:
    return A.transpose(-3, -2).conj_physical()


def diagonal(A: Tensor) -> Tensor:
    """A view of the diagonal, ``(..., row, freq)``."""
    return A.diagonal(dim1=-3, dim2=-2).mT


def trace(A: Tensor) -> Tensor:
    """The real trace of Hermitian matrices, ``(..., 1, 1, freq)``."""
    return diagonal(A.real).sum(-2)[..., None, None, :]


def dot(u: Tensor, v: Tensor, dim: int = -2) -> Tensor:
    """``Σ u v`` over one short axis, without conjugation; the others broadcast."""
    (u0, *us), (v0, *vs) = u.unbind(dim), v.unbind(dim)
    total = u0 * v0
    for uk, vk in zip(us, vs, strict=True):
        total.addcmul_(uk, vk)
    return total


def matvec(A: Tensor, v: Tensor) -> Tensor:
    return dot(A, v.unsqueeze(-3))


def matmul(A: Tensor, B: Tensor) -> Tensor:
    return dot(A.unsqueeze(-2), B.unsqueeze(-4), dim=-3)


def transform(W: Tensor, X: Tensor) -> Tensor:
    """``W x`` in every bin and frame of the spectra ``X``, ``(..., channel, freq, frame)``."""
    return dot(W.unsqueeze(-2), X.mT.contiguous().unsqueeze(-4), dim=-3).mT


def loaded(R: Tensor, fraction: float | Tensor) -> Tensor:
    """``R`` with a fraction of its own trace added to the diagonal; silence stays invertible."""
    return torch.addcmul(R, identity(R.shape[-2], R), trace(R) * fraction + torch.finfo(R.dtype).eps ** 2)


def inverse(A: Tensor) -> Tensor:
    """``A⁻¹``, and zeros where there is none."""
    if A.shape[-2] == 2:
        a, b, c, d = A.flatten(-3, -2).unbind(-2)
        adjugate = torch.stack([d, -b, -c, a], -2).unflatten(-2, (2, 2))
        return adjugate.mul_(reciprocal(a * d - b * c)[..., None, None, :])
    return _gauss_jordan(torch.cat([A, identity(A.shape[-2], A).expand_as(A)], -2))[0].nan_to_num(0, 0, 0)


def inverse_positive(R: Tensor) -> Tensor:
    """``R⁻¹`` of positive definite matrices."""
    return _gauss_jordan(torch.cat([R, identity(R.shape[-2], R).expand_as(R)], -2), is_positive=True)[0]


def _gauss_jordan(rows: Tensor, is_positive: bool = False) -> tuple[Tensor, list[Tensor]]:
    """Of ``[A B]``: ``A⁻¹ B``, and the pivots. A positive definite ``A`` needs no rows exchanged."""
    pivots, size = [], rows.shape[-3]
    for k in range(size):  # each step drops the column that it has cleared
        best, rest = rows[..., k : k + 1, :, :], rows[..., k:, :, :]
        if k < size - 1 and not is_positive:
            largest = power(rest[..., :1, :]).max(-3, keepdim=True).indices.expand_as(best)
            displaced, best = best.clone(), rest.gather(-3, largest)
            rest.scatter_(-3, largest, displaced)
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
        a, b, c, d = A.flatten(-3, -2).unbind(-2)
        return (a * d - b * c).abs().clamp_min(tiny(A)).log()
    pivots = torch.cat(_gauss_jordan(A.clone())[1], -2).squeeze(-3)
    return pivots.abs().clamp_min(tiny(A)).log().sum(-2)


def inverse_cholesky(R: Tensor) -> Tensor:
    """The lower triangular ``V`` with ``V R Vᴴ = I``: Gram-Schmidt on the channels."""
    size = R.shape[-2]
    rows = torch.cat([R, identity(size, R).expand_as(R)], -2)
    for k in range(size):
        rows[..., k, :, :] *= rows[..., k : k + 1, k, :].real.clamp_min(tiny(R)).rsqrt()
        factor = rows[..., k, k + 1 : size, None, :].conj_physical()
        rows[..., k + 1 :, :, :] -= factor * rows[..., k : k + 1, :, :]
    return rows[..., size:, :].contiguous()


def solve(A: Tensor, b: Tensor) -> Tensor:
    """``A⁻¹ b`` for large matrices ``(batch, row, column)``.

    A CPU takes them one by one: after ``torch.set_num_threads``, MKL's batched LU hangs or fails.
    """
    item_bytes = CACHE_BYTES if A.is_cpu else 8 * A[0].numel()
    return in_chunks(lambda A, b: torch.linalg.solve_ex(A, b).result, A, b, item_bytes=item_bytes)


def eigh(R: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, largest first, and the eigenvectors as columns."""
    by_bin = R.movedim(-1, -3)
    workspace = 2**20 if R.is_cuda else 1  # what cuSOLVER asks for each matrix, however small
    values, vectors = in_chunks(torch.linalg.eigh, by_bin.flatten(0, -3), item_bytes=workspace)
    values, vectors = values.view(by_bin.shape[:-1]), vectors.view(by_bin.shape)
    return values.flip(-1).mT.contiguous(), vectors.flip(-1).movedim(-3, -1).contiguous()
