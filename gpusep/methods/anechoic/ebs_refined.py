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

from gpusep.bss.desprit import desprit
from gpusep.bss.free_field import LongSpectrum, Paths, noise_level, wiener_inverse
from gpusep.bss.local_gaussian import wiener_sources
from gpusep.bss.path_fitting import Unmixed, refined
from gpusep.bss.scaling import gains_at
from gpusep.dsp.linalg import adjoint, matmul, trace, transform
from gpusep.dsp.outer import covariance
from gpusep.dsp.steering import SPEED_OF_SOUND, degrees, plane_wave_delays
from gpusep.dsp.stft import Stft, bin_frequencies
from gpusep.methods.anechoic.ebs import AnechoicMethod
from gpusep.methods.spectral import Separated, WantedOutputs
from gpusep.options import Range
from gpusep.runtime.chunks import HELD_AT_ONCE

FIRST_DOUBT, LAST_DOUBT = 1e-5, 1e-12  # the model's error, as a share of a bin's power
NARROW_BAND_ERROR = 1e-7  # the STFT's own, likewise
LINEAR_SHARE = 3e-3  # of noise in an output, up to which it needs no Wiener filter
NOISELESS = 1e-7  # of the mean power: what is measured below this is signal
WIENER_ITERATIONS = 4

Unmix = Callable[[Paths, Tensor], Tensor]  # the outputs' spectra, for a model and a noise ratio


@dataclass(frozen=True, kw_only=True)
class EbsRefined(AnechoicMethod):
    name = "ebs_refined"
    held = HELD_AT_ONCE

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

        def unmixed(paths: Paths, unmix: Unmix, doubt: float) -> Unmixed:
            H, error = paths.matrix(f), noise + doubt * level
            W = wiener_inverse(H, error / source_power)
            return Unmixed(H, W, unmix(paths, error / source_power), error * matmul(W, adjoint(W)))

        paths, exactly = self._start(X, wanted), exactly or by_bin  # step 1
        for _ in range(self.refinements):  # step 2
            paths = refined(paths, f, unmixed(paths, by_bin, FIRST_DOUBT))
        for doubt in np.geomspace(FIRST_DOUBT, LAST_DOUBT, self.refinements + 1)[1:]:
            paths = refined(paths, f, unmixed(paths, exactly, doubt))

        linear = unmixed(paths, exactly, LAST_DOUBT)  # step 3
        filtered = wiener_sources(X, linear.H, noise + NARROW_BAND_ERROR * level, WIENER_ITERATIONS)
        has_noise = noise[:, 0] > NOISELESS * level[:, 0].mean(-1, keepdim=True)
        is_noisy = has_noise & (linear.impurity() > LINEAR_SHARE)
        Y = torch.where(is_noisy[..., None], filtered, linear.Y)
        Y = Y * gains_at(linear.H, wanted.mics)[..., None].to(Y.dtype)
        cosines = -paths.delays[:, 1] * SPEED_OF_SOUND / self.spacing
        return Separated(Y, {"angle_estimate": degrees(cosines)})

    def _start(self, X: Tensor, wanted: WantedOutputs) -> Paths:
        cosines = desprit(X, wanted.sample_rate, self.spacing, wanted.sources).double()
        delays = plane_wave_delays(cosines, X.shape[1], self.spacing)
        return Paths(torch.ones_like(delays), delays)
