"""Random numbers of its own for each draw, so that no setting shifts another's."""

import zlib
from dataclasses import dataclass

import numpy as np

from gpusep.options import Drawn

NUMBERED = {"talkers": 0, "excerpt": 1, "noise": 2, "layout": 3}  # the rest are known by their names
SAMPLED_FIRST = 32  # mixtures, before anything is computed


@dataclass(frozen=True)
class Draws:
    """Those of one mixture, or of one layout."""

    seed: int
    number: int
    is_dev: bool = False  # what is tuned on shares no room and no noise with what is reported

    @property
    def layout_name(self) -> str:
        return f"{'dev' if self.is_dev else 'random'} {self.number}"

    def stream(self, purpose: str, *index: int) -> np.random.Generator:
        code = NUMBERED.get(purpose, zlib.crc32(purpose.encode()))
        return np.random.default_rng([self.seed, code, self.number, *index, *[1] * self.is_dev])

    def values(self, name: str, option: Drawn[float], count: int) -> np.ndarray:
        low, high = span(option)
        return self.stream(name).uniform(low, high, count) if low < high else np.full(count, low)

    def value(self, name: str, option: Drawn[float]) -> float:
        return float(self.values(name, option, 1)[0])


def is_range(option: object) -> bool:
    return isinstance(option, tuple)


def span(option: Drawn[float]) -> tuple[float, float]:
    """The least and the greatest value that it can give."""
    return option if isinstance(option, tuple) else (option, option)
