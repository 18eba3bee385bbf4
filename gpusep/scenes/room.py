"""A simulated reverberant room: one layout, or a bank of random ones."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np

from gpusep.errors import InputError
from gpusep.options import DERIVED, Range, RecordingSetup, SampleRate, Spacing
from gpusep.scenes import shoebox
from gpusep.scenes.array import ArrayScene
from gpusep.scenes.mixing import Layout
from gpusep.scenes.pool import LAYOUT, stream
from gpusep.scenes.shoebox import Shoebox

ARRAY_HEIGHT = 1.4
WALL_MARGIN = 0.3  # of random layouts
Metres = Annotated[float, Range(0, 100, "metres")]


@dataclass(frozen=True, kw_only=True)
class Room(ArrayScene):
    name = "room"
    usual_spacing = 0.35

    sample_rate: SampleRate = 10_000
    rt60: Annotated[float, Range(0, 5, "seconds (100 ms is 0.1)")] = 0.1
    size: tuple[Metres, ...] = (5.0, 5.0, 3.0)
    centre: tuple[Metres, ...] = DERIVED
    layouts: Annotated[int, Range(0, 10_000)] = 0
    max_spacing: Spacing | None = None
    mixing: Literal["time"] = "time"

    def resolve(self) -> Self:
        scene = super().resolve()
        if len(self.size) != 3 or min(self.size) < 1 or len(self.centre or self.size) != 3:
            raise InputError("scene.size (at least 1 m each way) and scene.centre are [x,y,z]")
        if (order := shoebox.image_order(self.size, self.rt60)) > shoebox.MAX_ORDER:
            raise InputError(
                f"scene.rt60={self.rt60:g} in this room needs image sources of order {order}, "
                f"past the limit of {shoebox.MAX_ORDER}: lower it or enlarge scene.size"
            )
        if self.max_spacing is not None and not (
            self.layouts and self.max_spacing >= (scene.spacing or np.inf)
        ):
            raise InputError("scene.max_spacing needs scene.layouts and a scene.spacing below it")
        if not self.layouts:
            spread = (130, 50) if self.sources <= 2 else (150, 30)
            scene = scene.defaulting(
                angles=np.linspace(*spread, self.sources).tolist(),
                # Off the middle, where reflections from opposite walls would coincide.
                centre=(0.48 * self.size[0], 0.45 * self.size[1], self._height()),
            )
        scene.placed(seed=0, number=0)
        return scene

    def setup(self) -> RecordingSetup:
        setup = replace(super().setup(), reverberant=self.rt60 > 0)
        return replace(setup, spacing=None) if self.max_spacing else setup

    def tail(self) -> int:
        return shoebox.response_length(self.size, self.rt60, self.sample_rate)

    def prepare(self, seed: int, indices: range) -> None:
        for mixture in indices[: max(1, self.layouts)]:
            self.layout(seed, mixture)

    def layout(self, seed: int, mixture: int) -> Layout:
        number = mixture % max(1, self.layouts)
        room, angles = self.placed(seed, number)
        responses, measured = shoebox.responses(room)
        name = f"random {number}" if self.layouts else "fixed"
        return Layout((name,) * self.sources, angles, measured, responses)

    def placed(self, seed: int, number: int) -> tuple[Shoebox, tuple[float, ...]]:
        """A layout's positions, and the angles of its talkers."""
        if not self.layouts:
            room = self._shoebox(self.centre, 0.0, self.spacing or 0, self.angles)
            if outside := _first_outside(room, margin=0):
                raise InputError(f"{outside} is outside the room of {list(self.size)} m")
            return room, self.angles

        random = stream(seed, LAYOUT, number)
        angles = self.angles or self.random_angles(random)
        spacing = random.uniform(self.spacing or 0, self.max_spacing or self.spacing or 0)
        for _ in range(2000):
            centre = self.centre or (*random.uniform(0, self.size[:2]), self._height())
            room = self._shoebox(centre, random.uniform(0, 360), spacing, angles)
            if not _first_outside(room, WALL_MARGIN):
                return room, angles
        raise InputError(
            f"the array and talkers {self.distance:g} m away do not fit in a room of "
            f"{list(self.size)} m, {WALL_MARGIN} m from its walls"
        )

    def _height(self) -> float:
        return min(ARRAY_HEIGHT, 0.6 * self.size[2])

    def _shoebox(
        self, centre: tuple[float, ...], facing: float, spacing: float, angles: tuple[float, ...]
    ) -> Shoebox:
        def point(distance: float, angle: float) -> tuple[float, ...]:
            turn, (x, y, z) = math.radians(facing + angle), map(float, centre)
            return x + distance * math.cos(turn), y + distance * math.sin(turn), z

        return Shoebox(
            self.size,
            tuple(point(spacing * (m - (self.mics - 1) / 2), 0) for m in range(self.mics)),
            tuple(point(self.distance, angle) for angle in angles),
            self.rt60,
            self.sample_rate,
            facing if self.pickup == "directional" else None,
        )


def _first_outside(room: Shoebox, margin: float) -> str | None:
    for kind, points in (("microphone", room.mics), ("talker", room.talkers)):
        for number, point in enumerate(points):
            if not all(margin < x < side - margin for x, side in zip(point, room.size, strict=True)):
                return f"{kind} {number} at {[round(x, 2) for x in point]}"
    return None
