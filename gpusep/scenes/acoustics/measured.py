"""A real room: one measured multichannel impulse response for each source position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import InputError, unknown
from gpusep.io import audio
from gpusep.io.files import absolute
from gpusep.options import RecordingSetup, Spacing
from gpusep.scenes.acoustics.decay import measure_rt60
from gpusep.scenes.acoustics.response_sets import Position, one_room, positions_in
from gpusep.scenes.acoustics.space import Heard, Layout, Space, convolved, start_of
from gpusep.scenes.draws import Draws
from gpusep.scenes.geometry.array import Array
from gpusep.scenes.recording import Recording

MAX_RESPONSE_SECONDS = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Responses(Layout):
    responses: np.ndarray  # (source, mic, tap)

    def delay(self, sample_rate: int) -> float:
        return int(np.abs(self.responses).argmax(-1).max())


@dataclass(frozen=True, kw_only=True)
class MeasuredRoom(Space):
    path: str | None = None
    positions: tuple[str, ...] | None = None  # file names without their suffix
    spacing: Spacing | None = None

    def locations(self) -> tuple[str, ...]:
        return "path", "positions"

    def own_mics(self, recording: Recording) -> int:
        channels = {one.header.channels: one.file for one in self._at(recording.sample_rate).values()}
        if len(channels) > 1 and recording.mics is None:
            raise InputError(
                "impulse responses differ in channels: "
                + ", ".join(f"{file.name} has {count}" for count, file in channels.items())
            )
        if (recording.mics or 0) > min(channels):
            raise InputError(f"scene.mics={recording.mics}, but {channels[min(channels)]} has fewer")
        return min(channels)

    def resolve(self, recording: Recording) -> Self:
        room, rate = replace(self, path=absolute(self.path)), recording.sample_rate
        if (count := len(self._at(rate))) < recording.sources:
            raise InputError(f"{recording.sources} sources need as many positions, found {count}")
        if self._taps(rate) > MAX_RESPONSE_SECONDS * rate:
            raise InputError(f"{self.path} holds responses longer than {MAX_RESPONSE_SECONDS} s")
        return room

    def setup(self, recording: Recording) -> RecordingSetup:
        setup = RecordingSetup(recording.sample_rate, len(recording.kept), recording.sources)
        return replace(
            Array(spacing=self.spacing).setup(recording) if self.spacing else setup, reverberant=True
        )

    def folder(self) -> Path:
        path = Path(str(self.path))
        return path.parent if path.is_file() else path

    def drawn_from(self, recording: Recording) -> dict[str, Path]:
        return {name: position.file for name, position in self._at(recording.sample_rate).items()}

    def layout(self, recording: Recording, draws: Draws, seconds: float, has_noise_source: bool) -> Responses:
        positions, random = self._at(recording.sample_rate), draws.stream("layout")
        names = [list(positions)[index] for index in random.permutation(len(positions))[: recording.sources]]
        responses, rt60s = zip(*(self._response(name, recording) for name in names), strict=True)
        return Responses(
            names=names,
            angles=np.array([positions[name].angle for name in names], float),
            mic_positions=Array(spacing=self.spacing).positions(recording.mics, random)
            if self.spacing
            else None,
            facts={"rt60_measured": float(np.mean(rt60s))},
            files=tuple(positions[name].file for name in names),
            responses=np.stack(responses),
        )

    def hear(
        self,
        speech: Tensor,
        noise: Tensor | None,
        layouts: Sequence[Responses],
        reference: str,
        sample_rate: int,
    ) -> Heard:
        h = torch.from_numpy(np.array([layout.responses for layout in layouts], np.float32)).to(speech.device)
        images = convolved(speech, h)
        references = (
            images
            if reference == "image"
            else convolved(speech, start_of(h, reference, sample_rate, h.abs().argmax(-1)))
        )
        return Heard(images, references, [{}] * len(layouts))

    @cached_property
    def _found(self) -> dict[int, dict[str, Position]]:
        return {}

    def _at(self, sample_rate: int) -> dict[str, Position]:
        """The positions, each from the file that best suits this rate."""
        if self.path is None:
            raise InputError(
                "scene=measured needs scene.path=DIR, a folder of impulse responses, or a SOFA file"
            )
        if sample_rate not in self._found:
            found = positions_in(path := Path(str(absolute(self.path))))
            for name in (name for name in self.positions or () if name not in found):
                raise unknown("position", name, found)
            chosen = {name: found[name] for name in self.positions or ()}
            self._found[sample_rate] = chosen or one_room(path, found, sample_rate)
        return self._found[sample_rate]

    def _taps(self, sample_rate: int) -> int:
        headers = (position.header for position in self._at(sample_rate).values())
        return int(max(header.length / header.sample_rate for header in headers) * sample_rate) + 2

    @cached_property
    def _loaded(self) -> dict[tuple[str, Recording], tuple[np.ndarray, float]]:
        return {}

    def _response(self, name: str, recording: Recording) -> tuple[np.ndarray, float]:
        if (name, recording) not in self._loaded:
            position, wanted = self._at(recording.sample_rate)[name], recording.sample_rate
            response, rate = position.read()[: recording.mics], position.header.sample_rate
            if not response.any(-1).all():
                raise InputError(f"{position.file} has a silent channel, at {name}")
            resampled = audio.resample(response, rate, wanted) * (rate / wanted)
            self._loaded[name, recording] = (
                audio.fitted(resampled, self._taps(wanted)),
                measure_rt60(response, rate),
            )
        return self._loaded[name, recording]
