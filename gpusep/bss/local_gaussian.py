"""The multichannel Wiener filter for point sources whose power changes from unit to unit."""

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import adjoint, diagonal, inverse_positive, matmul, matvec, plus_diagonal, transform

UNCERTAINTY = 0.3  # EM would add all of the posterior variance; less leaves the sources sparser


def wiener_sources(X: Tensor, H: Tensor, noise: Tensor, iterations: int) -> Tensor:
    """The sources of ``x = H s + n``, for white ``noise`` power ``(batch, 1, 1, freq)``.

    Estimating each unit's source powers in turn with the sources lets silence in one talker make up
    for an ill-conditioned ``H``.
    """
    bins, frames = X.shape[-2:]
    scale = noise.rsqrt()
    H, X, single = H * scale, X * scale.mT, X.dtype  # an ill-conditioned H needs double precision
    gram = matmul(adjoint(H), H).repeat_interleave(frames, -1)
    matched = transform(adjoint(H), X).flatten(-2)
    variance = (power(X).mean(1, keepdim=True) / power(H).mean(1).sum(1)[:, None, :, None]).flatten(-2)
    for _ in range(iterations):
        posterior = inverse_positive(
            plus_diagonal(gram, 1 / (variance + 1e-20) + 1e-13 * diagonal(gram.real))
        )
        S = matvec(posterior, matched)
        variance = power(S) + UNCERTAINTY * diagonal(posterior.real).abs()
        variance = over_frames(variance.unflatten(-1, (bins, frames)), 3).flatten(-2)
    return S.unflatten(-1, (bins, frames)).to(single)


def over_frames(values: Tensor, width: int) -> Tensor:
    """A moving average along the last axis."""
    padded = torch.nn.functional.pad(values, (width // 2, width // 2))
    return sum(padded.unfold(-1, width, 1).unbind(-1), torch.zeros_like(values)).div_(width)
