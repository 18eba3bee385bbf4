"""A simulated box-shaped room: one layout, a bank of random ones, or a new one for every mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpusep.options import Assembly, RecordingSetup
from gpusep.scenes.acoustics import pyroom
from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.moving import heard_moving
from gpusep.scenes.acoustics.recurring import simulated_once
from gpusep.scenes.acoustics.reverberation import Simulation, check_reached, fitted
from gpusep.scenes.acoustics.space import Heard, Layout, Space, convolved, start_of
from gpusep.scenes.acoustics.walls import Walls
from gpusep.scenes.draws import Draws, is_range, span
from gpusep.scenes.geometry import Array, Seating
from gpusep.scenes.placement import Placed, Placement, Walk
from gpusep.scenes.recording import Recording

USUAL_SPACING = 0.35
CHECKED, CHECKED_AT_ONCE = 2000, 50  # mixtures
_placed_once = lru_cache(maxsize=1024)(Placement.place)


@dataclass(frozen=True, eq=False, kw_only=True)
class RoomLayout(Layout):
    placed: Placed
    rt60: float
    walk: Walk | None
    seconds: float
    noise_source: np.ndarray | None

    def angles_at(self, seconds: np.ndarray) -> np.ndarray:
        """``(time, source)``."""
        return self.angles + (self.walk.progress(seconds) if self.walk else np.zeros((len(seconds), 1)))

    def floor_plan(self, mics: list[int]) -> dict[str, np.ndarray]:
        paths = self.placed.talkers_at(self.angles_at(np.linspace(0, self.seconds, 200 if self.walk else 1)))
        noise = {} if self.noise_source is None else {"noise": self.noise_source}
        return {"size": self.placed.size, "mics": self.placed.mics[mics], "paths": paths, **noise}


@dataclass(frozen=True, init=False)
class Shoebox(Assembly, Space):
    walls: Walls
    placement: Placement
    array: Array
    seating: Seating

    def own_mics(self, recording: Recording) -> int | None:
        return self.array.own_mics()

    def resolve(self, recording: Recording) -> Self:
        array, seating = self.array.resolve(recording.mics, USUAL_SPACING), self.seating
        is_drawn = self._is_geometry_drawn or (is_range(self.walls.rt60) and self.walls.has_rt60)
        placement = self.placement.defaulting(layouts="each" if is_drawn else 0)
        if not placement.layouts:
            spread = (130, 50) if recording.sources <= 2 else (150, 30)
            seating = seating.defaulting(angles=np.linspace(*spread, recording.sources).tolist())
        return self.having(
            walls=self.walls.resolve(),
            placement=placement.resolve(),
            array=array,
            seating=seating.resolve(recording.sources, array),
        )

    def setup(self, recording: Recording) -> RecordingSetup:
        return replace(self.array.setup(recording), reverberant=self.walls.reflect)

    def layout(
        self, recording: Recording, draws: Draws, seconds: float, has_noise_source: bool
    ) -> RoomLayout:
        placement, count = self.placement, self._layouts()
        is_fixed = count == 1 and not placement.layouts
        of_layout = (
            Draws(0, 0)
            if is_fixed
            else replace(draws, number=draws.number % count if count else draws.number)
        )
        placed = (_placed_once if count else Placement.place)(
            placement, recording, self.array, self.seating, of_layout
        )
        rt60, walk = draws.value("rt60", self.walls.rt60), placement.walk(placed, draws)
        facts = {
            **({"rt60_drawn": rt60} if self.walls.has_rt60 else {}),
            "size_drawn": _as_text(placed.size),
            "centre_drawn": _as_text(placed.centre),
            "distance_drawn": placed.distances,
            "talker_height_drawn": placed.heights,
            "speed_drawn": walk.speed if walk else 0.0,
            **self.array.facts(placed.offsets),
        }
        if span(placement.speed)[1]:
            facts["angle_end"] = placed.angles + (walk.progress(np.array([seconds]))[0] if walk else 0)
        if placement.talker_pattern != "omni":
            facts["talker_facing_drawn"] = placed.turned
        name = "fixed" if is_fixed else of_layout.layout_name
        return RoomLayout(
            names=[name] * recording.sources,
            angles=placed.angles,
            mic_positions=placed.offsets,
            facts=facts,
            delay=Rooms(placed.size, placed.talkers_at(placed.angles), placed.mics)
            .arrivals(recording.sample_rate)
            .max(),
            placed=placed,
            rt60=rt60,
            walk=walk,
            seconds=seconds,
            noise_source=placement.noise_source(placed, of_layout) if has_noise_source else None,
        )

    def check(self, recording: Recording, first: Draws, mixtures: int) -> None:
        """The ends of the ranges, and then those of the first rooms that could miss their RT60."""
        placement, rate = self.placement, recording.sample_rate
        self.walls.check_limits(np.array([placement.corner(0), placement.corner(1)]), rate)
        for tightest in (placement.tightest(0), placement.tightest(1)):
            room = self.having(placement=tightest, array=self.array.widest(), seating=self.seating.furthest())
            room.layout(recording, first, 0, False)

        count = min(mixtures, self._rooms() or CHECKED)
        if self.walls.may_miss(np.array(placement.corner(1)), span(self.walls.rt60)[0]):
            layouts = [self.layout(recording, replace(first, number=k), 0, False) for k in range(count)]
            layouts.insert(0, replace(layouts[0], rt60=self.walls.ends()[0]))
            risky = [one for one in layouts if self.walls.may_miss(one.placed.size, one.rt60)]
            for some in (risky[k : k + CHECKED_AT_ONCE] for k in range(0, len(risky), CHECKED_AT_ONCE)):
                rooms, rt60 = Rooms.joined(list(map(self._room, some))), np.array([one.rt60 for one in some])
                check_reached(rooms.size, rt60, fitted(rooms, rt60, rate, torch.device("cpu")).measured)

    def hear(
        self,
        speech: Tensor,
        noise: Tensor | None,
        layouts: Sequence[RoomLayout],
        reference: str,
        sample_rate: int,
    ) -> Heard:
        device, walls = speech.device, self.walls
        rooms, found = (
            Rooms.joined(list(map(self._room, layouts))),
            self.simulated(layouts, sample_rate, device),
        )

        def of_kind(kind: str, rooms: Rooms, h: Tensor) -> Tensor:
            if kind == "direct":
                return walls.direct_paths(rooms, sample_rate, device)
            return (
                h
                if kind == "image"
                else start_of(h, kind, sample_rate, h.new_tensor(rooms.arrivals(sample_rate).round()))
            )

        def along_the_way(kind: str, item: int, seconds: np.ndarray) -> Tensor:
            rooms, same = self._room(layouts[item], seconds), np.full(len(seconds), item)
            if kind == "direct":
                return walls.direct_paths(rooms, sample_rate, device)
            return of_kind(
                kind,
                rooms,
                walls.responses(rooms, found.absorption[same], found.taps[same], sample_rate, device),
            )

        def at_microphones(x: Tensor) -> Tensor:
            return self.array.front_end(x, [one.placed.offsets for one in layouts], sample_rate)

        def talkers(kind: str) -> Tensor:
            h = of_kind(kind, rooms, found.responses)
            x = convolved(speech, h)
            for item, walk in enumerate(layout.walk for layout in layouts):
                if walk:
                    x[item] = heard_moving(
                        speech[item], partial(along_the_way, kind, item), h[item], walk.speed, sample_rate
                    )
            return at_microphones(x)

        def disagreement(item: int) -> str | None:
            one = found.alone(item)
            if walls.simulator != "gpusep":
                return None
            return pyroom.disagreement(
                self._room(layouts[item]), one.absorption, one.responses[0], sample_rate
            )

        if noise is not None:
            points = np.array([[layout.noise_source] for layout in layouts])
            from_there = rooms._replace(sources=points, source_patterns=None)
            h = walls.responses(from_there, found.absorption, found.taps, sample_rate, device)
            noise = at_microphones(convolved(noise, h))[:, 0]
        images = talkers("image")
        facts = [{"rt60_measured": rt60} for rt60 in found.measured]
        return Heard(
            images, images if reference == "image" else talkers(reference), facts, noise, disagreement
        )

    def simulated(self, layouts: Sequence[RoomLayout], sample_rate: int, device: torch.device) -> Simulation:
        """Of the talkers where they start."""
        rooms = list(map(self._room, layouts))
        if self._rooms():
            return simulated_once(self.walls, rooms, layouts[0].rt60, sample_rate, device)
        rt60 = np.array([layout.rt60 for layout in layouts])
        return self.walls.simulate(Rooms.joined(rooms), rt60, sample_rate, device)

    @property
    def _is_geometry_drawn(self) -> bool:
        return is_range(self.seating.distance) or self.placement.is_drawn or self.array.is_drawn

    def _layouts(self) -> int | None:
        """How many there are, unless each mixture has its own."""
        layouts = self.placement.layouts
        return None if layouts == "each" or (not layouts and self._is_geometry_drawn) else max(1, layouts)

    def _rooms(self) -> int | None:
        return None if is_range(self.walls.rt60) else self._layouts()

    def _room(self, layout: RoomLayout, seconds: np.ndarray | None = None) -> Rooms:
        """The room at its start, or once for each of these times."""
        placed, angles = layout.placed, layout.angles[None] if seconds is None else layout.angles_at(seconds)
        same, patterns = np.zeros(len(angles), int), self.array.patterns(placed.facing)
        return Rooms(
            placed.size[None][same],
            placed.talkers_at(angles),
            placed.mics[None][same],
            self.placement.talker_patterns(placed, angles),
            None if patterns is None else patterns[None][same],
        )


def _as_text(point: np.ndarray) -> str:
    return "[" + ",".join(f"{x:.4g}" for x in point) + "]"
