"""A simulated box-shaped room: one layout, a bank of random ones, or a new one for every mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpusep.options import RecordingSetup
from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.recurring import simulated_once
from gpusep.scenes.acoustics.reverberation import Simulation, check_reached, fitted
from gpusep.scenes.acoustics.room_batch import RoomBatch
from gpusep.scenes.acoustics.room_layout import RoomLayout
from gpusep.scenes.acoustics.space import Heard, Space
from gpusep.scenes.acoustics.walls import Walls
from gpusep.scenes.assembly import Assembly
from gpusep.scenes.draws import Draws, is_range, span
from gpusep.scenes.geometry.array import Array
from gpusep.scenes.geometry.placement import Placement
from gpusep.scenes.geometry.seating import Seating
from gpusep.scenes.recording import Recording

USUAL_SPACING = 0.35
CHECKED, CHECKED_AT_ONCE = 2000, 50  # mixtures
_placed_once = lru_cache(maxsize=1024)(Placement.place)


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
        is_fixed, of_layout = count == 1 and not placement.layouts, draws
        if count:
            of_layout = Draws(0, 0) if is_fixed else replace(draws, number=draws.number % count)
        place = _placed_once if count else Placement.place
        placed = place(placement, recording, self.array, self.seating, of_layout)
        rt60, walk = draws.value("rt60", self.walls.rt60), placement.walk(placed, draws)
        of_walls = {"rt60_drawn": rt60} if self.walls.has_rt60 else {}
        return RoomLayout(
            names=["fixed" if is_fixed else of_layout.layout_name] * recording.sources,
            angles=placed.angles,
            mic_positions=placed.offsets,
            facts=of_walls | placement.facts(placed, walk, seconds) | self.array.facts(placed.offsets),
            placed=placed,
            mic_patterns=self.array.patterns(placed.facing),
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
                rooms, rt60 = Rooms.joined([one.at() for one in some]), np.array([one.rt60 for one in some])
                check_reached(rooms.size, rt60, fitted(rooms, rt60, rate, torch.device("cpu")).measured)

    def hear(
        self,
        speech: Tensor,
        noise: Tensor | None,
        layouts: Sequence[RoomLayout],
        reference: str,
        sample_rate: int,
    ) -> Heard:
        rooms = RoomBatch(
            self.walls, layouts, self.simulated(layouts, sample_rate, speech.device), sample_rate
        )
        positions = [layout.placed.offsets for layout in layouts]
        picked_up = partial(self.array.front_end, positions=positions, sample_rate=sample_rate)
        images = picked_up(rooms.talkers(speech, "image"))
        return Heard(
            images,
            images if reference == "image" else picked_up(rooms.talkers(speech, reference)),
            [{"rt60_measured": rt60} for rt60 in rooms.start.measured],
            None if noise is None else picked_up(rooms.noise(noise))[:, 0],
            rooms.disagreement,
        )

    def simulated(self, layouts: Sequence[RoomLayout], sample_rate: int, device: torch.device) -> Simulation:
        """Of the talkers where they start."""
        rooms = [layout.at() for layout in layouts]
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
