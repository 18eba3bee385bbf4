"""Mask-based beamformers: a fixed filter in each bin, learnt from an estimate of each output.

Bins are independent, and come first here: the mixture ``X`` is ``(bin, channel, frame)`` and the
estimates ``Y`` are ``(bin, output, frame)``. Covariances are ``(output, row, column, bin)`` and filters
``(output, row, bin)``, as in ``dsp.linalg``. Each output is heard at its own one of ``mics``, and a
silent estimate gives a silent output.
"""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from gpusep.bss.scaling import at_mics
from gpusep.dsp.elementwise import nonzero, peak, power, tiny
from gpusep.dsp.linalg import adjoint, dot, inverse_cholesky, inverse_positive, loaded, matmul, matvec, trace
from gpusep.dsp.outer import BinProducts, weighted_gram
from gpusep.dsp.regression import lagged
from gpusep.dsp.stft import Stft
from gpusep.runtime.chunks import in_chunks

Mics = tuple[int, ...]
Normalisation = Literal["least_squares", "ban"]
Beamformer = Callable[[Tensor, Tensor, Mics], Tensor]  # of X, Y and mics

DOUBT = 0.01  # of a mask, which keeps its odds finite
RIDGE = 1e-3  # lets outputs that are alike share a gain
SQUARINGS = 8  # are 256 steps of the power method
VARIANCE_FLOOR = 0.01  # of the output's mean power in its bin


def beamform(x: Tensor, estimate: Tensor, mics: Mics, stft: Stft, beamformer: Beamformer) -> Tensor:
    """Each estimate made again by filtering the microphones.

    Args:
        x: The mixture, ``(batch, channel, sample)``.
        estimate: ``(batch, output, sample)``, in step with the mixture, at any gain and sign.
        mics: The microphone at which each output is heard.
        stft: The frames that the filters work on.
        beamformer: ``mvdr``, ``gev`` or ``wpd``, with its options bound.

    Returns:
        ``(batch, output, sample)``, at the mixture's level.
    """
    channels, length = x.shape[1:]

    def of_chunk(x: Tensor, y: Tensor) -> Tensor:
        X, Y = (stft.forward(signal).transpose(1, 2).flatten(0, 1) for signal in (x, _fitted(y, x, mics)))
        Z = in_chunks(
            lambda X, Y: beamformer(X.contiguous(), Y.contiguous(), mics),
            X,
            Y,
            largest=max(channels, 4) * X[0].nbytes // 2,  # the outer products, or the masks
        )
        return stft.inverse(Z.unflatten(0, (len(x), -1)).transpose(1, 2), length)

    return in_chunks(of_chunk, x, estimate, largest=stft.bytes_of(x))


def mvdr(X: Tensor, Y: Tensor, mics: Mics, *, loading: float) -> Tensor:
    """Souden, Benesty and Affes (2010): ``w = N⁻¹ S u / tr(N⁻¹ S)``, where ``u`` picks the microphone."""
    S, N = _covariances(X, Y, mics, loading)
    return _filtered(_column(_of_unit_trace(matmul(inverse_positive(N), S)), mics), X)


def gev(X: Tensor, Y: Tensor, mics: Mics, *, loading: float, normalisation: Normalisation) -> Tensor:
    """Warsitz and Haeb-Umbach (2007): the ``w`` of the largest ``wᴴ S w / wᴴ N w``.

    That leaves a gain free in each bin. ``least_squares`` fits it to the estimate. ``ban`` is the paper's
    blind analytic normalisation, with the phase that the output has at its microphone.
    """
    S, N = _covariances(X, Y, mics, loading)
    w = _principal_filter(S, N, mics)
    if normalisation == "ban":
        Nw = matvec(N, w)
        gain = power(Nw).mean(-2).sqrt() / nonzero(dot(w.conj(), Nw).real)
        return _filtered(w * gain.unsqueeze(-2), X)
    Z = _filtered(w, X)
    return Z * (torch.linalg.vecdot(Z, Y) / nonzero(power(Z).sum(-1))).unsqueeze(-1)


def wpd(X: Tensor, Y: Tensor, mics: Mics, *, loading: float, taps: int, delay: int) -> Tensor:
    """Nakatani and Kinoshita (2019): ``w = R⁻¹ v / vᴴ R⁻¹ v``, over the present frame and earlier ones.

    ``R`` weighs each frame by the inverse of the estimate's power. The steering vector ``v`` is ``N``
    times the GEV filter, is 1 at the microphone, and is 0 for the earlier frames.
    """
    S, N = _covariances(X, Y, mics, loading)
    steering = pad(matvec(N, _principal_filter(S, N, mics)).permute(2, 0, 1), (0, taps * X.shape[1]))
    variances = power(Y)
    variances = variances / nonzero(variances.mean(-1, keepdim=True)) + VARIANCE_FLOOR

    def in_bins(X: Tensor, steering: Tensor, variances: Tensor) -> Tensor:
        stacked, filters = torch.cat([X, *lagged(X, range(delay, delay + taps)).unbind(1)], 1), []
        for n, mic in enumerate(mics):
            v, R = steering[:, n, :, None], weighted_gram(stacked, 1 / variances[:, n, None])
            R = loaded(_of_unit_trace(R.movedim(0, -1)), loading).movedim(-1, 0)
            w = torch.cholesky_solve(v, torch.linalg.cholesky_ex(R).L)
            response = (v.mH @ w).real.clamp_min(tiny(v))
            filters.append(w * v[:, mic, None].conj() / response)  # scales v without dividing by its entry
        return torch.cat(filters, -1).mH @ stacked

    rows = steering.shape[-1]
    return in_chunks(in_bins, X, steering, variances, largest=X.itemsize * rows * max(X.shape[-1], rows))


def masks(X: Tensor, Y: Tensor, mics: Mics) -> tuple[Tensor, Tensor]:
    """The weight of each unit in the covariances of an output and of its noise, shaped like ``Y``.

    An output's noise is all else at its microphone: the other outputs, and what none of them holds. It is
    weighed by its odds, because a trace of the output in its noise makes a filter cancel the output.
    """
    own, rest = power(Y), power(at_mics(X, mics) - Y)
    share = own / (own + rest).clamp_min(tiny(own))
    return share.square(), (1 + DOUBT - share) / (share + DOUBT)


def _covariances(X: Tensor, Y: Tensor, mics: Mics, loading: float) -> tuple[Tensor, Tensor]:
    """``S`` of each output, and ``N`` of its noise. No filter depends on the scale of either."""
    weights = torch.cat(masks(X, Y, mics), 1).transpose(0, 1)
    S, N = BinProducts.of(X.transpose(0, 1)).covariance(weights).chunk(2)
    return S, loaded(_of_unit_trace(N), loading)


def _principal_filter(S: Tensor, N: Tensor, mics: Mics) -> Tensor:
    """The first eigenvector ``w`` of ``N⁻¹ S``, scaled to pass its talker as the microphone hears it.

    Where ``V`` whitens ``N``, powers of ``V S Vᴴ`` tend to ``e eᴴ``, and ``w = Vᴴ e``. Squaring is faster
    than an eigensolver, and changes smoothly where two eigenvalues meet.
    """
    V = inverse_cholesky(N)
    E = _of_unit_trace(matmul(matmul(V, S), adjoint(V)))
    for _ in range(SQUARINGS):
        E = _of_unit_trace(matmul(E, E))
    return matvec(adjoint(V), matvec(E, matvec(V, _column(N, mics))))  # w wᴴ N u, with wᴴ N w = 1


def _of_unit_trace(A: Tensor) -> Tensor:
    return A * trace(A).clamp_min(tiny(A)).reciprocal()


def _column(A: Tensor, mics: Mics) -> Tensor:
    return torch.stack([one[:, mic] for one, mic in zip(A, mics, strict=True)])


def _filtered(w: Tensor, X: Tensor) -> Tensor:
    """``wᴴ x``."""
    return w.conj_physical().permute(2, 0, 1).contiguous() @ X


def _fitted(y: Tensor, x: Tensor, mics: Mics) -> Tensor:
    """At the gains that together best explain the microphone: a network trained on SI-SDR has none."""
    y = normalize(y / peak(y), dim=-1)
    gram = loaded((y @ y.mT).unsqueeze(-1), RIDGE / y.shape[1])
    gains = inverse_positive(gram).squeeze(-1) @ (y @ x.mT)
    return y * torch.stack([gains[:, n, mic, None] for n, mic in enumerate(mics)], 1)
