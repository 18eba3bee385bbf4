"""What a simulated room's walls absorb, and which simulator follows the sound between them."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import InputError
from gpusep.options import Drawn, Fraction, Options, Range
from gpusep.scenes.acoustics import image_sources, pyroom
from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.reverberation import (
    MAX_RT60,
    Simulation,
    absorption_of,
    driest,
    first_guess,
    fitted,
    mean_t30,
    response_taps,
    sabine,
    taps_for,
)
from gpusep.scenes.draws import span

FEW_REFLECTIONS = 1.5  # times Sabine's shortest RT60


@dataclass(frozen=True, kw_only=True)
class Walls(Options):
    group = "scene"

    rt60: Drawn[Annotated[float, Range(0, MAX_RT60, "seconds (100 ms is 0.1)")]] = 0.1
    absorption: Literal["fitted", "sabine"] | Fraction | tuple[Fraction, ...] = "fitted"
    simulator: Literal["gpusep", "pyroomacoustics"] = "gpusep"
    materials: tuple[str, ...] | None = None
    air_absorption: bool = False
    mixing: Literal["time"] = "time"  # as the free field's option, so that a sweep can set it for both

    only_with = {"absorption": {"materials": None}}

    def unused(self) -> dict[str, str]:
        needs = "scene.absorption=fitted or sabine, and no scene.materials"
        return super().unused() | ({} if self.has_rt60 else {"rt60": needs})

    def resolve(self) -> Self:
        walls = ", ".join(pyroom.WALLS)
        if isinstance(self.absorption, tuple) and len(self.absorption) != 6:
            raise InputError(
                f"scene.absorption has one value, or one for each of {walls}; only rt60 has a range"
            )
        if self.materials is not None and len(self.materials) not in (1, 6):
            raise InputError(f"scene.materials has one name, or one for each of {walls}")
        if (self.materials or self.air_absorption) and self.simulator != "pyroomacoustics":
            raise InputError("scene.materials and scene.air_absorption need scene.simulator=pyroomacoustics")
        return self

    @property
    def has_rt60(self) -> bool:
        return isinstance(self.absorption, str) and not self.materials

    @property
    def is_fitted(self) -> bool:
        return self.has_rt60 and self.absorption == "fitted"

    @property
    def reflect(self) -> bool:
        if self.has_rt60:
            return span(self.rt60)[1] > 0
        return bool(self.materials or (np.asarray(self.absorption) < 1).any())

    def ends(self) -> tuple[float, float]:
        """The shortest RT60 that may be drawn, and the longest. A range from 0 comes as near as it likes."""
        shortest, longest = span(self.rt60)
        return max(shortest, min(longest, 1e-3)), longest

    def may_miss(self, size: np.ndarray, rt60: float) -> bool:
        """With few reflections, T30 moves in jumps, and has a floor."""
        return self.is_fitted and rt60 < FEW_REFLECTIONS * driest(size)

    def check_limits(self, sizes: np.ndarray, sample_rate: int) -> None:
        """Raises if a room of these sizes is past them at either end of the range. Nothing is simulated."""
        size, rt60 = np.repeat(sizes, 2, 0), np.tile(self.ends(), len(sizes))
        if self.is_fitted:
            loss, taps = first_guess(size, rt60, sample_rate)
            absorption = absorption_of(loss)
        else:
            taps = taps_for(size, absorption := self._given(size, rt60), sample_rate)
        if self.simulator == "pyroomacoustics":
            pyroom.image_order(size, absorption, taps / sample_rate, bool(self.materials))

    def simulate(self, rooms: Rooms, rt60: np.ndarray, sample_rate: int, device: torch.device) -> Simulation:
        if self.is_fitted:
            found = fitted(rooms, rt60, sample_rate, device)
            if self.simulator == "gpusep":
                return found
            absorption, taps = found.absorption, found.taps
        else:
            taps = taps_for(rooms.size, absorption := self._given(rooms.size, rt60), sample_rate)
        h = self.responses(rooms, absorption, taps, sample_rate, device)
        return Simulation(h, absorption, taps, mean_t30(h, sample_rate) * (absorption.min((1, 2)) < 1))

    def responses(
        self, rooms: Rooms, absorption: np.ndarray, taps: np.ndarray, sample_rate: int, device: torch.device
    ) -> Tensor:
        if self.simulator == "gpusep":
            return image_sources.simulate(rooms, absorption, taps, sample_rate, device)
        return pyroom.simulate(rooms, absorption, taps, sample_rate, self.materials, self.air_absorption).to(
            device
        )

    def direct_paths(self, rooms: Rooms, sample_rate: int, device: torch.device) -> Tensor:
        absorption, taps = np.ones((len(rooms.size), 3, 2)), response_taps(rooms.size, 0, sample_rate)
        return replace(self, materials=None).responses(rooms, absorption, taps, sample_rate, device)

    def _given(self, size: np.ndarray, rt60: np.ndarray) -> np.ndarray:
        if self.has_rt60:
            return sabine(size, rt60)
        walls = (
            pyroom.mean_absorption(self.materials) if self.materials else np.resize(self.absorption, (3, 2))
        )
        return np.broadcast_to(walls, (len(size), 3, 2))
