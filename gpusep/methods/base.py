"""What every separator is: a frozen dataclass of its own options, with a version and one call."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import asdict, dataclass, field
from typing import ClassVar, Literal, Self

from torch import Tensor

from gpusep.dsp.stft import Stft, mask_stft
from gpusep.errors import InputError
from gpusep.io.models import Model
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import DERIVED, MAX_SOURCES, Options, RecordingSetup, Samples


@dataclass(frozen=True, eq=False)
class Stage:
    """One named result of a method."""

    name: str
    estimate: Tensor  # (batch, output, sample), at the level of MixtureBatch.waveform; some may be spare
    mics: tuple[int, ...] | None = None  # each output's reference microphone; 0 if None
    stft: Stft | None = None  # of the mask, and of the ideal mask that it is judged by
    mask: Tensor | None = None  # (batch, source, freq, frame); boolean if binary
    unscaled: Tensor | None = None  # the outputs of W itself, where its scale has a meaning
    details: dict[str, Tensor] = field(default_factory=dict)  # (batch,) or (batch, source) columns


@dataclass(frozen=True, kw_only=True)
class Method(Options, ABC):
    group = "method"
    name: ClassVar[str]
    version: ClassVar[int] = 1  # raised whenever its outputs change, so that stored rows are renewed
    stage_names: ClassVar[tuple[str, ...]] = ("output",)
    min_channels: ClassVar[int] = 2
    needs_a_channel_per_source: ClassVar[bool] = True
    counts_sources: ClassVar[bool] = False  # outputs that it does not find are silent
    sees: ClassVar[tuple[Literal["images", "references"], ...]] = ()  # of MixtureBatch; nothing if blind
    needs_a_model: ClassVar[bool] = False  # a pretrained one, which decides how many talkers it gives
    takes_spectra: ClassVar[bool] = False  # so that mixing bin by bin can feed it
    is_differentiable: ClassVar[bool] = False  # so that ``separate`` passes gradients to its mixture
    footprint: ClassVar[Footprint] = Footprint()

    @abstractmethod
    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        """Each of ``stage_names`` in turn."""

    def resolve(self, setup: RecordingSetup) -> Self:
        """A copy with every default filled in, or an error if it cannot serve this setup."""
        if setup.channels < self.min_channels:
            raise InputError(f"{self.name} tells talkers apart by position: it needs 2 channels or more")
        if self.needs_a_channel_per_source and setup.sources > setup.channels:
            raise InputError(
                f"{self.name} needs a microphone for each talker, got {setup.sources} talkers "
                f"and {setup.channels} microphones (fastmnmf, cacgmm and auto do not)"
            )
        if setup.per_bin and not self.takes_spectra:
            raise InputError(f"{self.name} works on waveforms, which scene.mixing=per_bin does not make")
        given = {**asdict(self.stft(setup.sample_rate)), "spacing": setup.spacing}
        return self.defaulting(**{name: value for name, value in given.items() if name in self.names()})

    def stft(self, sample_rate: int) -> Stft:
        """The transform that sets its memory, and that ``per_bin`` mixing happens in."""
        return mask_stft(sample_rate)

    def pretrained(self) -> Model | None:
        """The model that its options name."""
        return None

    def load(self, setup: RecordingSetup) -> None:
        """Reads its weights, so that bad ones stop a run before it starts."""

    def own_sources(self) -> int | None:
        """How many outputs it gives, whatever is asked."""
        return MAX_SOURCES if self.counts_sources else None

    def inner_methods(self) -> tuple["Method", ...]:
        """The methods that its options choose to run inside it."""
        return ()

    def truth(self, seen: Tensor | None) -> Tensor:
        """One of the things that it ``sees``, which the caller may have left out."""
        if seen is None:
            raise InputError(f"{self.name} needs the true sources: pass images=, or run a study")
        return seen

    def key_for_reuse(self) -> Hashable:
        """Equal for two methods only if they make the same of a mixture."""
        return self

    def facts(self, setup: RecordingSetup) -> dict[str, object]:
        """Columns that say something of the method in this setup."""
        return {}


@dataclass(frozen=True, kw_only=True)
class AnyMicMethod(Method):
    """A single-stage method that can give each output as any microphone hears it."""

    @abstractmethod
    def separate_at_mics(self, mixture: MixtureBatch, mics: tuple[int, ...]) -> Stage:
        """Output n at microphone ``mics[n]``. The order of the outputs does not depend on ``mics``."""

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        yield self.separate_at_mics(mixture, (0,) * mixture.sources)


@dataclass(frozen=True, kw_only=True)
class MaskingMethod(Method):
    """A method that masks the spectrum, by default with the STFT of the binary-mask papers."""

    window_length: Samples = DERIVED
    nfft: Samples = DERIVED
    hop: Samples = DERIVED

    def stft(self, sample_rate: int) -> Stft:
        return mask_stft(sample_rate, self.window_length, self.nfft, self.hop)
