"""Our own step past EBS: the same model, fitted on every bin and inverted with care.

1. Attenuations and delays start as plane waves from DESPRIT.
2. Gauss-Newton steps refine them on the likelihood of the outputs, admitting worse-conditioned bins
   as the model improves.
3. The model is inverted on one long FFT. Bins where that would amplify noise take a Wiener filter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.desprit import desprit
from gpusep.bss.free_field import LongSpectrum, Paths, noise_level, wiener_inverse
from gpusep.bss.local_gaussian import over_frames, wiener_sources
from gpusep.bss.scaling import gains_at
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import adjoint, diagonal, identity, matmul, solve, trace, transform
from gpusep.dsp.outer import covariance
from gpusep.dsp.steering import SPEED_OF_SOUND, degrees, plane_wave_delays
from gpusep.dsp.stft import Stft, bin_frequencies
from gpusep.methods.anechoic.ebs import AnechoicMethod
from gpusep.methods.spectral import Separated, WantedOutputs
from gpusep.options import Range

FIRST_DOUBT, LAST_DOUBT = 1e-5, 1e-12  # the model's error, as a share of a bin's power
NARROW_BAND_ERROR = 1e-7  # the STFT's own, likewise
TRUSTED_SHARE = 0.15  # of noise in an output, up to which its bin refines the model
LINEAR_SHARE = 3e-3  # and up to which it needs no Wiener filter
NOISELESS = 1e-7  # of the mean power: what is measured below this is signal
DAMPING, STIFFNESS = 1e5, 1e9
WIENER_ITERATIONS = 4

Unmix = Callable[[Paths, Tensor], Tensor]  # the outputs' spectra, for a model and a noise ratio


@dataclass(frozen=True, kw_only=True)
class EbsRefined(AnechoicMethod):
    name = "ebs_refined"
    bytes_per_unit = 64

    refinements: Annotated[int, Range(0, 100)] = 4  # on the STFT, then as many on exact outputs

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        return self._separate(X, wanted, None, noise_level(covariance(X, precise=True)))

    def separate_waveform(self, x: Tensor, stft: Stft, wanted: WantedOutputs) -> Separated:
        long = LongSpectrum(x, wanted.sample_rate)
        noise = long.noise * stft.taper(x).square().sum()
        return self._separate(stft.forward(x), wanted, lambda *model: stft.forward(long.unmix(*model)), noise)

    def _separate(self, X: Tensor, wanted: WantedOutputs, exactly: Unmix | None, noise: Tensor) -> Separated:
        f = bin_frequencies(X, wanted.sample_rate).double()
        level = trace(covariance(X)).double() + 1e-20
        source_power = level / (X.shape[1] * wanted.sources)

        def by_bin(paths: Paths, ratio: Tensor) -> Tensor:
            return transform(wiener_inverse(paths.matrix(f), ratio), X.to(torch.cdouble)).to(X.dtype)

        def outputs(paths: Paths, unmix: Unmix, doubt: float) -> tuple[Tensor, ...]:
            """With the unmixing matrix, and the noise that it lets through."""
            error = noise + doubt * level
            W = wiener_inverse(paths.matrix(f), error / source_power)
            return unmix(paths, error / source_power), W, error * matmul(W, adjoint(W))

        paths, exactly = self._start(X, wanted), exactly or by_bin
        for _ in range(self.refinements):
            paths = refined(paths, f, *outputs(paths, by_bin, FIRST_DOUBT))
        for doubt in np.geomspace(FIRST_DOUBT, LAST_DOUBT, self.refinements + 1)[1:]:
            paths = refined(paths, f, *outputs(paths, exactly, doubt))

        H, (Y, W, heard) = paths.matrix(f), outputs(paths, exactly, LAST_DOUBT)
        filtered = wiener_sources(X, H, noise + NARROW_BAND_ERROR * level, WIENER_ITERATIONS)
        has_noise = noise[:, 0] > NOISELESS * level[:, 0].mean(-1, keepdim=True)
        is_noisy = has_noise & (impurity(Y, W, H, heard) > LINEAR_SHARE)
        Y = torch.where(is_noisy[..., None], filtered, Y)
        cosines = -paths.delays[:, 1] * SPEED_OF_SOUND / self.spacing
        return Separated(
            Y * gains_at(H, wanted.mics)[..., None].to(Y.dtype), {"angle_estimate": degrees(cosines)}
        )

    def _start(self, X: Tensor, wanted: WantedOutputs) -> Paths:
        cosines = desprit(X, wanted.sample_rate, self.spacing, wanted.sources).double()
        delays = plane_wave_delays(cosines, X.shape[1], self.spacing)
        return Paths(torch.ones_like(delays), delays)


def impurity(Y: Tensor, W: Tensor, H: Tensor, heard_noise: Tensor) -> Tensor:
    """The share of each output ``(batch, source, freq)`` that noise and regularising account for."""
    bias = power(matmul(W, H) - identity(H.shape[2], H)).sum(2).sqrt()
    return diagonal(heard_noise.real) / power(Y).mean(-1).clamp_min(tiny(Y)) + bias


def refined(paths: Paths, f: Tensor, Y: Tensor, W: Tensor, heard_noise: Tensor) -> Paths:
    """One Gauss-Newton step. Where talker i pauses, output i shows how much of talker j leaks in:

    ``leak_ij(f) = Σ_m W_im H_mj (δ ln a_mj − j 2π f δd_mj)``
    """
    H, y = paths.matrix(f), Y.transpose(1, 2).contiguous()
    P, eye = power(y), identity(Y.shape[1], f)
    floor = 1e-4 * P.mean(-1, keepdim=True) + 10 * diagonal(heard_noise.real).mT[..., None].float() + 1e-20
    weight = over_frames(P, 5).add_(floor).reciprocal_()
    curvature = (weight @ P.mT).movedim(1, -1).double()
    gradient = ((y * weight) @ y.mH).movedim(1, -1) - (matmul(W, H) - eye) * curvature
    gradient -= heard_noise * weight.sum(-1).mT.unsqueeze(2)
    trust = (1 - eye) * (impurity(Y, W, H, heard_noise).amax(1) < TRUSTED_SHARE)[:, None, None]

    by_attenuation = (W[:, :, 1:, None] * H[:, None, 1:]).transpose(1, 3)  # (batch, j, m, i, freq)
    J = torch.cat([by_attenuation, -1j * (f / f[-1]) * by_attenuation], 2).flatten(3)
    c, g = ((trust * v).transpose(1, 2).flatten(2).unsqueeze(2) for v in (curvature, gradient))
    A = ((J * c) @ J.mH).real + _damping(H.shape[1], f)
    step = solve(A, (J.conj() * g).sum(-1).real).nan_to_num(0).clamp(-0.2, 0.2)
    log_gain, phase = pad(step.unflatten(-1, (2, -1)), (1, 0)).permute(2, 0, 3, 1)
    return Paths(paths.attenuations * log_gain.exp(), paths.delays + phase / (2 * torch.pi * f[-1]))


def _damping(mics: int, like: Tensor) -> Tensor:
    """Along a line, log attenuation is nearly straight and delay nearly a parabola."""
    steps = identity(mics, like)[:, 1:, 0]
    bends = (steps.diff(n=order, dim=0) for order in (2, 3))
    return torch.block_diag(*(DAMPING * steps.T @ steps + STIFFNESS * D.T @ D for D in bends))
