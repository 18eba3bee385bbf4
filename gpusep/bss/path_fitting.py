"""Refining each path's attenuation ``a`` and delay ``d`` by Gauss-Newton steps.

Where talker i pauses, output i shows how much of talker j leaks in. To first order, that is

    leak_ij(f) = Σ_m W_im H_mj (δ ln a_mj − j 2π f δd_mj)

Leaks are ``(batch, i, j, freq)``. Microphone 0 is the reference, so its paths stay as they are.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.free_field import Paths
from gpusep.bss.local_gaussian import over_frames
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import diagonal, identity, matmul, solve

TRUSTED_SHARE = 0.15  # of noise in an output, up to which its bin refines the model
DAMPING, STIFFNESS = 1e5, 1e9
LONGEST_STEP = 0.2


class Unmixed(NamedTuple):
    """What a model of the paths makes of a mixture."""

    H: Tensor  # the model's mixing matrix
    W: Tensor  # its regularised inverse
    Y: Tensor  # the outputs' spectra
    noise: Tensor  # the covariance of the noise that W lets through

    def bias(self) -> Tensor:
        """The leaks that regularising leaves, even if the model is right."""
        return matmul(self.W, self.H) - identity(self.H.shape[2], self.H)

    def impurity(self) -> Tensor:
        """The share of each output ``(batch, source, freq)`` that noise and regularising account for."""
        of_noise = diagonal(self.noise.real) / power(self.Y).mean(-1).clamp_min(tiny(self.Y))
        return of_noise + power(self.bias()).sum(2).sqrt()


def refined(paths: Paths, f: Tensor, unmixed: Unmixed) -> Paths:
    """One step, on the likelihood of the outputs."""
    gradient, curvature = _by_leak(unmixed)
    J = _jacobian(unmixed, f)
    hessian = ((J * curvature) @ J.mH).real + _damping(unmixed.H.shape[1], f)
    step = solve(hessian, (J.conj() * gradient).sum(-1).real)
    step = step.nan_to_num(0).clamp(-LONGEST_STEP, LONGEST_STEP)
    log_gain, phase = pad(step.unflatten(-1, (2, -1)), (1, 0)).permute(2, 0, 3, 1)
    return Paths(paths.attenuations * log_gain.exp(), paths.delays + phase / (2 * torch.pi * f[-1]))


def _by_leak(unmixed: Unmixed) -> tuple[Tensor, Tensor]:
    """The likelihood's gradient and curvature in each leak, ``(batch, j, 1, i and freq)``."""
    y = unmixed.Y.transpose(1, 2).contiguous()  # (batch, freq, source, frame)
    P = power(y)
    floor = 1e-4 * P.mean(-1, keepdim=True) + 10 * diagonal(unmixed.noise.real).mT[..., None].float() + 1e-20
    weight = 1 / (over_frames(P, 5) + floor)  # is large where a talker pauses

    curvature = (weight @ P.mT).movedim(1, -1).double()  # Σ_t weight_i |y_j|²
    seen = ((y * weight) @ y.mH).movedim(1, -1)  # Σ_t weight_i y_i y_j*
    expected = unmixed.bias() * curvature + unmixed.noise * weight.sum(-1).mT.unsqueeze(2)
    is_trusted = (unmixed.impurity().amax(1) < TRUSTED_SHARE)[:, None, None]
    counts = (1 - identity(y.shape[2], curvature)) * is_trusted

    def by_talker(leaks: Tensor) -> Tensor:
        return (counts * leaks).transpose(1, 2).flatten(2).unsqueeze(2)

    return by_talker(seen - expected), by_talker(curvature)


def _jacobian(unmixed: Unmixed, f: Tensor) -> Tensor:
    """Of the leaks, ``(batch, j, parameter, i and freq)``. A delay counts as its phase in the last bin."""
    by_attenuation = (unmixed.W[:, :, 1:, None] * unmixed.H[:, None, 1:]).transpose(1, 3)  # W_im H_mj
    by_delay = -1j * (f / f[-1]) * by_attenuation
    return torch.cat([by_attenuation, by_delay], 2).flatten(3)


def _damping(mics: int, like: Tensor) -> Tensor:
    """Along a line, log attenuation is nearly straight and delay nearly a parabola."""
    steps = identity(mics, like)[:, 1:, 0]
    bends = (steps.diff(n=order, dim=0) for order in (2, 3))
    return torch.block_diag(*(DAMPING * steps.T @ steps + STIFFNESS * D.T @ D for D in bends))
