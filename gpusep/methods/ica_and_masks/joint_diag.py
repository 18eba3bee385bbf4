"""Penalty-function joint diagonalisation of cross-power spectra (Wang, Sanei and Chambers, 2005).

One matrix W(k) per bin decorrelates the outputs in several blocks of time at once:

    J = Σ_k [ Σ_b ‖off(W R_b Wᴴ)‖² + λ ‖diag(W − I)‖² ]

Keeping the filters short ties the bins together, and so keeps the talkers in one order.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Annotated, Self

import torch
from torch import Tensor

from gpusep.bss.delays import estimate_delays
from gpusep.bss.scaling import fitted_mixing, rescaled
from gpusep.dsp.elementwise import nonzero, power
from gpusep.dsp.fft import irfft_
from gpusep.dsp.linalg import diagonal, dot, identity, matvec, outer, plus_diagonal, trace, transform, vecmat
from gpusep.dsp.outer import covariance
from gpusep.dsp.steering import delay_matrix
from gpusep.dsp.stft import Stft
from gpusep.errors import InputError
from gpusep.methods.base import Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.spectral import FramedMethod
from gpusep.options import DERIVED, Fraction, Iterations, Options, Range, RecordingSetup, Samples
from gpusep.runtime.chunks import in_chunks
from gpusep.runtime.iterate import iterate

XI, ZETA = 0.2, 0.05  # of the penalty's step, ξ / (ζ + ‖gradient‖)
LEAD_SECONDS = 0.0008  # non-causal taps kept, beyond the talkers' own delays


@dataclass(frozen=True, kw_only=True)
class Diagonalisation(Options):
    """The options that ``multistage`` shares."""

    blocks: Annotated[int, Range(2, 1000)] = 10
    filter_length: Samples = DERIVED  # a quarter of the frame
    step: Fraction = 1.0
    penalty: Annotated[float, Range(0, ZETA / XI)] = 0.1


@dataclass(frozen=True, kw_only=True)
class JointDiag(FramedMethod, Diagonalisation):
    name = "joint_diag"
    stage_names = ("ica",)
    frame_seconds = 0.17

    iterations: Iterations = 200

    def resolve(self, setup: RecordingSetup) -> Self:
        nfft = self.stft(setup.sample_rate).nfft
        if (self.filter_length or 0) > nfft:
            raise InputError(f"filter_length {self.filter_length} is longer than its frame, {nfft}")
        return super().resolve(setup).defaulting(filter_length=nfft // 4)

    def separate_at_mics(self, mixture: MixtureBatch, mics: tuple[int, ...]) -> Stage:
        x, stft, N = mixture.waveform, self.stft(mixture.sample_rate), mixture.sources

        def statistics(x: Tensor) -> tuple[Tensor, ...]:
            delays = estimate_delays(x[:, :2], mixture.sample_rate, N)
            return block_covariances(stft.forward(x), self.blocks), delays

        def learn(R: Tensor, delays: Tensor) -> tuple[Tensor, ...]:
            lead = delays.abs().amax(-1) * (N - 1) + LEAD_SECONDS * mixture.sample_rate
            W = torch.zeros_like(R[:, 0, :N])  # microphones beyond the N-th are not used
            W[:, :, :N] = self.diagonalise(R[:, :, :N, :N], cancelling_delays(delays, stft), lead)
            return rescaled(W, fitted_mixing(W, R.sum(1)), mics), W

        def unmix(x: Tensor, *matrices: Tensor) -> tuple[Tensor, ...]:
            X = stft.forward(x)
            return tuple(stft.inverse(transform(W, X), mixture.length) for W in matrices)

        R, delays = in_chunks(statistics, x, largest=stft.bytes_of(x))
        matrices = in_chunks(learn, R, delays, largest=N**4 * R[0, 0, 0, 0].nbytes)  # the moments
        heard, unscaled = in_chunks(unmix, x, *matrices, largest=stft.bytes_of(x))
        return Stage("ica", heard, mics, unscaled=unscaled)

    def diagonalise(self, R: Tensor, W: Tensor, lead: Tensor) -> Tensor:
        """Gradient descent on J from ``W``, for ``R`` ``(batch, block, M, M, freq)``."""
        R = R / nonzero(trace(R)).sqrt()  # so that loud blocks do not decide everything
        R = (R / nonzero(power(R).sum((1, 2, 3), keepdim=True)).sqrt()).flatten(2, 3)
        moments = dot(R.unsqueeze(3), R.unsqueeze(2), dim=1) * 2
        taps = torch.arange(nfft := 2 * (R.shape[-1] - 1), device=R.device)
        kept = ((taps + lead.ceil()[:, None, None, None]) % nfft < self.filter_length).to(lead.dtype) / nfft
        return iterate(descent_step, W, moments, kept, self.step, self.penalty, times=self.iterations)


def descent_step(W: Tensor, moments: Tensor, kept: Tensor, step: float, penalty: float) -> Tensor:
    """One step down each term of J, and back to filters that have only the ``kept`` taps."""
    G = crosstalk_gradient(W, moments)
    mu = step / power(W).sum((1, 2), keepdim=True).clamp_min(1)  # G is cubic in W: a fixed step would diverge
    Gc = 2 * (diagonal(W) - 1)
    mu_c = penalty * XI / (ZETA + power(Gc).sum(1, keepdim=True).sqrt())
    W = plus_diagonal(W - mu * G, -mu_c * Gc)
    return torch.fft.rfft(kept * irfft_(W, norm="forward"))


def crosstalk_gradient(W: Tensor, moments: Tensor) -> Tensor:
    """``2 Σ_b E_b W R_b``, where ``E_b = off(W R_b Wᴴ)``.

    It is quadratic in R, so the sum over blocks is taken once: ``moments`` is ``2 Σ_b R_b ⊗ R_b``.
    """
    rows, conjugates = W.unbind(1), W.conj_physical().unbind(1)
    terms: list[list[Tensor]] = [[] for _ in rows]
    for i, j in combinations(range(len(rows)), 2):
        S = matvec(moments, outer(rows[i], conjugates[j]).flatten(1, 2)).view(W.shape)  # 2 Σ_b E_b[i, j] R_b
        terms[i].append(vecmat(rows[j], S))
        terms[j].append(matvec(S, conjugates[i]).conj_physical())  # E_b is Hermitian
    return torch.stack([reduce(torch.add, of_row) for of_row in terms], 1) if len(rows) > 1 else 0 * W


def block_covariances(X: Tensor, blocks: int) -> Tensor:
    """Cross-power spectra ``(batch, block, M, M, freq)`` of consecutive runs of frames."""
    return torch.stack([covariance(part) for part in X.tensor_split(min(blocks, X.shape[-1]), -1)], 1)


def cancelling_delays(delays: Tensor, stft: Stft) -> Tensor:
    """The start: microphone n, less each other microphone delayed as its own talker is."""
    mic = torch.arange(delays.shape[-1], device=delays.device)
    H = delay_matrix(
        (mic[:, None] - mic) * delays.unsqueeze(1), torch.fft.rfftfreq(stft.nfft, device=delays.device)
    )
    eye = identity(len(mic), H)
    return eye - (H - eye) / max(1, len(mic) - 1)
