"""Online independent vector analysis (Taniguchi, Ono, Kawamura and Sagayama, 2014).

The weighted covariances forget the past, so the filters follow talkers who move. A frame's outputs
depend on no later frame: the level, the PCA of spare microphones and the projection back are causal too.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from gpusep.bss.scaling import fitted_mixing, rescaled
from gpusep.bss.source_models import FLOOR, Contrast, frame_weight
from gpusep.bss.tracking import gain_so_far, tracked_subspace
from gpusep.bss.updates import Update, updated
from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import identity, matmul, matvec, outer, trace
from gpusep.dsp.stft import Stft
from gpusep.methods.footprint import Footprint
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Range, RecordingSetup
from gpusep.runtime.iterate import iterate

PRIOR = 0.003  # the covariances start white, at this share of the level


class SpectraAlone(Footprint):
    """It holds the outer products of only one frame at a time."""

    def values(self, stft: Stft, setup: RecordingSetup, length: int) -> int:
        return stft.units(length) * setup.channels


@dataclass(frozen=True, kw_only=True)
class OnlineAuxIva(SpectralMethod):
    name = "online_auxiva"
    shared = False
    footprint = SpectraAlone()

    contrast: Contrast = "gauss"
    forgetting: Annotated[float, Range(0.5, 0.9999)] = 0.95  # what each frame leaves of the past
    iterations: Annotated[int, Range(1, 100)] = 2  # for each frame
    update: Update = "ip"

    def largest(self, stft: Stft, x: Tensor) -> int:
        """A step reads a single frame, so only a little of each spectrum has to be in the cache."""
        return stft.bytes_of(x) // 8

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        (batch, M, bins, frames), N = X.shape, wanted.sources
        by_frame = X.movedim(-1, 0)
        level = power(by_frame).mean(2, keepdim=True)
        is_heard = level.sum(-1, keepdim=True) > 0
        gains = gain_so_far(level, is_heard)
        rates = (1 - self.forgetting) * is_heard[..., None]  # digital silence makes it forget nothing

        eye = identity(M, X).repeat(batch, 1, 1, bins)
        E, W = eye[:, :N], eye[:, :N, :N]  # the first microphones
        t, Y = torch.zeros(1, dtype=torch.long, device=X.device), X.new_zeros(batch, N, frames, bins)
        start = Tracked(t, E, PRIOR * eye, W, PRIOR * torch.stack([W] * N, 1), Y)
        return Separated(
            iterate(frame_step, start, (by_frame, gains, rates), self, wanted.mics, times=frames).Y.mT
        )


class Tracked(NamedTuple):
    t: Tensor  # the next frame
    E: Tensor  # the principal subspace
    C: Tensor  # the covariance
    W: Tensor
    V: Tensor  # each output's weighted covariance
    Y: Tensor  # the outputs so far, filled in place: a copy for each frame would take quadratic time


def frame_step(
    past: Tracked, by_frame: tuple[Tensor, ...], options: OnlineAuxIva, mics: tuple[int, ...]
) -> Tracked:
    """``by_frame`` holds each frame's spectra, gain and rate of forgetting."""
    t, E, C, W, V, Y = past
    x, gain, rate = (values.index_select(0, t)[0] for values in by_frame)
    has_spares, z = len(mics) < x.shape[1], x * gain
    C = _blended(C, rate, rate, _outer(z))
    if has_spares:
        E = tracked_subspace(E, C)
        z = matvec(E, z)
    present, rate = _outer(z).unsqueeze(1), rate.unsqueeze(1)
    # An output that finds no talker still counts a little of the most that its row could pass.
    floor = FLOOR * power(W).sum(2) @ power(z).mean(1).unsqueeze(-1)
    for _ in range(options.iterations):
        weight = frame_weight(
            power(matvec(W, z)).sum(-1, keepdim=True) + floor, options.contrast, x.shape[-1]
        )
        V = _blended(past.V, rate, rate * weight[..., None, None], present)
        W = updated(W, V, options.update)
    if options.contrast == "gauss":  # it leaves the scale free, which would drift out of range
        size = trace(V).mean(-1, keepdim=True)
        W, V = W * size[:, :, 0].sqrt(), V * size.reciprocal()
    whole = matmul(W, E) if has_spares else W
    y = matvec(rescaled(whole, fitted_mixing(whole, C), mics), x)
    return Tracked(t + 1, E, C, W, V, Y.index_copy_(2, t, y.unsqueeze(2)))


def _outer(z: Tensor) -> Tensor:
    return outer(z, z.conj_physical())


def _blended(past: Tensor, rate: Tensor, weight: Tensor, present: Tensor) -> Tensor:
    """``(1 − rate) past + weight present``, on real views: mixed types would be copied as complex."""
    past, present = torch.view_as_real(past).flatten(-2), torch.view_as_real(present).flatten(-2)
    return torch.view_as_complex(torch.addcmul(past * (1 - rate), weight, present).unflatten(-1, (-1, 2)))
