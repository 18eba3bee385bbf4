"""Least-squares projection on the delayed copies of some signals, through their correlations.

The Gram matrix of delayed copies is block Toeplitz. Schur's algorithm factors it from its first
block row alone, in a tenth of the work of a dense Cholesky factorisation.
"""

import math

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from gpusep.dsp.fft import irfft_
from gpusep.runtime.chunks import in_chunks

SHORTEST_FFT = 1024
CARD_ROWS = ((8, 1024), (32, 256), (128, 128), (256, 64), (math.inf, 32))  # by the number of problems


def correlate(a: Tensor, b: Tensor, lags: int) -> Tensor:
    """``c[i, j, l] = Σ_t a_i(t) b_j(t + l)`` in double precision, for ``(batch, signal, sample)``.

    Short FFTs summed over segments cost less than one long FFT for every pair.
    """
    nfft = max(2 ** math.ceil(math.log2(8 * lags)), SHORTEST_FFT)
    step, length = nfft - lags, a.shape[-1]
    tail = math.ceil(length / step) * step - length

    def of_chunk(a: Tensor, b: Tensor) -> Tensor:
        A = torch.fft.rfft(pad(a, (0, tail)).unfold(-1, step, step).double(), nfft).conj_physical_()
        B = torch.fft.rfft(pad(b, (0, tail + lags)).unfold(-1, nfft, step).double())
        cross = torch.stack([(Ai.unsqueeze(1) * B).sum(-2) for Ai in A.unbind(1)], 1)
        return irfft_(cross)[..., :lags]

    return in_chunks(of_chunk, a, b, largest=torch.double.itemsize * max(a[0].numel(), b[0].numel()))


class DelaySpan:
    """The span of some signals at delays 0 to ``lags - 1``, factored once for many projections."""

    @torch.inference_mode()
    def __init__(self, correlation: Tensor) -> None:
        """``correlation`` is ``correlate(signals, signals, lags)``."""
        batch, signals, _, lags = correlation.shape
        wanted = _rows_for(batch * signals, correlation.is_cuda)
        delays = math.gcd(lags, 2 ** max(0, round(math.log2(wanted / signals))))
        self.rows = rows = delays * signals
        # u is a block row of the Cholesky factor. A hyperbolic rotation with its partner v gives
        # the next one; normalising both at each step keeps band-limited signals stable.
        first = _first_block_row(correlation, delays)
        root = torch.linalg.cholesky_ex(first[..., :rows]).L
        u = v = torch.cat([root.mT, solve_triangular(root, first[..., rows:], upper=False)], -1)
        eye = torch.eye(rows, dtype=u.dtype, device=u.device)
        self.factor = [u]
        while u.shape[-1] > rows:
            u, v = u[..., :-rows], v[..., rows:]
            rho = solve_triangular(u[..., :rows], v[..., :rows], upper=True, left=False)
            both = torch.cat([rho.mT, rho])
            root = torch.linalg.cholesky_ex(torch.baddbmm(eye, both, both.mT, alpha=-1)).L
            scale = solve_triangular(root, eye, upper=False)
            (uu, vv), (uv, vu) = scale.chunk(2), scale.bmm(both).chunk(2)
            u, v = uu.bmm(u).baddbmm_(uv, v, alpha=-1), vv.bmm(v).baddbmm_(vu, u, alpha=-1)
            self.factor.append(u)

    def energy(self, cross: Tensor) -> Tensor:
        """The energy of each target's projection, given ``correlate(signals, targets, lags)``."""
        residual = cross.permute(0, 2, 3, 1).flatten(-2)  # (batch, target, lag and signal)
        coordinates, rows = [], self.rows
        # Autograd keeps no tensor that was made in inference mode.
        for u in map(torch.clone, self.factor) if cross.requires_grad else self.factor:
            z = solve_triangular(u[..., :rows], residual[..., :rows], upper=True, left=False)
            residual = torch.baddbmm(residual[..., rows:], z, u[..., rows:], alpha=-1)
            coordinates.append(z)
        return torch.cat(coordinates, -1).square().sum(-1)


def _rows_for(problems: int, on_gpu: bool) -> int:
    """Fewer rows a step is less arithmetic but more steps, which only a large batch pays for."""
    if on_gpu:
        return next(rows for most, rows in CARD_ROWS if problems <= most)
    return 32 if problems < 4 else 16 if problems < 24 else 8


def _first_block_row(r: Tensor, delays: int) -> Tensor:
    """``G[(τ, i), (σ, j)] = r_ij(τ - σ)`` for the first few τ."""
    lags = r.shape[-1]
    # Lags from delays - 1 down to 1 - lags, with r_ij(-l) = r_ji(l).
    both = torch.cat([r[..., 1:delays].flip(-1), r.transpose(1, 2)], -1)
    rows = both.unfold(-1, lags, 1).flip(-2)  # (batch, i, j, τ, σ)
    return rows.permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)
