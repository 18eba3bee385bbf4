"""Natural-gradient ICA (Amari, Cichocki and Yang, 1996) with ``φ(y) = y / |y|``, and VICA.

Matrices are ``(..., row, column, bin)``, where the bins may come from many mixtures.
"""

from functools import partial

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import adjoint, diagonal, dot, identity, log_abs_det, matmul
from gpusep.dsp.outer import BinProducts
from gpusep.runtime.iterate import State, iterate, until_settled

SOFTENING = 1e-4


def softened_products(Z: Tensor) -> BinProducts:
    """Of whitened spectra with a trace of noise, which rounds off the corner of |y| at zero."""
    products = BinProducts.of(Z)
    products.packed[..., :: Z.shape[1] + 1, :] += SOFTENING
    return products


def moments(B: Tensor, products: BinProducts) -> Tensor:
    """``E[φ(y) yᴴ]``. Its diagonal is ``E|y|``."""
    V = products.covariance(products.power(B).clamp_min_(1e-12).rsqrt_())
    return matmul(dot(B.unsqueeze(-2), V, dim=-3), adjoint(B))


def ascend(B: Tensor, C: Tensor, step: float | Tensor) -> Tensor:
    """``B + μ (I − E[φ(y) yᴴ]) B``."""
    return B + step * (B - matmul(C, B))


def natural_gradient(B: Tensor, products: BinProducts, step: float, iterations: int) -> Tensor:
    return iterate(natural_gradient_step, B, products, step, times=iterations)


def natural_gradient_step(B: Tensor, products: BinProducts, step: float) -> Tensor:
    return ascend(B, moments(B, products), step)


def vica(situated: Tensor, products: BinProducts, step: float, iterations: int, tolerance: float) -> Tensor:
    """Our reading of VICA, for ``situated`` ``(N, N, bin)``.

    A bin starts from the identity or from its situated matrix, whichever separates better. It
    keeps a step only if that separates better still, and stops when it no longer improves.
    """
    unit_rows = situated * power(situated).sum(1, keepdim=True).clamp_min(tiny(situated)).rsqrt()
    eye = identity(len(situated), situated).expand_as(situated)
    B, C, q = _better(_judged(eye, products), _judged(unit_rows, products))
    learn = partial(vica_step, least_step=step / 100, tolerance=tolerance)
    return until_settled(learn, (B, C, q, torch.full_like(q, step)), (products.packed,), iterations)[0]


def vica_step(state: State, data: State, least_step: float, tolerance: float) -> tuple[State, Tensor]:
    B, C, q, mu = state
    tried = _judged(ascend(B, C, mu), BinProducts(*data))
    gained = q - tried[2]
    is_flat = power(C - identity(len(C), C)).amax((0, 1)) < tolerance**2
    return (*_better((B, C, q), tried), mu * torch.where(gained > 0, 1.2, 0.4)), is_flat | (mu < least_step)


def _judged(B: Tensor, products: BinProducts) -> State:
    """B with ``E|y| = 1``, its moments, and ``q = Σ ln E|y| − ln |det B|``; lower is better."""
    C = moments(B, products)
    gain = diagonal(C.real).clamp_min(1e-4).reciprocal().to(B.dtype)
    B = B * gain.unsqueeze(1)
    return B, C * gain, -log_abs_det(B)


def _better(old: State, new: State) -> State:
    return tuple(torch.where(new[2] < old[2], b, a) for a, b in zip(old, new, strict=True))
