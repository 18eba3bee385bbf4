"""``room_responses``: the simulator by itself."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.errors import InputError
from gpusep.io.arrays import Signal
from gpusep.options import Range, SampleRate, checked
from gpusep.runtime.precision import computing
from gpusep.scenes.acoustics.image_sources import NEAREST, Rooms, simulate
from gpusep.scenes.acoustics.reverberation import MAX_RT60, check_reached, fitted, sabine, taps_for

MAX_SIDE = 1000
Seconds = Annotated[float, Range(0.001, 60)]


def room_responses(
    size: Any,
    sources: Any,
    mics: Any,
    sample_rate: int,
    *,
    rt60: Any = None,
    absorption: Any = None,
    seconds: float | None = None,
    source_patterns: Any = None,
    mic_patterns: Any = None,
) -> Signal:
    """Impulse responses of box-shaped rooms, by the image-source method.

    Arguments are tensors, arrays or lists, and their leading axes broadcast to a batch of rooms.

    Args:
        size: In metres, ``(..., 3)``.
        sources: Positions from the room's corner, ``(..., source, 3)``.
        mics: Likewise, ``(..., mic, 3)``.
        sample_rate: In Hz.
        rt60: In seconds, ``(...)``. The absorption is searched for until T30 measures this; 0 has no
            reflections. With ``absorption="sabine"``, that formula gives it.
        absorption: Of energy, in place of ``rt60``: ``(...)`` for each room, or ``(..., 6)`` for the walls
            at x = 0 and opposite, at y = 0 and opposite, the floor and the ceiling.
        seconds: The responses' length; by default, until the longest has died away.
        source_patterns: ``(..., source, 4)``. A pattern ``(a, bx, by, bz)`` has the gain ``a + b · u`` in
            the direction ``u``, so ``(0.5, 0.5, 0, 0)`` is a cardioid along x.
        mic_patterns: Likewise, ``(..., mic, 4)``.

    Returns:
        ``(..., source, mic, tap)``, in single precision: an array if arrays were given and no tensor, and
        otherwise a tensor on their device. The gain is 1 at a metre, and every path is 40 samples late.

    Example:
        >>> talkers, mics = [[2, 2, 1.5], [4, 3, 1.7], [1, 3, 1.2]], [[2.9, 2, 1.4], [3.1, 2, 1.4]]
        >>> gpusep.room_responses([6, 4, 3], talkers, mics, 8000, rt60=0.2, seconds=0.25).shape
        torch.Size([3, 2, 2000])
    """
    given = (size, sources, mics, rt60, absorption, source_patterns, mic_patterns)
    devices = [value.device for value in given if isinstance(value, Tensor)]
    device = max(devices, key=lambda device: device.type != "cpu", default=torch.device("cpu"))
    sample_rate = checked("sample_rate", sample_rate, SampleRate)
    seconds = None if seconds is None else checked("seconds", seconds, Seconds)
    formula = isinstance(absorption, str) and checked("absorption", absorption, Literal["fitted", "sabine"])
    if (rt60 is None) == (absorption is None or bool(formula)):
        raise InputError('give either rt60, which absorption="sabine" may go with, or absorption')

    geometry = {"size": (_array("size", size, (3,), 0.1, MAX_SIDE), 1)}
    for name, points, patterns in (("source", sources, source_patterns), ("mic", mics, mic_patterns)):
        geometry[f"{name}s"] = (points := _array(f"{name}s", points, (name, 3))), 2
        if patterns is not None:
            geometry[f"{name}_patterns"] = _array(f"{name}_patterns", patterns, (points.shape[-2], 4)), 2
    if rt60 is not None:
        decay = {"rt60": (_array("rt60", rt60, (), 0, MAX_RT60), 0)}
    else:
        walls = _array("absorption", absorption, (), 0, 1)
        is_by_wall = walls.shape[-1:] == (6,) and walls.shape != _batch(geometry)
        decay = {"absorption": ((walls if is_by_wall else walls[..., None]) * np.ones(6), 1)}
    batch = _batch(geometry | decay)
    rooms = _checked(Rooms(**{name: _flattened(batch, *array) for name, array in geometry.items()}))
    (wanted,) = (_flattened(batch, *array) for array in decay.values())

    with computing():
        if rt60 is not None and formula != "sabine":
            found = fitted(rooms, wanted, sample_rate, device)
            check_reached(rooms.size, wanted, found.measured)
            h = found.responses
            h = h if seconds is None else pad(h, (0, max(1, round(seconds * sample_rate)) - h.shape[-1]))
        else:
            walls = wanted.reshape(-1, 3, 2) if rt60 is None else sabine(rooms.size, wanted)
            h = simulate(rooms, walls, taps_for(rooms.size, walls, sample_rate, seconds), sample_rate, device)
    h = h.view(*batch, *h.shape[1:])
    return h.numpy() if not devices and any(isinstance(value, np.ndarray) for value in given) else h


def _array(
    name: str, value: Any, ending: tuple[int | str, ...], low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    sizes = zip(reversed(ending), reversed(array.shape), strict=False)
    if not array.size or array.ndim < len(ending) or any(isinstance(a, int) and a != b for a, b in sizes):
        raise InputError(f"{name} must be ({', '.join(map(str, ('...', *ending)))}), got {array.shape}")
    if not low <= array.min() <= array.max() <= high or not np.isfinite(array.sum()):
        raise InputError(
            f"{name} must be finite" + (f", and between {low:g} and {high:g}" if high < np.inf else "")
        )
    return array


def _batch(arrays: dict[str, tuple[np.ndarray, int]]) -> tuple[int, ...]:
    """Each array comes with how many of its axes belong to one room."""
    leading = {name: x.shape[: x.ndim - own_axes] for name, (x, own_axes) in arrays.items()}
    try:
        return np.broadcast_shapes(*leading.values())
    except ValueError:
        raise InputError(f"the leading axes must broadcast to one batch of rooms, got {leading}") from None


def _flattened(batch: tuple[int, ...], x: np.ndarray, own_axes: int) -> np.ndarray:
    own = x.shape[x.ndim - own_axes :]
    return (x + np.zeros(batch + own)).reshape(-1, *own)


def _checked(rooms: Rooms) -> Rooms:
    for kind, points in (("source", rooms.sources), ("microphone", rooms.mics)):
        if (outside := (points < 0) | (points > rooms.size[:, None])).any():
            room, number, _ = np.argwhere(outside)[0]
            raise InputError(
                f"{kind} {number} at {points[room, number].round(2).tolist()} is outside the room of "
                f"{rooms.size[room].round(2).tolist()} m"
            )
    if rooms.distances().min() < NEAREST:
        raise InputError(f"a source is within {NEAREST} m of a microphone")
    return rooms
