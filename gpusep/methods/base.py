"""What every separator is: a frozen dataclass of options with one call."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

from gpusep.bss.wpe import dereverberate, wpe_stft
from gpusep.dsp.stft import Stft, mask_stft
from gpusep.errors import InputError
from gpusep.methods.mixture_batch import MixtureBatch, Stage
from gpusep.options import Options, Range, RecordingSetup, Samples

MAX_VALUES = 2**29  # see Method.size


@dataclass(frozen=True, kw_only=True)
class Method(Options, ABC):
    group = "method"
    name: ClassVar[str]
    stage_names: ClassVar[tuple[str, ...]] = ("output",)
    min_channels: ClassVar[int] = 2
    needs_a_channel_per_source: ClassVar[bool] = True
    counts_sources: ClassVar[bool] = False  # outputs that it does not find are silent
    sees_truth: ClassVar[bool] = False
    follows: ClassVar[tuple[str, ...]] = ("window_length", "nfft", "hop", "spacing")  # the setting

    wpe: bool = False
    wpe_taps: Annotated[int, Range(1, 64, "frames")] = 10
    wpe_delay: Annotated[int, Range(1, 64, "frames")] = 3
    wpe_iterations: Annotated[int, Range(1, 100)] = 3

    @abstractmethod
    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        """Each of ``stage_names`` in turn."""

    def __call__(self, mixture: MixtureBatch) -> Iterator[Stage]:
        return self.stages(self._dereverberated(mixture) if self.wpe else mixture)

    def resolve(self, setup: RecordingSetup) -> Self:
        """A copy with every default filled in, or an error if it cannot serve this setting."""
        if setup.channels < self.min_channels:
            raise InputError(f"{self.name} tells talkers apart by position: it needs 2 channels or more")
        if self.needs_a_channel_per_source and setup.sources > setup.channels:
            raise InputError(
                f"{self.name} needs a microphone for each talker, got {setup.sources} talkers "
                f"and {setup.channels} microphones (fastmnmf, cacgmm and auto do not)"
            )
        if setup.per_bin and (self.wpe or not self.takes_spectra()):
            raise InputError(
                f"{'wpe' if self.wpe else self.name} works on waveforms, which "
                "scene.mixing=per_bin does not make"
            )
        defaults = {**asdict(self.stft(setup.sample_rate)), "spacing": setup.spacing}
        return self.defaulting(**{name: defaults[name] for name in self.follows if name in self.names()})

    @property
    def works_in_pieces(self) -> bool:
        """Whether a long recording may be cut up for it."""
        return not (self.counts_sources or self.sees_truth)

    def size(self, setup: RecordingSetup, length: int) -> int:
        """Time-frequency units times channels squared, which its memory grows with."""
        return self.stft(setup.sample_rate).units(length) * max(setup.channels, setup.sources) ** 2

    def check_length(self, setup: RecordingSetup, length: int) -> None:
        values = self.size(setup, length)
        if values > MAX_VALUES:
            raise InputError(
                f"{length / setup.sample_rate:.0f} s of {setup.channels} channels is past "
                f"{self.name}'s limit of {length / setup.sample_rate * MAX_VALUES / values:.0f} s "
                "at these settings: cut it up, or lower the sample rate"
            )

    def takes_spectra(self) -> bool:
        return False

    def stft(self, sample_rate: int) -> Stft:
        """The transform that sets its memory, and that ``per_bin`` mixing happens in."""
        return mask_stft(sample_rate)

    def facts(self, setup: RecordingSetup) -> dict[str, object]:
        """Columns that say something of the method in this setting."""
        return {}

    def files(self) -> list[Path]:
        """Files whose contents the results depend on."""
        return []

    def version(self) -> str:
        """Changes with code that lives neither in gpusep nor in ``files``."""
        return ""

    def _dereverberated(self, mixture: MixtureBatch) -> MixtureBatch:
        options = self.wpe_taps, self.wpe_delay, self.wpe_iterations
        stft = wpe_stft(mixture.sample_rate)
        dry = mixture.reuse("wpe", options, lambda: dereverberate(mixture.waveform, stft, *options))
        return replace(mixture, waveform=dry, history=options)


@dataclass(frozen=True, kw_only=True)
class MaskingMethod(Method):
    """A method that masks the spectrum, by default with the STFT of the binary-mask papers."""

    window_length: Samples | None = None
    nfft: Samples | None = None
    hop: Samples | None = None

    def stft(self, sample_rate: int) -> Stft:
        return mask_stft(sample_rate, self.window_length, self.nfft, self.hop)
