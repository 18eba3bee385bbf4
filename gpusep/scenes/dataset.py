"""An existing data set, laid out as ``mix/``, ``s1/``, ``s2/`` and so on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby, takewhile
from pathlib import Path
from typing import Self

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import absolute, digest
from gpusep.options import DERIVED, RecordingSetup, SampleRate, Sources, Spacing
from gpusep.scenes.scene import Batch, Mics, Scene, SceneInputs


@dataclass(frozen=True)
class Clip:
    name: str
    files: tuple[Path, ...]  # the mixture, then each source
    header: audio.Header


@dataclass(frozen=True, kw_only=True)
class Dataset(Scene):
    name = "files"
    uses_speech = False
    locations = ("path",)

    path: str | None = None
    sources: Sources = DERIVED
    mics: Mics = DERIVED
    sample_rate: SampleRate = DERIVED
    spacing: Spacing | None = None

    def resolve(self) -> Self:
        if self.path is None:
            raise InputError("scene=files needs scene.path=DIR, which holds mix/, s1/, s2/, ...")
        clips = replace(self, path=absolute(self.path))._clips
        first, sources = clips[0], len(clips[0].files) - 1
        for clip in clips:
            for key, option, found, usual in (
                ("sample_rate", self.sample_rate, clip.header.sample_rate, first.header.sample_rate),
                ("mics", self.mics, clip.header.channels, first.header.channels),
            ):
                if option is None and found != usual:
                    raise InputError(
                        f"{clip.files[0]} has {key} {found} and {first.files[0].name} has {usual}: "
                        f"set scene.{key}"
                    )
            if clip.header.channels < (self.mics or 0):
                raise InputError(f"scene.mics={self.mics}, but {clip.files[0]} has fewer channels")
        if self.sources not in (None, sources):
            raise InputError(f"scene.sources={self.sources}, but {self.path} has {sources}")
        return replace(self, path=absolute(self.path)).defaulting(
            sources=sources, mics=first.header.channels, sample_rate=first.header.sample_rate
        )

    def setup(self) -> RecordingSetup:
        return RecordingSetup(self.sample_rate, self.mics, self.sources, self.spacing)

    def longest(self) -> int:
        seconds = max(clip.header.length / clip.header.sample_rate for clip in self._clips)
        return round(seconds * self.setup().sample_rate)

    def count(self, wanted: int | None) -> int:
        return len(self._clips[:wanted])

    def listing(self) -> str:
        return digest([clip.name for clip in self._clips])

    def input_files(self) -> list[Path]:
        return [file for clip in self._clips for file in clip.files]

    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        """Only clips of one length share a batch: padding would change their scores."""
        runs = (list(run) for _, run in groupby(indices, key=lambda k: self._clips[k].header))
        return [self._load_alike(inputs, range(run[0], run[-1] + 1)) for run in runs]

    def _load_alike(self, inputs: SceneInputs, indices: range) -> Callable[[], Batch]:
        clips = [self._clips[k] for k in indices]
        signals = torch.from_numpy(np.array([self._read(clip) for clip in clips]))
        return lambda: Batch(
            indices,
            signals[:, 0].to(inputs.device),
            signals[:, 1:].to(inputs.device),
            [{"utterance": clip.name} for clip in clips for _ in clip.files[1:]],
            {file for clip in clips for file in clip.files},
        )

    def _read(self, clip: Clip) -> list[np.ndarray]:
        """A mono reference stands for every microphone."""
        setup, signals = self.setup(), []
        for file in clip.files:
            signal = audio.resample(*audio.read(file), setup.sample_rate)[: setup.channels]
            signals.append(np.broadcast_to(signal, (setup.channels, signal.shape[-1])))
        return signals

    @cached_property
    def _clips(self) -> list[Clip]:
        root = Path(str(self.path))
        folders = {child.name.lower(): child for child in root.glob("*/")}
        names = ["mix", *takewhile(folders.__contains__, (f"s{n}" for n in count(1)))]
        if "mix" not in folders or len(names) < 2:
            raise InputError(f"{root} must hold the folders mix, s1, s2, ...")
        files = [audio.by_name(folders[name]) for name in names]
        return [self._clip(clip, dict(zip(names, files, strict=True))) for clip in files[0]]

    @staticmethod
    def _clip(name: str, folders: dict[str, dict[str, Path]]) -> Clip:
        header = audio.inspect(folders["mix"][name])
        for folder, files in folders.items():
            if name not in files:
                raise InputError(f"{folders['mix'][name]} has no reference in {folder}/")
            own = audio.inspect(files[name])
            if own[1:] != header[1:] or own.channels not in (1, header.channels):
                raise InputError(f"{files[name]} has {own}, but its mixture has {header}")
        return Clip(name, tuple(files[name] for files in folders.values()), header)
