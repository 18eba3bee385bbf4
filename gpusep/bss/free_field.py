"""Inverting an attenuation-and-delay model, where it is ill-conditioned and there is noise.

A small array hears low frequencies almost alike at every microphone, so its inverse amplifies
whatever the model leaves out: noise, the STFT's own error, and the cut at each end of a recording.
All is in double precision.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from gpusep.dsp.elementwise import tiny
from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.linalg import adjoint, eigh, identity, inverse, matmul, matvec, solve
from gpusep.dsp.outer import covariance
from gpusep.dsp.steering import delay_matrix

MISSING = 24  # samples restored beyond each end
BAND = 64  # long-FFT bins that share one estimate of the noise


@dataclass(frozen=True)
class Paths:
    attenuations: Tensor  # (batch, mic, source), relative to microphone 0
    delays: Tensor  # the same, in seconds

    def matrix(self, f: Tensor) -> Tensor:
        return self.attenuations[..., None] * delay_matrix(self.delays, f)


def wiener_inverse(H: Tensor, noise_ratio: Tensor) -> Tensor:
    """``(HᴴH + ρI)⁻¹ Hᴴ``, for noise ρ times as strong as a source, ``(batch, 1, 1, freq)``."""
    return matmul(inverse(matmul(adjoint(H), H) + noise_ratio * identity(H.shape[2], H)), adjoint(H))


def noise_level(R: Tensor) -> Tensor:
    """White noise is the least power in any direction and bin of ``R``, ``(batch, 1, 1, 1)``."""
    return eigh(R)[0][:, -1].amin(-1).clamp_min(0)[:, None, None, None]


class LongSpectrum:
    """One FFT of a whole recording, in which a delay is exactly a phase."""

    def __init__(self, x: Tensor, sample_rate: int) -> None:
        self.length = x.shape[-1]
        self.nfft = fast_length(self.length + 2048)
        self.X = torch.fft.rfft(x.double(), self.nfft)
        self.f = torch.fft.rfftfreq(self.nfft, 1 / sample_rate, dtype=torch.float64, device=x.device)
        window = torch.hann_window(self.length + 2, False, dtype=torch.float64, device=x.device)[1:-1]
        tapered = torch.fft.rfft(x * (window / window.norm()), self.nfft)
        self.noise = noise_level(covariance(tapered.unfold(-1, BAND, BAND)))  # for each sample

    def unmix(self, paths: Paths, noise_ratio: Tensor) -> Tensor:
        """The sources, given the samples beyond each end that make them least energetic."""
        ratio = interpolate(noise_ratio[:, 0], len(self.f), mode="linear", align_corners=True)
        W, channels = wiener_inverse(paths.matrix(self.f), ratio[:, None]), self.X.shape[1]
        gram = matmul(adjoint(W), W)
        times = torch.arange(2 * MISSING, device=W.device)
        times = torch.where(times < MISSING, self.length + times, self.nfft - 2 * MISSING + times)
        A = irfft_(gram.clone())[..., (times[:, None] - times) % self.nfft]
        A = A.transpose(2, 3).flatten(3).flatten(1, 2)
        diagonal = A.diagonal(dim1=1, dim2=2)
        diagonal += 1e-14 * diagonal.amax(-1, keepdim=True) + tiny(A)
        b = irfft_(matvec(gram, self.X))[..., times]
        restored = self.f.new_zeros(len(W), channels, self.nfft)
        restored[..., times] = -solve(A, b.flatten(1)).view_as(b)
        return irfft_(matvec(W, self.X + torch.fft.rfft(restored)))[..., : self.length].float()
