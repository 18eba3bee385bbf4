"""The Energy-Based Blind Separating algorithm of Mahdikhani and Kahaei.

ICA runs only in the few low bins that hold most of the energy. They give each path's attenuation
and delay, from which all the other bins are separated in closed form.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import torch
from torch import Tensor

from gpusep.bss.desprit import desprit
from gpusep.bss.permutation import column_cosines
from gpusep.bss.scaling import rescaled
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import nonzero, power, reciprocal
from gpusep.dsp.linalg import inverse, pseudo_inverse, transform
from gpusep.dsp.steering import degrees, delay_matrix, plane_wave_delays
from gpusep.dsp.stft import Stft, bin_frequencies
from gpusep.errors import InputError
from gpusep.methods.binwise_ica.fdica import StoppedLearning
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import DERIVED, Range, RecordingSetup, Spacing

PAPER_PERCENT = {1: 20.0, 2: 20.0, 3: 35.0, 4: 55.0}  # its Table 1, by the number of talkers
LOADING = 1e-14


@dataclass(frozen=True, kw_only=True)
class AnechoicMethod(SpectralMethod):
    """A method that models each path to a line of microphones as an attenuation and a delay."""

    frame_seconds = 0.032

    spacing: Spacing = DERIVED

    def resolve(self, setup: RecordingSetup) -> Self:
        method = super().resolve(setup)
        if method.spacing is None:
            raise InputError(
                f"{self.name} needs the distance between microphones: set method.spacing (metres)"
            )
        return method


@dataclass(frozen=True, kw_only=True)
class Ebs(AnechoicMethod, StoppedLearning):
    name = "ebs"
    shared = False

    energy_percent: Annotated[float, Range(0.01, 100, "percent")] = DERIVED
    gate: Annotated[float, Range(0, 180, "degrees")] = 10.0

    def resolve(self, setup: RecordingSetup) -> Self:
        return super().resolve(setup).defaulting(energy_percent=PAPER_PERCENT[min(4, setup.sources)])

    def largest(self, stft: Stft, x: Tensor) -> int:
        """It forms the outer products of a few bins only."""
        return stft.bytes_of(x)

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        f = bin_frequencies(X, wanted.sample_rate).double()
        selected = energetic_bins(X, self.energy_percent)  # step 1
        cosines = desprit(X, wanted.sample_rate, self.spacing, wanted.sources).double()  # step 2
        plane_waves = plane_wave_delays(cosines, X.shape[1], self.spacing)

        # The selected bins of the whole batch, as the bins of one mixture.
        item, r = selected.nonzero().unbind(1)
        white = Whitened.of(X[item, :, r].transpose(0, 1)[None], wanted.sources)
        situated = delay_matrix(plane_waves, f)[item, :, :, r].movedim(0, -1)[None]
        H_r = white.mixing(inverse(self.learn(white, situated).to(torch.cdouble)))  # steps 3 and 4
        H_r, cosines_r = by_direction(H_r, f[r], self.spacing)  # step 5
        error = (degrees(cosines_r[0].T) - degrees(cosines)[item]).abs()
        passes = ((error <= self.gate) & (cosines_r[0].T.abs() <= 1)).all(-1)  # step 6

        def averaged(values: Tensor, otherwise: Tensor | float) -> Tensor:  # steps 8 and 9
            total = plane_waves.new_zeros(plane_waves.shape).index_add_(
                0, item, values[0].movedim(-1, 0) * passes[:, None, None]
            )
            count = f.new_zeros(len(X)).index_add_(0, item, passes.double())[:, None, None]
            return torch.where(count > 0, total / nonzero(count), otherwise)

        attenuations = averaged(H_r.abs(), 1.0)  # step 7
        delays = averaged(-H_r.angle() / (2 * torch.pi * f[r]), plane_waves)

        H = attenuations[..., None] * delay_matrix(delays, f)  # the closed-form stage
        H[item, :, :, r] = torch.where(passes, H_r[0], H[item, :, :, r].movedim(0, -1)).movedim(-1, 0)
        W = rescaled(pseudo_inverse(H, bin_loading(f, LOADING)), H, wanted.mics)
        details = {"selected_bins": selected.sum(-1), "angle_estimate": degrees(cosines)}
        return Separated(transform(W.to(X.dtype), X), details)


def energetic_bins(X: Tensor, percent: float) -> Tensor:
    """Bins 1 to K_p, ``(batch, freq)``. Bin 0 has no angle, and is neither counted nor selected."""
    energy = power(X.mT).sum((1, 2)).double()
    energy[:, 0] = 0
    selected = energy.cumsum(-1) - energy <= energy.sum(-1, keepdim=True) * percent / 100
    selected[:, 0] = False
    return selected


def by_direction(H: Tensor, f: Tensor, spacing: float) -> tuple[Tensor, Tensor]:
    """Each bin's columns divided by their first entries and sorted by eq. 2, with their cosines."""
    cosines, order = column_cosines(H, f, spacing).sort(dim=1, descending=True)
    H = H.gather(2, order.unsqueeze(1).expand_as(H))
    return H * reciprocal(H[:, :1]), cosines


def bin_loading(f: Tensor, loading: float) -> Tensor:
    """Bin 0 is singular: there, share the signal out and amplify nothing."""
    return torch.where(f > 0, loading, torch.ones_like(f))
