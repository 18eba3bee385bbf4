"""Unitary joint diagonalisation by Jacobi rotations (Cardoso and Souloumiac, 1996)."""

from itertools import combinations

import torch
from torch import Tensor

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.linalg import identity, matmul, trace

SQUARINGS = 8


def joint_diagonaliser(A: Tensor, sweeps: int) -> Tensor:
    """The unitary B that makes every ``B A Bᴴ`` most diagonal, for ``A`` ``(batch, matrix, N, N, freq)``."""
    A, size = A.contiguous().clone(), A.shape[-2]
    B = identity(size, A).expand_as(A[:, :1]).contiguous()
    for _ in range(sweeps if size > 2 else min(1, sweeps)):  # one rotation is exact for two
        for p, q in combinations(range(size), 2):
            pq, qp = A[:, :, p, q], A[:, :, q, p]
            h = torch.stack([A[:, :, p, p] - A[:, :, q, q], pq + qp, 1j * (qp - pq)], 2)
            h = torch.cat([h.real, h.imag], 1)
            e1, e2, e3 = _top_eigenvector((h.unsqueeze(3) * h.unsqueeze(2)).sum(1)).unbind(1)
            cosine = ((1 + e1) / 2).sqrt()
            c, s = (v[:, None, None].to(A.dtype) for v in (cosine, torch.complex(e2, -e3) / (2 * cosine)))
            _rotate(A[:, :, :, p], A[:, :, :, q], c, s)
            for matrix in (A, B):
                _rotate(matrix[:, :, p], matrix[:, :, q], c, s.conj_physical())
    return B[:, 0]


def _rotate(u: Tensor, v: Tensor, c: Tensor, s: Tensor) -> None:
    crossed = s.conj_physical() * u
    u.mul_(c).addcmul_(s, v)
    v.mul_(c).sub_(crossed)


def _top_eigenvector(G: Tensor) -> Tensor:
    """Of real 3 x 3 matrices, by repeated squaring; its first entry is never negative."""
    G = G + tiny(G) * identity(3, G)
    for _ in range(SQUARINGS):
        G = G / trace(G)
        G = matmul(G, G)
    first = G[:, 0] + 1e-12 * G.sum(1)
    first[:, 0].abs_()
    return first / first.square().sum(1, keepdim=True).sqrt()
