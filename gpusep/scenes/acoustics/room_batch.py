"""Speech and noise, heard in a batch of simulated rooms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from gpusep.scenes.acoustics import pyroom
from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.moving import heard_moving
from gpusep.scenes.acoustics.reverberation import Simulation
from gpusep.scenes.acoustics.room_layout import RoomLayout
from gpusep.scenes.acoustics.space import convolved, start_of
from gpusep.scenes.acoustics.walls import Walls


@dataclass(frozen=True)
class RoomBatch:
    """Noise and moving talkers meet the absorption that was found for the talkers where they start."""

    walls: Walls
    layouts: Sequence[RoomLayout]
    start: Simulation
    sample_rate: int

    def talkers(self, speech: Tensor, kind: str) -> Tensor:
        """``(batch, source, mic, sample)``: the images, or a kind of reference."""
        h = self._of_kind(kind, self._rooms(), self.start.responses)
        x = convolved(speech, h)
        for item, walk in enumerate(layout.walk for layout in self.layouts):
            if walk:
                responses_at = partial(self._along_the_way, kind, item)
                x[item] = heard_moving(speech[item], responses_at, h[item], walk.speed, self.sample_rate)
        return x

    def noise(self, signals: Tensor) -> Tensor:
        points = np.array([[layout.noise_source] for layout in self.layouts])
        from_there = self._rooms()._replace(sources=points, source_patterns=None)
        return convolved(signals, self._responses(from_there, np.arange(len(points))))

    def disagreement(self, item: int) -> str | None:
        if self.walls.simulator != "gpusep":
            return None
        one = self.start.alone(item)
        return pyroom.disagreement(
            self.layouts[item].at(), one.absorption, one.responses[0], self.sample_rate
        )

    def _rooms(self) -> Rooms:
        return Rooms.joined([layout.at() for layout in self.layouts])

    def _responses(self, rooms: Rooms, items: np.ndarray) -> Tensor:
        absorption, taps, device = (
            self.start.absorption[items],
            self.start.taps[items],
            self.start.responses.device,
        )
        return self.walls.responses(rooms, absorption, taps, self.sample_rate, device)

    def _along_the_way(self, kind: str, item: int, seconds: np.ndarray) -> Tensor:
        rooms = self.layouts[item].at(seconds)
        whole = None if kind == "direct" else self._responses(rooms, np.full(len(seconds), item))
        return self._of_kind(kind, rooms, whole)

    def _of_kind(self, kind: str, rooms: Rooms, whole: Tensor | None) -> Tensor:
        if kind == "direct" or whole is None:
            return self.walls.direct_paths(rooms, self.sample_rate, self.start.responses.device)
        if kind == "image":
            return whole
        return start_of(
            whole, kind, self.sample_rate, whole.new_tensor(rooms.arrivals(self.sample_rate).round())
        )
