"""``method=estimates``: the finished outputs of a system outside Python."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import absolute, content_digest
from gpusep.methods.base import Method, Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import RecordingSetup
from gpusep.scenes.scene import Batch, Scene


def clip_name(mixture: int) -> str:
    return f"{mixture:06d}"


def clip_names(batch: Batch, scene: Scene) -> list[tuple[str, ...]]:
    """What the files of each mixture may be called: by its number, or as a data set calls it."""
    clips = (fact["utterance"] for fact in batch.facts[:: batch.images.shape[1]])
    pairs = zip(batch.indices, clips, strict=True)
    return [(clip_name(k),) if scene.uses_speech else (clip, clip_name(k)) for k, clip in pairs]


@dataclass(frozen=True, kw_only=True)
class Estimates(Method):
    """A folder of mono files, ``000007_1.wav`` or ``s1/000007.wav``, heard at microphone 0."""

    name = "estimates"
    min_channels = 1
    needs_a_channel_per_source = False

    locations = ("path",)

    path: str | None = None

    def resolve(self, setup: RecordingSetup) -> Self:
        if self.path is None:
            raise InputError("method=estimates needs method.path=DIR")
        audio.find(Path(self.path).expanduser())
        return replace(super().resolve(setup), path=absolute(self.path))

    @property
    def folder(self) -> Path:
        return Path(str(self.path))

    @cached_property
    def contents(self) -> str:
        return content_digest(self.folder)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        signals = [
            [self._read(self.file(names, n), mixture) for n in range(1, mixture.sources + 1)]
            for names in mixture.names
        ]
        yield Stage("output", torch.from_numpy(np.array(signals)).to(mixture.level) / mixture.level)

    @cached_property
    def _by_name(self) -> dict[str, Path]:
        return audio.by_name(self.folder)

    def file(self, names: tuple[str, ...], n: int) -> Path:
        spellings = [spelling for name in names for spelling in (f"{name}_{n}", f"s{n}/{name}")]
        for spelling in spellings:
            if spelling in self._by_name:
                return self._by_name[spelling]
        raise InputError(f"{self.path} has no estimate {' or '.join(spellings)}")

    def _read(self, file: Path, mixture: MixtureBatch) -> np.ndarray:
        signal = audio.resample(*audio.read(file), mixture.sample_rate)
        missing = mixture.length - signal.shape[-1]
        if len(signal) != 1 or abs(missing) > 2:  # resampling there and back rounds the length
            raise InputError(
                f"{file} has {audio.inspect(file)}; expected 1 of "
                f"{mixture.length} at {mixture.sample_rate} Hz"
            )
        return np.pad(signal[0], (0, 2))[: mixture.length]
