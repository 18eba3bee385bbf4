"""One mixture's simulated room."""

from dataclasses import dataclass

import numpy as np

from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.space import Layout
from gpusep.scenes.geometry.placement import Placed, Walk

PLAN_POINTS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class RoomLayout(Layout):
    placed: Placed
    mic_patterns: np.ndarray | None
    rt60: float
    walk: Walk | None
    seconds: float
    noise_source: np.ndarray | None

    def at(self, seconds: np.ndarray | tuple[float, ...] = (0,)) -> Rooms:
        """The room once for each of these times, with the talkers where they then are."""
        placed, same = self.placed, np.zeros(len(seconds), int)
        angles = self.angles[None][same] + (self.walk.progress(np.asarray(seconds)) if self.walk else 0)
        return Rooms(
            placed.size[None][same],
            placed.talkers_at(angles),
            placed.mics[None][same],
            placed.talker_patterns(angles),
            None if self.mic_patterns is None else self.mic_patterns[None][same],
        )

    def delay(self, sample_rate: int) -> float:
        return self.at().arrivals(sample_rate).max()

    def floor_plan(self, mics: list[int]) -> dict[str, np.ndarray]:
        paths = self.at(np.linspace(0, self.seconds, PLAN_POINTS if self.walk else 1)).sources
        noise = {} if self.noise_source is None else {"noise": self.noise_source}
        return {"size": self.placed.size, "mics": self.placed.mics[mics], "paths": paths, **noise}
