"""A real room: a folder with one multichannel impulse response for each source position."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from gpusep.errors import InputError, unknown
from gpusep.io import audio
from gpusep.io.files import absolute, digest
from gpusep.options import RecordingSetup, Spacing
from gpusep.scenes.mixing import Layout, MixedScene
from gpusep.scenes.pool import LAYOUT, stream
from gpusep.scenes.shoebox import measure_t30

AZIMUTH = re.compile(r"(?:azimuth|angle)_?([+-]?\d+(?:\.\d+)?)", re.IGNORECASE)
MAX_RESPONSE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Measured(MixedScene):
    name = "measured"
    locations = ("path", "positions")

    path: str | None = None
    positions: tuple[str, ...] | None = None  # file names without their suffix
    spacing: Spacing | None = None

    def resolve(self) -> Self:
        if self.path is None:
            raise InputError("scene=measured needs scene.path=DIR, a folder of impulse responses")
        scene = replace(self, path=absolute(self.path))
        if len(scene._files) < self.sources:
            raise InputError(f"{self.sources} sources need as many positions, found {len(scene._files)}")
        channels = {header.channels: file for file, header in scene._headers.items()}
        if len(channels) > 1 and self.mics is None:
            raise InputError(
                "impulse responses differ in channels: "
                + ", ".join(f"{file.name} has {count}" for count, file in channels.items())
            )
        if (self.mics or 0) > min(channels):
            raise InputError(f"scene.mics={self.mics}, but {channels[min(channels)]} has fewer")
        if scene.tail() > MAX_RESPONSE_SECONDS * self.sample_rate:
            raise InputError(f"{self.path} holds responses longer than {MAX_RESPONSE_SECONDS} s")
        return scene.defaulting(mics=min(channels))

    def setup(self) -> RecordingSetup:
        return RecordingSetup(self.sample_rate, self.mics, self.sources, self.spacing, reverberant=True)

    def listing(self) -> str:
        return digest(list(self._files))

    def input_files(self) -> list[Path]:
        return list(self._files.values())

    def tail(self) -> int:
        seconds = max(header.length / header.sample_rate for header in self._headers.values())
        return int(seconds * self.sample_rate) + 2

    def prepare(self, seed: int, indices: range) -> None:
        for mixture in indices[:100]:
            self.layout(seed, mixture)

    def layout(self, seed: int, mixture: int) -> Layout:
        order = stream(seed, LAYOUT, mixture).permutation(len(self._files))[: self.sources]
        names = tuple(list(self._files)[index] for index in order)
        responses, rt60s = zip(*map(self._response, names), strict=True)
        angles = (AZIMUTH.search(name) for name in names)
        return Layout(
            names,
            tuple(float(match[1] if match else "nan") for match in angles),
            float(np.mean(rt60s)),
            np.stack(responses),
            tuple(self._files[name] for name in names),
        )

    @cached_property
    def _files(self) -> dict[str, Path]:
        files = audio.by_name(Path(str(self.path)))
        for name in self.positions or ():
            if name not in files:
                raise unknown("position", name, files)
        return {name: files[name] for name in self.positions or files}

    @cached_property
    def _headers(self) -> dict[Path, audio.Header]:
        return {file: audio.inspect(file) for file in self._files.values()}

    @cached_property
    def _loaded(self) -> dict[str, tuple[np.ndarray, float]]:
        return {}

    def _response(self, name: str) -> tuple[np.ndarray, float]:
        if name not in self._loaded:
            response, rate = audio.read(self._files[name])
            response = response[: self.mics]
            if not response.any(-1).all():
                raise InputError(f"{self._files[name]} has a silent channel")
            resampled = audio.resample(response, rate, self.sample_rate) * (rate / self.sample_rate)
            padded = np.pad(resampled, ((0, 0), (0, self.tail() - resampled.shape[-1])))
            self._loaded[name] = padded, measure_t30(response, rate)
        return self._loaded[name]
