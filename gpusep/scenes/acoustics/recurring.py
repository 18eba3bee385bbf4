"""Simulating each distinct room once, for as long as there is space to keep it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpusep.scenes.acoustics.image_sources import Rooms
from gpusep.scenes.acoustics.reverberation import Simulation
from gpusep.scenes.acoustics.walls import Walls

KEPT_VALUES = 2**25
_kept: dict[tuple[Any, ...], Simulation] = {}


def simulated_once(
    walls: Walls, rooms: Sequence[Rooms], rt60: float, sample_rate: int, device: torch.device
) -> Simulation:
    keys = [(walls, sample_rate, device, *(x if x is None else x.tobytes() for x in room)) for room in rooms]
    found = {key: _kept[key] for key in keys if key in _kept}
    if new := {key: room for key, room in zip(keys, rooms, strict=True) if key not in found}:
        made = walls.simulate(Rooms.joined(list(new.values())), np.full(len(new), rt60), sample_rate, device)
        found |= {key: made.alone(number) for number, key in enumerate(new)}
        _kept.update(found)
        spare = KEPT_VALUES - sum(one.responses.numel() for one in _kept.values())
        while spare < 0:
            spare += _kept.pop(next(iter(_kept))).responses.numel()
    return Simulation.joined([found[key] for key in keys])
