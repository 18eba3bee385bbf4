"""How a method's memory grows with a recording, which sets the longest that it is given at once."""

from dataclasses import dataclass

from gpusep.dsp.stft import Stft
from gpusep.options import RecordingSetup

MAX_VALUES = 2**29  # that a method may hold of one recording


@dataclass(frozen=True)
class Footprint:
    """By default, one outer product of the channels for each time-frequency unit."""

    copies: int = 1  # of that, held at once
    per_unit: int | None = None  # values for each unit, where they are not an outer product
    is_known: bool = True  # if not, the waveform alone is counted

    def values(self, stft: Stft, setup: RecordingSetup, length: int) -> int:
        if not self.is_known:
            return setup.channels * length
        return self.copies * stft.units(length) * (self.per_unit or max(setup.channels, setup.sources) ** 2)
