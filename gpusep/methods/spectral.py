"""Separators that work on the short-time spectrum."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from gpusep.dsp.stft import Stft, Window, power_of_two
from gpusep.methods.base import AnyMicMethod, Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import DERIVED, Samples
from gpusep.runtime.chunks import in_chunks


@dataclass(frozen=True)
class WantedOutputs:
    """What a spectral core is asked for."""

    sample_rate: int
    mics: tuple[int, ...]  # the reference microphone of each

    @property
    def sources(self) -> int:
        return len(self.mics)


@dataclass(frozen=True)
class Separated:
    spectra: Tensor  # (batch, source, freq, frame)
    details: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FramedMethod(AnyMicMethod):
    """A method with an STFT of its own."""

    frame_seconds: ClassVar[float] = 0.128
    window: ClassVar[Window] = "hann"

    window_length: Samples = DERIVED
    nfft: Samples = DERIVED
    hop: Samples = DERIVED

    def stft(self, sample_rate: int) -> Stft:
        window = self.window_length or self.nfft or power_of_two(self.frame_seconds, sample_rate)
        return Stft(window, self.nfft or window, self.hop or window // 4, self.window)


@dataclass(frozen=True, kw_only=True)
class SpectralMethod(FramedMethod):
    """A method that needs nothing but the spectra, so that ``per_bin`` mixing can feed it."""

    takes_spectra = True
    # As ``in_chunks`` takes them. More is held if each iteration writes a value for every unit.
    held: ClassVar[int] = 1
    shared: ClassVar[bool] = True

    @abstractmethod
    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        """The sources in the spectra ``X``, ``(batch, channel, freq, frame)``."""

    def separate_waveform(self, x: Tensor, stft: Stft, wanted: WantedOutputs) -> Separated:
        return self.separate(stft.forward(x), wanted)

    def largest(self, stft: Stft, x: Tensor) -> int:
        """The bytes of a mixture's largest tensor: its outer products."""
        return stft.bytes_of(x) * x.shape[1] // 2

    def separate_at_mics(self, mixture: MixtureBatch, mics: tuple[int, ...]) -> Stage:
        stft, wanted = self.stft(mixture.sample_rate), WantedOutputs(mixture.sample_rate, mics)
        names: list[str] = []

        def of_chunk(signal: Tensor) -> tuple[Tensor, ...]:
            result = (
                self.separate(signal, wanted)
                if signal.is_complex()
                else self.separate_waveform(signal, stft, wanted)
            )
            names[:] = result.details
            return stft.inverse(result.spectra, mixture.length), *result.details.values()

        estimate, *details = in_chunks(
            of_chunk,
            mixture.waveform if mixture.spectra is None else mixture.spectra,
            largest=self.largest(stft, mixture.waveform),
            held=self.held,
            shared=self.shared,
        )
        return Stage(self.stage_names[0], estimate, mics, details=dict(zip(names, details, strict=True)))
