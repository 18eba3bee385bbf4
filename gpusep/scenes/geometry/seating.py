"""Where the talkers are around an array, seen from above."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated, Literal, Self

import numpy as np

from gpusep.errors import InputError
from gpusep.options import DERIVED, Drawn, Options, Range
from gpusep.scenes.draws import SAMPLED_FIRST, Draws, is_range, span
from gpusep.scenes.geometry.array import Array
from gpusep.scenes.geometry.points import Degrees, angles_between, at_angles

IN_FRONT = (20.0, 160.0)  # a line cannot tell its two sides apart, and hardly anything near its ends
ALL_ROUND = (0.0, 360.0)
TRIES = 2000


@dataclass(frozen=True, kw_only=True)
class Seating(Options):
    group = "scene"

    distance: Drawn[Annotated[float, Range(0.05, 100, "metres")]] = 1.5
    angles: tuple[Degrees, ...] = DERIVED  # stays None where each layout draws its own
    angle_range: tuple[Degrees, Degrees] | None = None  # in front of a line, and all round any other array
    min_separation: Annotated[float, Range(0, 180, "degrees")] = DERIVED
    min_gap: Annotated[float, Range(0, 100, "metres")] = 0.0
    region: Literal["ring", "square"] = "ring"

    only_with = {
        **{name: {"angles": None} for name in ("min_separation", "min_gap", "region")},
        "angle_range": {"angles": None, "region": "ring"},
    }

    def resolve(self, sources: int, array: Array) -> Self:
        is_in_front = array.array == "line" and not self.is_square
        seating = self.defaulting(
            min_separation=min(30.0, 100 / sources), angle_range=None if is_in_front else ALL_ROUND
        )
        if self.angles is not None and len(self.angles) != sources:
            raise InputError(f"scene.angles has {len(self.angles)} angles for {sources} sources")
        if self.is_square and not is_range(self.distance):
            raise InputError("scene.region=square needs a range of scene.distance: [nearest, half the side]")
        if seating._slack(sources) < 0:
            raise InputError(
                f"{sources} talkers {seating.min_separation:g}° apart do not fit between "
                f"{seating._arc[0]:g}° and {seating._arc[1]:g}°: lower scene.min_separation"
            )
        return seating

    @property
    def is_square(self) -> bool:
        return self.region == "square" and self.angles is None

    def furthest(self) -> Self:
        return self if self.is_square else replace(self, distance=span(self.distance)[1])

    def draw(self, sources: int, random: np.random.Generator, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Each talker's angle and distance."""
        distances, (near, far) = draws.values("distance", self.distance, sources), span(self.distance)
        if self.angles is not None:
            return np.array(self.angles), distances
        # If the first layouts all fit with little patience, the later ones will with much.
        for attempt in range(TRIES * (1 if draws.number < SAMPLED_FIRST else 100)):
            if self.is_square:
                x, y = random.uniform(-far, far, (2, sources))
                angles, distances = np.degrees(np.arctan2(y, x)) % 360, np.hypot(x, y)
            else:
                angles = self._angles(sources, random)
                distances = random.uniform(near, far, sources) if attempt else distances
            gaps = (np.linalg.norm(a - b) for a, b in combinations(at_angles(angles, distances), 2))
            is_apart = not (angles_between(angles) < self.min_separation - 1e-9).any()
            if is_apart and distances.min() >= near and all(gap >= self.min_gap for gap in gaps):
                return angles, distances
        raise InputError(
            f"{sources} talkers {self.min_gap:g} m and {self.min_separation:g}° apart do not fit within "
            f"{far:g} m of the array: lower scene.min_gap or scene.min_separation"
        )

    def _angles(self, sources: int, random: np.random.Generator) -> np.ndarray:
        """Uniform over all the ways to keep the talkers ``min_separation`` apart."""
        spare, start = random.uniform(0, self._slack(sources), sources), self._arc[0]
        if self._is_all_round:
            spare[0], turn = 0, random.uniform(0, 360)
            return (
                start
                + random.permutation(turn + np.sort(spare) + np.arange(sources) * self.min_separation) % 360
            )
        return random.permutation(start + np.sort(spare) + np.arange(sources) * self.min_separation)

    @property
    def _arc(self) -> tuple[float, float]:
        return self.angle_range or IN_FRONT

    @property
    def _is_all_round(self) -> bool:
        return self._arc[1] - self._arc[0] >= 360

    def _slack(self, sources: int) -> float:
        if self._is_all_round:
            return 360 - sources * self.min_separation
        return self._arc[1] - self._arc[0] - (sources - 1) * self.min_separation
