"""Cepstral smoothing of a binary mask: eqs. 11 to 15 of Jan, Wang and Wang (2011).

Cepstra are ``(..., frame, quefrency)``. They are real and symmetric, so quefrency l and its mirror
K − l are one number, and take the same γ.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from gpusep.dsp.elementwise import power

SPECTRAL_FLOOR = 1e-10  # power, for a signal with a peak of about 1


def pitch_quefrency(Y: Tensor, l_low: int, l_high: int) -> Tensor:
    """Eq. 14: the peak of each frame's cepstrum between two quefrencies, ``(..., frame)``."""
    cepstrum = power(Y.mT).add_(SPECTRAL_FLOOR).log_() @ _cosines(Y, l_low, l_high, inverse=True).T
    return l_low + cepstrum.max(-1).indices


def smooth_mask(
    mask: Tensor,
    l_pitch: Tensor,
    *,
    floor: float,
    l_env: int,
    l_high: int,
    gamma_env: float,
    gamma_pitch: float,
    gamma_peak: float,
) -> Tensor:
    """The smoothed mask ``(..., freq, frame)``.

    Eq. 12 is linear, and γ is γ_peak at every quefrency above ``l_high``. So the whole log mask is
    smoothed with γ_peak where it stands, and only the quefrencies up to ``l_high`` go to the
    cepstrum and back, to be put right.
    """
    log_mask = (~mask.mT).to(torch.float32).mul_(math.log(floor))
    top = max(l_env, l_high)
    cepstrum = log_mask @ _cosines(mask, 0, top, inverse=True).T  # eq. 11

    l = torch.arange(top + 1, device=mask.device)
    gamma = torch.where(l == l_pitch[..., None], gamma_pitch, gamma_peak)  # eq. 13
    gamma[..., : l_env + 1] = gamma_env
    steady = gamma.new_full((gamma.shape[-2], 1), gamma_peak)
    correction = _recursion(cepstrum.clone(), gamma) - _recursion(cepstrum, steady)
    smoothed = _recursion(log_mask, steady)
    smoothed.flatten(0, -2).addmm_(correction.flatten(0, -2), _cosines(mask, 0, top))
    return smoothed.exp_().mT  # eq. 15


def _recursion(values: Tensor, gamma: Tensor) -> Tensor:
    """Eq. 12 in place, ``s(m) = γ s(m − 1) + (1 − γ) c(m)``, from ``s(0) = c(0)``.

    Runs of frames go side by side, each as if from silence, and then each takes over what is left of
    the run before. That is 2 √frames steps, where frame by frame would leave a GPU waiting.
    """
    run = math.isqrt(values.shape[-2])
    values[..., run::run, :].mul_(1 - gamma[..., run::run, :])
    for m in range(1, run):
        values[..., m::run, :].lerp_(values[..., m - 1 : -1 : run, :], gamma[..., m::run, :])
    runs, gammas = values.split(run, -2), gamma.split(run, -2)
    for before, current, decay in zip(runs, runs[1:], gammas[1:], strict=False):
        current.addcmul_(decay.cumprod(-2), before[..., -1:, :])
    return values


def _cosines(spectra: Tensor, first: int, last: int, inverse: bool = False) -> Tensor:
    """Rows ``first`` to ``last`` of the DFT between symmetric sequences, ``(quefrency, freq)``."""
    return _cosine_rows(spectra.shape[-2], first, last, inverse, spectra.device)


@lru_cache(maxsize=8)
def _cosine_rows(bins: int, first: int, last: int, inverse: bool, device: torch.device) -> Tensor:
    K = 2 * (bins - 1)
    l, k = torch.arange(first, last + 1, device=device)[:, None], torch.arange(bins, device=device)
    mirrored = torch.where((k if inverse else l) % (K // 2) == 0, 1, 2)
    return (torch.cos(2 * torch.pi * (k * l % K).double() / K) * mirrored / (K if inverse else 1)).float()
