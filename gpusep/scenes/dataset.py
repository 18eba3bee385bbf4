"""An existing data set of mixtures and their references."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import absolute
from gpusep.options import DERIVED, RecordingSetup, SampleRate, Sources, Spacing
from gpusep.scenes.dataset_layouts import Clip, clips_in
from gpusep.scenes.recording import Mics
from gpusep.scenes.scene import Batch, Scene, SceneInputs, alike
from gpusep.scenes.speech.talkers import in_mixture_name
from gpusep.scenes.speech.transcripts import Transcript, transcript_near


@dataclass(frozen=True, kw_only=True)
class Dataset(Scene):
    name = "files"
    version = 2
    uses_speech = False

    path: str | None = None
    sources: Sources = DERIVED
    mics: Mics = DERIVED
    sample_rate: SampleRate = DERIVED
    spacing: Spacing | None = None

    def locations(self) -> tuple[str, ...]:
        return ("path",)

    def resolve(self) -> Self:
        if self.path is None:
            raise InputError("scene=files needs scene.path=DIR, which holds mix/, s1/, s2/, ...")
        scene = replace(self, path=absolute(self.path))
        first, *others = (clip.mixture for clip in scene._clips)
        usual = scene._headers[first]
        for file in (first, *others):
            header = scene._headers[file]
            for key, option, found, expected in (
                ("sample_rate", self.sample_rate, header.sample_rate, usual.sample_rate),
                ("mics", self.mics, header.channels, usual.channels),
            ):
                if option is None and found != expected:
                    raise InputError(
                        f"{file} has {key} {found} and {first.name} has {expected}: set scene.{key}"
                    )
            if header.channels < (self.mics or 0):
                raise InputError(f"scene.mics={self.mics}, but {file} has fewer channels")
        resolved = scene.defaulting(
            sources=scene._clips[0].sources, mics=usual.channels, sample_rate=usual.sample_rate
        )
        vars(resolved)["_found"] = scene._found  # a large set takes seconds to list
        return resolved

    def setup(self) -> RecordingSetup:
        return RecordingSetup(self.sample_rate, self.mics, self.sources, self.spacing)

    def references(self) -> dict[str, int]:
        return self._channels_of_references

    def longest(self) -> int:
        headers = (self._headers[clip.mixture] for clip in self._clips)
        return round(max(header.length / header.sample_rate for header in headers) * self.sample_rate)

    def count(self, wanted: int | None) -> int:
        return len(self._clips[:wanted])

    def listing(self) -> list[str]:
        return [clip.name for clip in self._clips]

    def folders(self) -> dict[str, Path]:
        return {"": self._found[0]}

    def input_files(self) -> list[Path]:
        return [file for clip in self._clips for file in clip.files("image")]

    def clip_names(self, mixture: int) -> tuple[str, ...]:
        clip = self._clips[mixture]
        stem = clip.name + clip.mixture.stem.removeprefix(Path(clip.name).name)
        return tuple(dict.fromkeys((clip.name, stem, *super().clip_names(mixture))))

    def texts(self, reference: str) -> dict[Path, Transcript | None]:
        return {file: text for clip in self._clips for file, text in _texts(clip, reference).items()}

    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        groups = alike(indices, lambda k: self._headers[self._clips[k].mixture])
        return [self._load_alike(inputs, some) for some in groups]

    def _load_alike(self, inputs: SceneInputs, indices: list[int]) -> Callable[[], Batch]:
        clips = [self._clips[k] for k in indices]
        signals = torch.from_numpy(np.array([self._read(clip, inputs.reference) for clip in clips]))
        said = [text for clip in clips for text in _texts(clip, inputs.reference).values()]
        facts = [{"utterance": clip.name, "talker": talker} for clip in clips for talker in _talkers(clip)]
        return lambda: Batch(
            indices,
            signals[:, 0].to(inputs.device),
            references := signals[:, 1:].to(inputs.device),
            references,
            [row | ({"transcript": t.text} if t else {}) for row, t in zip(facts, said, strict=True)],
            {file for clip in clips for file in clip.files(inputs.reference)} | {t.file for t in said if t},
        )

    def _read(self, clip: Clip, reference: str) -> list[np.ndarray]:
        """A mono reference is that of microphone 0, and is repeated only to fill the array."""
        _, length, rate = self._headers[clip.mixture]
        signals = []
        for parts in [(clip.mixture,), *clip.references[reference]]:
            signal = np.sum([audio.fitted(audio.read(file)[0], length)[: self.mics] for file in parts], 0)
            signal = audio.resample(signal, rate, self.sample_rate)
            signals.append(np.broadcast_to(signal, (self.mics, signal.shape[-1])))
        return signals

    @cached_property
    def _found(self) -> tuple[Path, list[Clip]]:
        return clips_in(Path(str(self.path)))

    @cached_property
    def _clips(self) -> list[Clip]:
        counts = sorted({clip.sources for clip in self._found[1]})
        if self.sources not in counts and (self.sources is not None or len(counts) > 1):
            choices = " or ".join(f"scene.sources={count}" for count in counts)
            raise InputError(
                f"{self.path} has mixtures of {' and '.join(map(str, counts))} talkers: give {choices}"
            )
        return [clip for clip in self._found[1] if self.sources in (None, clip.sources)]

    @cached_property
    def _headers(self) -> dict[Path, audio.Header]:
        files = {
            clip.mixture: [f for kind in clip.references for f in clip.files(kind)] for clip in self._clips
        }
        headers = audio.inspect_all(list(dict.fromkeys(file for some in files.values() for file in some)))
        for mixture, file in ((mixture, file) for mixture, some in files.items() for file in some):
            own, expected = headers[file], headers[mixture]
            if own[1:] != expected[1:] or own.channels not in (1, expected.channels):
                raise InputError(f"{file} has {own}, but its mixture has {expected}")
        return headers

    @cached_property
    def _channels_of_references(self) -> dict[str, int]:
        return {
            kind: min(self._headers[file].channels for clip in self._clips for file in clip.files(kind))
            for kind in self._clips[0].references
        }


def _texts(clip: Clip, reference: str) -> dict[Path, Transcript | None]:
    return {file: transcript_near(file) for file, *_ in clip.references[reference]}


def _talkers(clip: Clip) -> list[str | None]:
    named: list[str | None] = [*in_mixture_name(Path(clip.name).name)]
    return named[: clip.sources] if len(named) >= clip.sources else [None] * clip.sources
