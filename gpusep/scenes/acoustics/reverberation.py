"""From a room's absorption to its reverberation time, and back.

Absorption is of energy, ``(room, axis, 2)``. A wall's loss is ``-ln(1 - absorption)``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.errors import InputError
from gpusep.runtime.chunks import in_chunks
from gpusep.scenes.acoustics.image_sources import DELAY, Rooms, orders, simulate

MAX_RT60, MAX_ORDER = 5, 1000
AIM, TOLERANCE = 0.02, 0.1  # relative error in RT60 at which the search stops, and at which it has failed
MAX_SEARCH_STEPS = 30
LIVELY = 0.5  # below this loss the images are many, and a short trial repays its cost
FIT_DB = (-5, -35)
T30_SHARE = 0.74  # found by simulating; see predicted_rt60


@dataclass(frozen=True)
class Simulation:
    responses: Tensor  # (room, source, mic, tap)
    absorption: np.ndarray
    taps: np.ndarray  # (room,)
    measured: np.ndarray  # (room,): RT60

    @classmethod
    def joined(cls, some: Sequence["Simulation"]) -> "Simulation":
        taps = np.concatenate([one.taps for one in some])
        responses = torch.cat([pad(one.responses, (0, taps.max() - one.responses.shape[-1])) for one in some])
        absorption = np.concatenate([one.absorption for one in some])
        return cls(responses, absorption, taps, np.concatenate([one.measured for one in some]))

    def alone(self, room: int) -> "Simulation":
        one = slice(room, room + 1)
        responses = self.responses[one, ..., : self.taps[room]].clone()
        return Simulation(responses, self.absorption[one], self.taps[one], self.measured[one])


def sabine(size: np.ndarray, rt60: np.ndarray) -> np.ndarray:
    """``24 ln 10 V / (c S RT60)`` on every wall."""
    absorption = np.divide(shortest := driest(size), rt60, out=np.ones_like(rt60), where=rt60 > 0)
    if absorption.max() > 1:
        k = absorption.argmax()
        raise InputError(
            f"by Sabine's formula, a room of {size[k].round(2).tolist()} m rings for {shortest[k]:.3f} s at "
            f"least, not {rt60[k]:.3g} s: raise rt60, or use absorption=fitted"
        )
    return _on_every_wall(absorption)


def driest(size: np.ndarray) -> np.ndarray:
    """Sabine's RT60 where the walls absorb everything."""
    return 12 * np.log(10) / (SPEED_OF_SOUND * (1 / size).sum(-1))


def _on_every_wall(absorption: np.ndarray) -> np.ndarray:
    return np.broadcast_to(absorption[:, None, None], (len(absorption), 3, 2))


def predicted_rt60(size: np.ndarray, loss: np.ndarray | float) -> np.ndarray:
    """For a loss along each axis. It is mostly within a few percent of what is measured.

    Sound that runs along an axis takes ``ln 10⁶ side / (c loss)`` to decay. The slow axes outlast the others,
    which Sabine's and Eyring's formulas do not allow for.
    """
    return T30_SHARE * np.log(1e6) / SPEED_OF_SOUND * np.sqrt(np.square(size / loss).sum(-1) / 3)


def measure_t30(responses: Tensor, sample_rate: int) -> Tensor:
    """Each response's RT60, from a line fitted to 30 dB of Schroeder's decay curve below -5 dB."""
    energy = responses.square().flip(-1).cumsum(-1).flip(-1)
    start = (energy >= energy[..., :1] * 10 ** (FIT_DB[0] / 10)).sum(-1, keepdim=True)
    top = energy.gather(-1, start.clamp_max(energy.shape[-1] - 1))
    floor = top * 10 ** ((FIT_DB[1] - FIT_DB[0]) / 10)
    count = ((energy > floor).sum(-1, keepdim=True) - start).to(energy.dtype)
    t = torch.arange(energy.shape[-1], dtype=energy.dtype, device=energy.device) - (start + (count - 1) / 2)
    decay = energy.clamp_min_(floor).div_(top).log10_().mul_(t.abs() < count / 2)
    slope = 10 * (decay * t).sum(-1) / (count * (count**2 - 1) / 12)[..., 0]
    return (-60 / (slope * sample_rate)).nan_to_num(0, 0, 0)


def mean_t30(responses: Tensor, sample_rate: int) -> np.ndarray:
    """For each room, over its paths."""
    paths = responses.flatten(0, 2)
    t30 = in_chunks(partial(measure_t30, sample_rate=sample_rate), paths)
    return t30.view(len(responses), -1).mean(1).cpu().numpy().astype(float)


def response_taps(size: np.ndarray, rt60: np.ndarray | float, sample_rate: int) -> np.ndarray:
    """The longest direct path, 72 dB of decay, and the two filters."""
    seconds = np.sqrt(np.square(size).sum(-1)) / SPEED_OF_SOUND + 1.2 * rt60 + 0.03
    return np.round(seconds * sample_rate).astype(int) + 2 * DELAY + 1


def taps_for(
    size: np.ndarray, absorption: np.ndarray, sample_rate: int, seconds: float | None = None
) -> np.ndarray:
    """Of responses that last until they have died away, or for ``seconds``."""
    if seconds is not None:
        return _within_limits(
            size, absorption, np.full(len(size), max(1, round(seconds * sample_rate))), sample_rate
        )
    loss = -np.log((1 - absorption).prod(-1) + 1e-300) / 2 + 1e-9
    if (rt60 := predicted_rt60(size, loss)).max() > 2 * MAX_RT60:
        raise InputError(
            f"a room of {size[rt60.argmax()].round(2).tolist()} m with so little absorption would ring for "
            f"more than {2 * MAX_RT60} s"
        )
    return _within_limits(size, absorption, response_taps(size, rt60, sample_rate), sample_rate)


def first_guess(size: np.ndarray, rt60: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The loss that should give ``rt60``, and the taps that it needs."""
    loss = np.divide(predicted_rt60(size, 1), rt60, out=np.full_like(rt60, np.inf), where=rt60 > 0)
    return loss, _within_limits(
        size, absorption_of(loss), response_taps(size, rt60, sample_rate), sample_rate
    )


def fitted(rooms: Rooms, rt60: np.ndarray, sample_rate: int, device: torch.device) -> Simulation:
    """With the absorption whose measured RT60 comes nearest. RT60 is about inversely proportional to loss."""
    loss, taps = first_guess(rooms.size, rt60, sample_rate)

    def tried(some: np.ndarray, taps: np.ndarray, mics: slice = slice(None)) -> tuple[Tensor, np.ndarray]:
        h = simulate(rooms.part(some, mics=mics), absorption_of(loss[some]), taps[some], sample_rate, device)
        return h, mean_t30(h, sample_rate) * (rt60[some] > 0)

    if len(lively := np.flatnonzero(loss < LIVELY)):  # 48 dB of the decay, at a third of the microphones
        _, found = tried(lively, response_taps(rooms.size, rt60 * 2 / 3, sample_rate), slice(None, None, 3))
        loss[lively] *= (found / rt60[lively]).clip(0.5, 2)

    left = np.arange(len(rt60))
    responses, measured = tried(left, taps)
    best, found = loss.copy(), measured.copy()
    too_little, too_much = np.zeros_like(loss), np.full_like(loss, np.inf)
    for _ in range(MAX_SEARCH_STEPS):
        if not len(left := np.flatnonzero(np.abs(measured - rt60) > AIM * rt60)):
            break
        too_little, too_much = np.where(found > rt60, (loss, too_much), (too_little, loss))
        guess, low, high = loss[left] * found[left] / rt60[left], too_little[left], too_much[left]
        loss[left] = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
        h, found[left] = tried(left, taps)
        for k, own in zip(left, h, strict=True):
            if abs(found[k] - rt60[k]) < abs(measured[k] - rt60[k]):
                responses[k, ..., : own.shape[-1]], measured[k], best[k] = own, found[k], loss[k]
    return Simulation(responses, absorption_of(best), taps, measured)


def check_reached(size: np.ndarray, rt60: np.ndarray, measured: np.ndarray) -> None:
    for k in np.flatnonzero(np.abs(measured - rt60) > TOLERANCE * rt60)[:1]:
        raise InputError(
            f"no absorption gives rt60={rt60[k]:.3g} in a room of {size[k].round(2).tolist()} m; "
            f"the nearest is {measured[k]:.3f} s (0 is a room without reflections)"
        )


def absorption_of(loss: np.ndarray) -> np.ndarray:
    return _on_every_wall(-np.expm1(-loss))


def _within_limits(
    size: np.ndarray, absorption: np.ndarray, taps: np.ndarray, sample_rate: int
) -> np.ndarray:
    if (order := orders(size, np.sqrt(1 - absorption), taps / sample_rate).max(-1)).max() > MAX_ORDER:
        raise InputError(
            f"a room of {size[order.argmax()].round(2).tolist()} m that rings so long needs image sources of "
            f"order {order.max()}, past the limit of {MAX_ORDER}: lower rt60, or enlarge its size"
        )
    return taps
