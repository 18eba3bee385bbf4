"""Points by their angles."""

from typing import Annotated

import numpy as np

from gpusep.options import Range

Degrees = Annotated[float, Range(-360, 360, "degrees")]


def at_angles(
    angles: np.ndarray, distances: np.ndarray | float, heights: np.ndarray | float = 0
) -> np.ndarray:
    """Points ``(..., 3)``."""
    turn = np.radians(angles)
    points = np.empty((*np.broadcast(turn, distances, heights).shape, 3))
    points[..., 0], points[..., 1], points[..., 2] = (
        distances * np.cos(turn),
        distances * np.sin(turn),
        heights,
    )
    return points


def angles_between(angles: np.ndarray) -> np.ndarray:
    """From each talker to the nearest other one; NaN for one who is alone."""
    apart = np.abs((angles[:, None] - angles + 180) % 360 - 180)
    np.fill_diagonal(apart, np.inf if len(angles) > 1 else np.nan)
    return apart.min(1)
