"""Systems outside Python: mixtures go out as files, and their finished estimates come back in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import absolute
from gpusep.methods.base import Method
from gpusep.methods.mixture_batch import MixtureBatch, Stage
from gpusep.options import RecordingSetup
from gpusep.scenes.scene import Batch


def clip_name(mixture: int) -> str:
    return f"{mixture:06d}"


def export_batch(batch: Batch, sample_rate: int, folder: Path) -> None:
    """In the layout that ``scene=files`` reads."""
    signals = torch.cat([batch.mixture.unsqueeze(1), batch.images], 1).cpu().numpy()
    for mixture, (mix, *images) in zip(batch.indices, signals, strict=True):
        for name, signal in {"mix": mix, **{f"s{n}": s for n, s in enumerate(images, 1)}}.items():
            audio.write(folder / name / f"{clip_name(mixture)}.wav", signal, sample_rate)


@dataclass(frozen=True, kw_only=True)
class Estimates(Method):
    """A folder of mono files, ``000007_1.wav`` or ``s1/000007.wav``, heard at microphone 0."""

    name = "estimates"
    min_channels = 1
    needs_a_channel_per_source = False

    path: str | None = None

    def resolve(self, setup: RecordingSetup) -> Self:
        if self.path is None:
            raise InputError("method=estimates needs method.path=DIR")
        audio.find(Path(self.path).expanduser())
        return replace(super().resolve(setup), path=absolute(self.path))

    def files(self) -> list[Path]:
        return [Path(str(self.path))]

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        signals = [
            [self._read(self._file(names, n), mixture) for n in range(1, mixture.sources + 1)]
            for names in mixture.names
        ]
        yield Stage("output", torch.from_numpy(np.array(signals)).to(mixture.level) / mixture.level)

    @cached_property
    def _by_name(self) -> dict[str, Path]:
        return audio.by_name(Path(str(self.path)))

    def _file(self, names: tuple[str, ...], n: int) -> Path:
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
