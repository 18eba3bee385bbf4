"""The short-time Fourier transform and its least-squares inverse.

Waveforms are ``(..., sample)`` and spectra ``(..., freq, frame)``. The signal is padded with zeros
so that every sample lies under the same number of frames, whatever its length. In memory each
frame is contiguous, as the FFT leaves it.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.fft import irfft_
from gpusep.errors import InputError

Window = Literal["hann", "hamming"]
MAX_REDUNDANCY = 256  # nfft / hop; the multistage paper goes up to 32


def power_of_two(seconds: float, sample_rate: int) -> int:
    """The frame length nearest to a duration, so that one default serves every sample rate."""
    return 2 ** round(math.log2(seconds * sample_rate))


def bin_frequencies(spectra: Tensor, sample_rate: float) -> Tensor:
    nfft, real = 2 * (spectra.shape[-2] - 1), spectra.dtype.to_real()
    return torch.fft.rfftfreq(nfft, 1 / sample_rate, dtype=real, device=spectra.device)


@dataclass(frozen=True)
class Stft:
    window_length: int
    nfft: int
    hop: int
    window: Window = "hann"

    def __post_init__(self) -> None:
        if self.window_length > self.nfft:
            raise InputError(f"window_length {self.window_length} is longer than nfft {self.nfft}")
        if self.nfft % 2 or self.window_length < 16:
            raise InputError(
                f"nfft must be even and window_length at least 16 samples, "
                f"got {self.nfft} and {self.window_length}"
            )
        # A Hann window ends in zeros, which only an overlapping frame can make up for.
        longest = self.window_length // (2 if self.window == "hann" else 1)
        shortest = math.ceil(self.nfft / MAX_REDUNDANCY)
        if not shortest <= self.hop <= longest:
            raise InputError(
                f"hop must be between {shortest} and {longest} samples for a {self.window} "
                f"window of {self.window_length} and nfft {self.nfft}, got {self.hop}"
            )

    @property
    def lead(self) -> int:
        return self.window_length - self.hop

    def frames(self, length: int) -> int:
        return math.ceil((length + self.lead) / self.hop)

    def units(self, length: int) -> int:
        """Time-frequency units in the spectrum of one channel."""
        return self.frames(length) * (self.nfft // 2 + 1)

    def bytes_of(self, waveforms: Tensor) -> int:
        """Of the spectra of one item of a batch ``(batch, ..., sample)``."""
        return 2 * waveforms.itemsize * waveforms.shape[1:-1].numel() * self.units(waveforms.shape[-1])

    def taper(self, like: Tensor) -> Tensor:
        make = torch.hann_window if self.window == "hann" else torch.hamming_window
        return make(self.window_length, dtype=like.dtype, device=like.device)

    def forward(self, waveform: Tensor) -> Tensor:
        length = waveform.shape[-1]
        padded = pad(waveform, (self.lead, self.frames(length) * self.hop - length))
        frames = padded.unfold(-1, self.window_length, self.hop)
        return torch.fft.rfft(frames * self.taper(waveform), self.nfft).mT

    def inverse(self, spectra: Tensor, length: int) -> Tensor:
        """Unless they carry gradients, makes the first and last bins of ``spectra`` real, in place."""
        frames = irfft_(spectra.mT, self.nfft, norm="forward")[..., : self.window_length]
        taper = self.taper(frames)
        count, overlap = frames.shape[-2], math.ceil(self.window_length / self.hop)
        hops = frames.new_zeros(*frames.shape[:-2], count + overlap - 1, self.hop)
        weight = frames.new_zeros(self.hop)
        for shift, (part, slope) in enumerate(
            zip(frames.split(self.hop, -1), taper.split(self.hop), strict=True)
        ):
            hops[..., shift : shift + count, : len(slope)].addcmul_(part, slope)
            weight[: len(slope)].addcmul_(slope, slope, value=self.nfft)  # with the FFT's own scale
        return hops.div_(weight).flatten(-2)[..., self.lead : self.lead + length]


def mask_stft(
    sample_rate: int, window_length: int | None = None, nfft: int | None = None, hop: int | None = None
) -> Stft:
    """The transform of the binary-mask papers: at 10 kHz, Hamming 512, DFT 2048, 75% overlap."""
    window_length = window_length or power_of_two(0.0512, sample_rate)
    nfft = nfft or power_of_two(0.2048, sample_rate)
    return Stft(window_length, nfft, hop or window_length // 4, "hamming")
