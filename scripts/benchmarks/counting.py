"""How often ``sources="auto"`` is right, on the recipe of SMS-WSJ and on other arrays and rooms."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from gpusep.bss.counting import count_talkers
from gpusep.scenes.kinds import Measured, Room, SmsWsj, SpatialWsj
from gpusep.scenes.scene import Scene
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import held_out

MIXTURES = 100


def counting(data: Path) -> Rows:
    line = {"sample_rate": 16_000, "mics": 4, "spacing": 0.04, "rt60": (0.1, 0.6), "size": (6.5, 4.5, 2.8)}
    sets: dict[str, tuple[Callable[..., Scene], int]] = {
        "SMS-WSJ, 6 microphones": (SmsWsj, 4),
        "SMS-WSJ, 2 microphones": (partial(SmsWsj, use_mics=(0, 3)), 3),
        "spatialised WSJ, 4 microphones": (partial(SpatialWsj, use_mics=(0, 1, 2, 3)), 3),
        "a line of 4, 5 s": (partial(Room, **line), 3),
        "Surrey B, 8 s": (partial(Measured, path=data / "rooms/surrey_b", sample_rate=16_000, duration=8), 3),
    }
    for name, (kind, most) in sets.items():
        for talkers in range(1, most + 1):
            scene = kind(sources=talkers)
            x, rate = held_out(scene, MIXTURES, data).mixture, scene.resolve().recording.sample_rate
            start = time.process_time()
            counts = np.array([count_talkers(one, rate, tuple(range(len(one)))) for one in x])
            seconds = time.process_time() - start
            right = binomtest(int((counts == talkers).sum()), len(counts))
            low, high = right.proportion_ci(method="wilson")
            yield {
                "set": name,
                "talkers": talkers,
                "right, %": round(100 * right.statistic),
                "95% interval": f"{100 * low:.0f} to {100 * high:.0f}",
                "too few": int((counts < talkers).sum()),
                "too many": int((counts > talkers).sum()),
                "CPU ms": 1000 * seconds / len(counts),
            }
