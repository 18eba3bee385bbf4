"""Finding each mixture's estimates in a folder, under the names that systems give them."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.export_record import TOLERANCE, signature

SPELLINGS = (
    *("{name}_{n}", "s{n}/{name}", "{name}_s{n}", "{name}_sim_{n}"),
    *("{name}_est{n}", "{name}/s{n}_estimate"),  # Asteroid
    *("{name}_source{n}hat", "item{name}_source{n}hat", "{name}/source{n}hat"),  # SpeechBrain
)
# Their recipes number clips in an order of their own, and save each one's mixture under its number.
SAVED_MIXTURE = re.compile(r"(.*\bex_\d+)/mixture|(.*\bitem\d+)_mix")


class EstimateFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, self.by_name = folder, audio.by_name(folder)

    def of(self, names: tuple[str, ...], heard: np.ndarray, sample_rate: int, sources: int) -> list[Path]:
        """A file for each source, or one with a channel for each. ``heard`` is microphone 0."""
        number = int(names[-1])
        theirs = (
            self._saved_with(heard, sample_rate)
            if self._saved_mixtures
            else [f"ex_{number}", f"item{number}"]
        )
        names = (*names, *theirs)
        wanted = [
            [spelling.format(name=name, n=n) for n in range(first, first + sources)]
            for name in names
            for spelling in SPELLINGS
            for first in (1, 0)
        ]
        for files in wanted:
            if all(file in self.by_name for file in files):
                return [self.by_name[file] for file in files]
        for file in (self.by_name[name] for name in names if name in self.by_name):
            if sources in (1, audio.inspect(file).channels):
                return [file]
        if not theirs:
            raise InputError(f"none of the mixtures that were saved in {self.folder} is {names[0]}")
        nearest = max([[f"{names[0]}_{n + 1}" for n in range(sources)], *wanted], key=self._how_many)
        raise InputError(f"{self.folder} has no estimate {next(f for f in nearest if f not in self.by_name)}")

    @property
    def go_by_number_alone(self) -> bool:
        return not self._saved_mixtures and any(re.match(r"(ex_|item)\d+[/_]", name) for name in self.by_name)

    def _how_many(self, files: list[str]) -> int:
        return sum(file in self.by_name for file in files)

    def _saved_with(self, heard: np.ndarray, sample_rate: int) -> list[str]:
        """The name of the saved mixture that this one is, if any is."""
        own = np.array(signature(heard[None], sample_rate)[0])
        distances = np.linalg.norm(self._signatures - own, axis=-1)
        return [list(self._saved_mixtures)[distances.argmin()]] if distances.min() < 5 * TOLERANCE else []

    @cached_property
    def _saved_mixtures(self) -> dict[str, Path]:
        found = ((SAVED_MIXTURE.fullmatch(name), file) for name, file in self.by_name.items())
        return {match[1] or match[2]: file for match, file in found if match}

    @cached_property
    def _signatures(self) -> np.ndarray:
        sounds = map(audio.read, self._saved_mixtures.values())
        return np.array([signature(signal[:1], rate)[0] for signal, rate in sounds])


def read_estimates(files: list[Path], sources: int, sample_rate: int) -> list[np.ndarray]:
    """One signal for each source. Of a source's own file, channel 0 counts."""
    signals = [audio.resample(*audio.read(file), sample_rate) for file in files]
    return [signal[0] for signal in signals] if len(files) == sources else list(signals[0])
