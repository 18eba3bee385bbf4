"""The shape of a mixture."""

from dataclasses import dataclass
from typing import Annotated, Self

from gpusep.errors import InputError
from gpusep.options import DERIVED, MAX_CHANNELS, Options, Range, SampleRate, Sources

MAX_SECONDS = 600
Mics = Annotated[int, Range(1, MAX_CHANNELS)]


@dataclass(frozen=True, kw_only=True)
class Recording(Options):
    group = "scene"

    sources: Sources = 2
    mics: Mics = DERIVED
    use_mics: tuple[Annotated[int, Range(0, MAX_CHANNELS - 1)], ...] | None = None
    sample_rate: SampleRate = 16_000
    duration: Annotated[float, Range(0.01, MAX_SECONDS, "seconds")] = 5.0

    def resolve(self, mics: int) -> Self:
        recording = self.defaulting(mics=mics)
        if not (kept := recording.kept) or max(kept) >= recording.mics or len(set(kept)) < len(kept):
            raise InputError(
                f"scene.use_mics={kept} must name microphones from 0 to {recording.mics - 1}, each once"
            )
        return recording

    @property
    def kept(self) -> list[int]:
        """The microphones that methods are given. All are simulated, so a subset changes nothing else."""
        return list(range(self.mics) if self.use_mics is None else self.use_mics)

    @property
    def length(self) -> int:
        return round(self.duration * self.sample_rate)
