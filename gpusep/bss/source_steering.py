"""Iterative source steering (Scheibler and Ono, 2020): rank-one updates that invert no matrix.

The paper sums over the frames of the outputs. Here the same sums come from the weighted covariances
``V``, ``(batch, output, M, M, freq)``, which take one pass over the frames for all the updates.
"""

from torch import Tensor

from gpusep.bss.iterative_projection import LOADING
from gpusep.dsp.elementwise import tiny
from gpusep.dsp.linalg import dot, loaded, matvec


def source_steering(W: Tensor, V: Tensor, background: Tensor | None = None) -> Tensor:
    """Each output in turn is subtracted from the others, and rescaled: ``W ← W − v w_k``.

    The outputs of the rows of ``background``, which are no talker's, are subtracted after them.
    """
    V = loaded(V, LOADING)
    for k in range(W.shape[1]):
        w = W[:, k, None]
        v, weighted_power = _regression(W, V, w)
        W = W - v * w
        W[:, k] = w[:, 0] * weighted_power[:, k].rsqrt()
    for u in () if background is None else background.unbind(1):
        W = W - _regression(W, V, u[:, None])[0] * u[:, None]
    return W


def _regression(W: Tensor, V: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """How much of the row ``u`` each row holds, ``w_n V_n uᴴ / u V_n uᴴ``, and that denominator."""
    Vu = matvec(V, u.conj_physical())
    weighted_power = dot(u, Vu).real.abs().clamp_min(tiny(V)).unsqueeze(2)  # rounding can turn its sign
    return dot(W, Vu).unsqueeze(2) * weighted_power.reciprocal(), weighted_power
