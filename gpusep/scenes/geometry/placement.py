"""Standing an array and its talkers in a room, and walking the talkers about."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np

from gpusep.errors import InputError
from gpusep.options import DERIVED, Drawn, Options, Range
from gpusep.scenes.acoustics.image_sources import NEAREST
from gpusep.scenes.draws import Draws, is_range, span
from gpusep.scenes.geometry.array import Array
from gpusep.scenes.geometry.points import Degrees, at_angles
from gpusep.scenes.geometry.seating import Seating
from gpusep.scenes.recording import Recording

ARRAY_HEIGHT = 1.4
WALL_MARGIN, WALKING_MARGIN = 0.3, 0.1  # of random layouts, and of anyone's path
NOISE_CLEARANCE = 1.0  # metres from the microphones and talkers, where the room allows
SEATINGS, PLACES = 20, (20, 1980)  # to try: mostly, the first few places do
OMNI_SHARE = {"subcardioid": 0.75, "cardioid": 0.5, "hypercardioid": 0.25}
Metres = Annotated[float, Range(0, 100, "metres")]


@dataclass(frozen=True)
class Placed:
    """One layout, in metres from the room's corner."""

    size: np.ndarray  # (3,)
    centre: np.ndarray  # (3,)
    facing: float  # of the array's x axis
    offsets: np.ndarray  # (mic, 3), in the array's own frame
    mics: np.ndarray  # (mic, 3)
    angles: np.ndarray  # this and the rest: (source,)
    distances: np.ndarray
    heights: np.ndarray
    turned: np.ndarray  # degrees, away from the array
    talker_pattern: str

    def talkers_at(self, angles: np.ndarray) -> np.ndarray:
        """``(..., source, 3)``, for talkers who have gone round the array to ``angles``."""
        return self.centre * [1, 1, 0] + at_angles(self.facing + angles, self.distances, self.heights)

    def talker_patterns(self, angles: np.ndarray) -> np.ndarray | None:
        """``(..., source, 4)``, as the image-source method takes them."""
        if not (omni := OMNI_SHARE.get(self.talker_pattern)):
            return None
        ahead = at_angles(self.facing + angles + 180 + self.turned, 1 - omni)
        return np.concatenate([np.full_like(ahead[..., :1], omni), ahead], -1)

    def is_free(self, points: np.ndarray, margin: float, clearance: float = NEAREST) -> np.ndarray:
        to_mics = np.linalg.norm(points[..., None, :] - self.mics, axis=-1).min(-1)
        return _is_inside(points, self.size, margin) & (to_mics >= clearance)


@dataclass(frozen=True)
class Walk:
    """Each talker goes round the array at an even pace, and turns back at a wall."""

    speed: float
    pace: np.ndarray  # (source,): degrees a second, with its sign
    limits: np.ndarray  # (2, source): degrees from the start

    def progress(self, seconds: np.ndarray) -> np.ndarray:
        """Degrees from the start, ``(time, source)``."""
        low, high = self.limits
        return high - np.abs((seconds[:, None] * self.pace - low) % (2 * (high - low)) - (high - low))


@dataclass(frozen=True, kw_only=True)
class Placement(Options):
    group = "scene"

    size: tuple[Drawn[Metres], ...] = (5.0, 5.0, 3.0)
    layouts: Annotated[int, Range(0, 10_000)] | Literal["each"] = DERIVED
    centre: tuple[Drawn[Metres], ...] = DERIVED
    from_middle: tuple[Drawn[Annotated[float, Range(-100, 100, "metres")]], ...] | None = None
    tilt: Annotated[float, Range(0, 180, "degrees")] = 0.0
    talker_height: Drawn[Metres] | None = None
    talker_pattern: Literal["omni", "subcardioid", "cardioid", "hypercardioid"] = "omni"
    talker_facing: Drawn[Degrees] = 0.0
    speed: Drawn[Annotated[float, Range(0, 5, "metres a second")]] = 0.0

    only_with = {"from_middle": {"centre": None}}

    def unused(self) -> dict[str, str]:
        needs = {"talker_facing": "a scene.talker_pattern"} if self.talker_pattern == "omni" else {}
        return super().unused() | needs

    def resolve(self) -> Self:
        if any(len(point) != 3 for point in (self.size, self.centre, self.from_middle) if point is not None):
            raise InputError(
                "scene.size, scene.centre and scene.from_middle are [x,y,z]; each may be a range"
            )
        if min(smallest := self.corner(0)) < 1:
            raise InputError(f"scene.size is at least 1 m each way, got {list(smallest)}")
        if self.layouts or self.from_middle or any(map(is_range, self.size)):
            return self
        return self.defaulting(centre=_near_the_middle(self.corner(0)))

    @property
    def is_drawn(self) -> bool:
        sides = (*self.size, *(self.centre or ()), *(self.from_middle or ()))
        return any(map(is_range, (*sides, self.talker_height, self.talker_facing)))

    def tightest(self, end: Literal[0, 1]) -> Self:
        """The smallest room and the fastest talkers, with every position at one end of its range."""
        ends: dict[str, Any] = {
            "centre": self.centre and [span(side)[end] for side in self.centre],
            "from_middle": self.from_middle and [span(side)[end] for side in self.from_middle],
            "talker_height": self.talker_height and span(self.talker_height)[end],
        }
        return replace(self, size=self.corner(0), speed=span(self.speed)[1], **ends)

    def corner(self, end: Literal[0, 1]) -> tuple[float, ...]:
        """The size of the smallest room, or of the largest."""
        return tuple(span(side)[end] for side in self.size)

    def place(self, recording: Recording, array: Array, seating: Seating, draws: Draws) -> Placed:
        """Tries places for the array until all fit, and only then other angles for the talkers."""
        sources, random, margin = recording.sources, draws.stream("layout"), WALL_MARGIN * bool(self.layouts)
        size = np.array([draws.value(f"size {axis}", side) for axis, side in enumerate(self.size)])
        angles, distances = seating.draw(sources, random, draws)
        offsets = array.positions(recording.mics, random)
        tilted = _tilted(offsets, *draws.values("tilt", (0, self.tilt), 2)) if self.tilt else offsets
        turned = draws.values("facing", self.talker_facing, sources)

        for _ in range(SEATINGS if self.layouts else 1):
            for count in PLACES if self.layouts else (1,):
                centres, facings = self._places(size, count, random, draws)
                facings *= bool(self.layouts) and not seating.is_square
                mics = centres[:, None] + _turned(tilted, facings[:, None])
                talkers = centres[:, None] + at_angles(facings[:, None] + angles, distances)
                if self.talker_height is not None:
                    talkers[..., 2] = draws.values("height", self.talker_height, sources)
                for k in np.flatnonzero(_is_inside(np.hstack([mics, talkers]), size, margin).all(-1))[:1]:
                    seats = angles, distances, talkers[k, :, 2], turned
                    placed = Placed(
                        size, centres[k], facings[k], offsets, mics[k], *seats, self.talker_pattern
                    )
                    if placed.is_free(talkers[k], margin).all():
                        return placed
            angles, distances = seating.draw(sources, random, draws)
        raise InputError(self._why_not(size, mics[0], talkers[0], distances))

    def walk(self, placed: Placed, draws: Draws) -> Walk | None:
        if not (speed := draws.value("speed", self.speed)):
            return None
        steps = np.arange(1, 361)[:, None] * np.array([-1, 1])[:, None, None]
        is_free = placed.is_free(placed.talkers_at(placed.angles + steps), WALKING_MARGIN, WALKING_MARGIN)
        free = np.where(is_free.all(1), 1e7, is_free.argmin(1))  # with no wall in the way, round and round
        if not free.any(0).all():
            raise InputError("a talker is too near a wall or a microphone to walk: change scene.distance")
        way = draws.stream("way").choice([-1, 1], len(placed.angles))
        return Walk(speed, way * np.degrees(speed / placed.distances), free * [[-1], [1]])

    def facts(self, placed: Placed, walk: Walk | None, seconds: float) -> dict[str, Any]:
        facts = {
            "size_drawn": _as_text(placed.size),
            "centre_drawn": _as_text(placed.centre),
            "distance_drawn": placed.distances,
            "talker_height_drawn": placed.heights,
            "speed_drawn": walk.speed if walk else 0.0,
        }
        if span(self.speed)[1]:
            facts["angle_end"] = placed.angles + (walk.progress(np.array([seconds]))[0] if walk else 0)
        return facts | ({} if self.talker_pattern == "omni" else {"talker_facing_drawn": placed.turned})

    def noise_source(self, placed: Placed, draws: Draws) -> np.ndarray:
        points = draws.stream("noise source").uniform(WALL_MARGIN, placed.size - WALL_MARGIN, (100, 3))
        others = np.vstack([placed.mics, placed.talkers_at(placed.angles)])
        clearance = np.linalg.norm(points[:, None] - others, axis=-1).min(1)
        return points[np.minimum(clearance, NOISE_CLEARANCE).argmax()]

    def _places(
        self, size: np.ndarray, count: int, random: np.random.Generator, draws: Draws
    ) -> tuple[np.ndarray, np.ndarray]:
        """Centres for the array, and which way it faces at each."""
        if not (given := self.centre or self.from_middle):
            if not self.layouts:
                return np.array([_near_the_middle(size)]), np.zeros(1)
            x, y, turn = random.random((count, 3)).T
            return np.column_stack(
                [x * size[0], y * size[1], np.full(count, _usual_height(size[2]))]
            ), 360 * turn
        low, high = np.transpose([span(side) for side in given]) + (
            0 if self.centre else size * [0.5, 0.5, 0]
        )
        return draws.stream("centre").uniform(low, high, (count, 3)), 360 * random.random(count)

    def _why_not(self, size: np.ndarray, mics: np.ndarray, talkers: np.ndarray, distances: np.ndarray) -> str:
        room = f"{size.round(2).tolist()} m"
        if self.layouts:
            names = ("from_middle" if self.centre is None else "centre", "talker_height")
            given = "".join(
                f", with scene.{name} at {getattr(self, name)}"
                for name in names
                if getattr(self, name) is not None
            )
            return (
                f"the array and talkers {distances.max():.3g} m away do not fit in a room of {room}, "
                f"{WALL_MARGIN} m from its walls, floor and ceiling{given}"
            )
        for kind, points in (("microphone", mics), ("talker", talkers)):
            for number in np.flatnonzero(~_is_inside(points, size, 0))[:1]:
                return f"{kind} {number} at {points[number].round(2).tolist()} is outside the room of {room}"
        return "a talker stands on a microphone: change scene.distance or scene.angles"


def _as_text(point: np.ndarray) -> str:
    return "[" + ",".join(f"{x:.4g}" for x in point) + "]"


def _near_the_middle(size: Iterable[float]) -> tuple[float, ...]:
    """In the very middle, reflections from opposite walls would coincide."""
    x, y, z = size
    return 0.48 * x, 0.45 * y, _usual_height(z)


def _usual_height(ceiling: float) -> float:
    return min(ARRAY_HEIGHT, 0.6 * ceiling)


def _is_inside(points: np.ndarray, size: np.ndarray, margin: float) -> np.ndarray:
    return ((margin < points) & (points < size - margin)).all(-1)


def _turned(points: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """About the upright axis."""
    x, y, z = points.T
    return at_angles(degrees + np.degrees(np.arctan2(y, x)), np.hypot(x, y), z)


def _tilted(points: np.ndarray, about_x: float, about_y: float) -> np.ndarray:
    for degrees in (about_x, about_y, 0):  # each axis in turn is made the upright one
        points = _turned(np.roll(points, -1, 1), degrees)
    return points
