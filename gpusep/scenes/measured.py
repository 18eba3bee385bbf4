"""A real room: one measured multichannel impulse response for each source position."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from gpusep.errors import InputError, unknown
from gpusep.io import audio
from gpusep.io.files import absolute, digest, sampled_digest
from gpusep.options import RecordingSetup, Spacing
from gpusep.scenes.decay import measure_rt60
from gpusep.scenes.mixing import Layout, MixedScene
from gpusep.scenes.pool import LAYOUT, stream
from gpusep.scenes.response_sets import Position, one_room, positions_in

MAX_RESPONSE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Measured(MixedScene):
    name = "measured"
    version = 2
    locations = ("path", "positions")

    path: str | None = None
    positions: tuple[str, ...] | None = None  # file names without their suffix
    spacing: Spacing | None = None

    def resolve(self) -> Self:
        if self.path is None:
            raise InputError(
                "scene=measured needs scene.path=DIR, a folder of impulse responses, or a SOFA file"
            )
        scene = replace(self, path=absolute(self.path))
        if len(scene._positions) < self.sources:
            raise InputError(f"{self.sources} sources need as many positions, found {len(scene._positions)}")
        channels = {position.header.channels: position.file for position in scene._positions.values()}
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
        return digest(list(self._positions))

    def folder(self) -> Path:
        path = Path(str(self.path))
        return path.parent if path.is_file() else path

    def input_files(self) -> list[Path]:
        return list(dict.fromkeys(position.file for position in self._positions.values()))

    def tail(self) -> int:
        seconds = max(one.header.length / one.header.sample_rate for one in self._positions.values())
        return int(seconds * self.sample_rate) + 2

    def prepare(self, seed: int, indices: range) -> None:
        for mixture in indices[:100]:
            self.layout(seed, mixture)

    def layout(self, seed: int, mixture: int) -> Layout:
        order = stream(seed, LAYOUT, mixture).permutation(len(self._positions))[: self.sources]
        names = tuple(list(self._positions)[index] for index in order)
        responses, rt60s = zip(*map(self._response, names), strict=True)
        return Layout(
            names,
            tuple(self._positions[name].angle for name in names),
            float(np.mean(rt60s)),
            np.stack(responses),
            tuple(self._positions[name].file for name in names),
        )

    @cached_property
    def _positions(self) -> dict[str, Position]:
        found = positions_in(path := Path(str(self.path)))
        if not self.positions:
            return one_room(path, found, self.sample_rate)
        for name in self.positions:
            if name not in found:
                raise unknown("position", name, found)
        return {name: found[name] for name in self.positions}

    @cached_property
    def contents(self) -> str:
        """The positions of a SOFA file share it, so their names count too."""
        files, names = self.input_files(), list(self._positions)
        return digest(
            [(file.name, sampled_digest(file)) for file in files], names * (len(files) < len(names))
        )

    @cached_property
    def _loaded(self) -> dict[str, tuple[np.ndarray, float]]:
        return {}

    def _response(self, name: str) -> tuple[np.ndarray, float]:
        if name not in self._loaded:
            position = self._positions[name]
            response, rate = position.read()[: self.mics], position.header.sample_rate
            if not response.any(-1).all():
                raise InputError(f"{position.file} has a silent channel, at {name}")
            resampled = audio.resample(response, rate, self.sample_rate) * (rate / self.sample_rate)
            padded = audio.fitted(resampled, self.tail())
            self._loaded[name] = padded, measure_rt60(response, rate)
        return self._loaded[name]
