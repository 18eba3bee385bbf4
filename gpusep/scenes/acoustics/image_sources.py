"""The image-source method for box-shaped rooms (Allen and Berkley, 1979), on any device.

    h(t) = Σ_images  gain / distance · δ(t − distance / c)

An image is split between its two neighbours on a grid finer than the samples, and one filter then makes
every fractional delay at once. So an image costs two additions, and not 81 taps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import phasor
from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.runtime.chunks import room_on
from gpusep.runtime.threads import side_by_side, workers

DELAY = 40  # samples: half the fractional-delay filter, as in pyroomacoustics
OVERSAMPLING, MOMENTS = 8, 5
FAINTEST = (
    9e-4  # images that the walls have weakened to this are left out, and with them -61 dB of the energy
)
NEAREST = 0.01  # metres from a source to a microphone
# Images all add up at 0 Hz, so some high-pass is needed. A steeper one would outlast a 40 ms room.
HIGH_PASS_HZ, HIGH_PASS_SECONDS = 50, 0.035
BYTES_PER_IMAGE, BYTES_PER_TAP = 48, 8 * OVERSAMPLING


class Rooms(NamedTuple):
    """Rooms with equally many sources and microphones, in metres. Each field starts with the room's axis.

    A pattern ``(a, bx, by, bz)`` has the gain ``a + b · u`` in the direction ``u``. None is omnidirectional.
    """

    size: np.ndarray  # (room, 3)
    sources: np.ndarray  # (room, source, 3)
    mics: np.ndarray  # (room, mic, 3)
    source_patterns: np.ndarray | None = None  # (room, source, 4)
    mic_patterns: np.ndarray | None = None  # (room, mic, 4)

    @classmethod
    def joined(cls, some: Sequence["Rooms"]) -> "Rooms":
        return cls._make(x[0] if x[0] is None else np.concatenate(x) for x in zip(*some, strict=True))

    def distances(self) -> np.ndarray:
        """``(room, source, mic)``."""
        return np.sqrt(np.square(self.sources[..., None, :] - self.mics[..., None, :, :]).sum(-1))

    def arrivals(self, sample_rate: int) -> np.ndarray:
        """Of the direct sound, in samples."""
        return DELAY + self.distances() / SPEED_OF_SOUND * sample_rate

    def part(self, rooms: np.ndarray, sources: slice = slice(None), mics: slice = slice(None)) -> "Rooms":
        within = (slice(None), sources, mics, sources, mics)
        return Rooms._make(x if x is None else x[rooms, some] for x, some in zip(self, within, strict=True))


def simulate(
    rooms: Rooms, absorption: np.ndarray, taps: np.ndarray, sample_rate: int, device: torch.device
) -> Tensor:
    """Responses ``(room, source, mic, tap)``, each of them zero past its own room's ``taps``.

    ``absorption`` is of energy, ``(room, axis, 2)``: the wall at 0, and the one opposite.
    """
    beta = np.sqrt(1 - absorption)
    sources, mics = rooms.sources.shape[1], rooms.mics.shape[1]
    h = torch.zeros(len(taps), sources, mics, int(taps.max()), dtype=torch.float32, device=device)

    def fill(alike: np.ndarray, *paths: slice) -> None:
        grid = _arrivals(rooms.part(alike, *paths), beta[alike], int(taps[alike[0]]), sample_rate, device)
        for room, heard in zip(alike, band_limited(grid, sample_rate), strict=True):
            h[room, *paths, : taps[room]] = heard[..., : taps[room]]

    with torch.inference_mode():  # a small room is mostly torch's overhead
        side_by_side(
            [partial(fill, *chunk) for chunk in _chunks(taps, sources, mics, device)], workers(device)
        )
    return h


def orders(size: np.ndarray, beta: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """The most reflections, ``(..., axis)``, of an image that is in time and not too faint."""
    in_time = SPEED_OF_SOUND * np.asarray(seconds)[..., None] / size + 1
    round_trip = -np.log(beta.prod(-1).clip(1e-30, 1 - 1e-12))
    return np.minimum(in_time, 1 - 2 * np.log(FAINTEST) / round_trip).astype(int)


def _chunks(
    taps: np.ndarray, sources: int, mics: int, device: torch.device
) -> Iterator[tuple[np.ndarray, slice, slice]]:
    """Rooms that ring about equally long, the longest first, or some paths of one: what the device takes."""
    left = np.argsort(-taps, kind="stable")
    while len(left):
        paths = max(torch.get_num_threads(), room_on(device) // (BYTES_PER_TAP * int(taps[left[0]])))
        count = max(1, min(paths // (sources * mics), (taps[left] > 0.8 * taps[left[0]]).sum()))
        step = max(1, paths // mics)
        for source in range(0, sources, step):
            for mic in range(0, mics, paths):
                yield left[:count], slice(source, source + step), slice(mic, mic + paths)
        left = left[count:]


def _arrivals(rooms: Rooms, beta: np.ndarray, taps: int, sample_rate: int, device: torch.device) -> Tensor:
    """The sum of every image's impulse on the fine grid, ``(room, source, mic, step)``."""
    steps, steps_per_metre = taps * OVERSAMPLING, OVERSAMPLING * sample_rate / SPEED_OF_SOUND
    most = int(orders(rooms.size, beta, taps / sample_rate).max())
    n = np.arange(-most, most + 1)

    # Along each axis by itself: (room, source, mic, axis, n).
    side, source = rooms.size[:, None, None, :, None], rooms.sources[:, :, None, :, None]
    image = n * side + np.where(n % 2, side - source, source)
    offset = (image - rooms.mics[:, None, :, :, None]) * steps_per_metre
    wall_gain = beta[..., :1] ** np.abs(n // 2) * beta[..., 1:] ** np.abs((n + 1) // 2)
    patterns = []
    if rooms.mic_patterns is not None:
        patterns.append((rooms.mic_patterns[:, None], offset))
    if rooms.source_patterns is not None:  # the sound left against the offset, and each wall turned it
        patterns.append((rooms.source_patterns[:, :, None], np.where(n % 2, offset, -offset)))
    slopes = [(_on(device, p[..., :1, None]), _on(device, p[..., 1:, None] * way)) for p, way in patterns]
    square, reflected = _on(device, offset**2), _on(device, wall_gain[:, None, None])

    # A GPU adds in no fixed order, which double precision hides.
    kind = torch.float64 if device.type == "cuda" else torch.float32
    nfft = fast_length(taps + 2 * DELAY + round(HIGH_PASS_SECONDS * sample_rate))
    grid = torch.zeros(*offset.shape[:3], nfft * OVERSAMPLING, dtype=kind, device=device)
    at_once = room_on(device) // (BYTES_PER_IMAGE * grid[..., 0].numel())
    for block in _blocks(np.square(offset).min((0, 1, 2)), wall_gain.max(0), steps, at_once, device):
        distance = block.sum(square).sqrt_()
        amplitude = torch.threshold_(block.product(reflected), FAINTEST, 0) * steps_per_metre / distance
        for a, b in slopes:
            amplitude *= block.sum(b).div_(distance).add_(a)
        step = distance.clamp_max_(steps).flatten(-2).long()
        to_next = distance.frac_().mul_(amplitude)
        grid.scatter_add_(-1, step, amplitude.sub_(to_next).flatten(-2).to(kind))
        grid[..., 1:].scatter_add_(-1, step, to_next.flatten(-2).to(kind))
    grid[..., steps : steps + 2] = 0  # where all that came too late went
    return grid.float()


@dataclass(frozen=True)
class Block:
    """Upright columns of images. It makes ``(..., z, column)`` from tables ``(..., axis, n)``."""

    columns: Tensor  # each one's place among the first two axes' entries: first every x, then every y
    z: slice

    def sum(self, table: Tensor) -> Tensor:
        x, y, z = self._along(table)
        return (x + y) + z

    def product(self, table: Tensor) -> Tensor:
        x, y, z = self._along(table)
        return (x * y) * z

    def _along(self, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        flat = table.view(*table.shape[:-2], 1, -1)
        x, y = flat.gather(-1, self.columns.expand(*flat.shape[:-1], -1)).chunk(2, -1)
        return x, y, table[..., 2, self.z, None]


def _blocks(
    nearest: np.ndarray, loudest: np.ndarray, reach: int, images: int, device: torch.device
) -> Iterator[Block]:
    """All that any path hears, from each ``(axis, n)``'s least squared offset and greatest gain."""
    middle = nearest.shape[1] // 2
    above, below = slice(middle, None), slice(middle, None, -1)
    spare = reach**2 - (nearest[0, :, None] + nearest[1]).ravel()
    needed = FAINTEST / (loudest[0, :, None] * loudest[1]).ravel().clip(1e-30)
    heights = np.minimum(
        np.searchsorted(np.minimum(nearest[2, above], nearest[2, below]), spare),
        np.searchsorted(-np.maximum(loudest[2, above], loudest[2, below]), -needed),
    ).astype(np.int16)
    tallest = np.argsort(-heights, kind="stable")[: np.count_nonzero(heights)]
    x, y = np.divmod(tallest, nearest.shape[1])
    start = 0
    while start < len(tallest):
        height = int(heights[tallest[start]])
        some = slice(start, start := start + max(1, images // (2 * height - 1)))
        yield Block(
            torch.from_numpy(np.append(x[some], y[some] + nearest.shape[1])).to(device),
            slice(middle + 1 - height, middle + height),
        )


def band_limited(grid: Tensor, sample_rate: int) -> Tensor:
    """From the fine grid to the samples, through the fractional-delay filter and the high-pass.

    The filter is smooth within a sample, so only a few moments of the grid matter there (Farrow, 1988).
    """
    steps = grid.unflatten(-1, (-1, OVERSAMPLING))
    polynomials, kernels = _filters(steps.shape[-2], sample_rate, grid.device)
    return irfft_(torch.fft.rfft(polynomials @ steps.mT).mul_(kernels).sum(-2))


def high_pass(cycles: Tensor, sample_rate: int) -> Tensor:
    """The response of a first-order Butterworth filter, at so many cycles a sample."""
    z, warped = phasor(2 * torch.pi * cycles), np.tan(np.pi * HIGH_PASS_HZ / sample_rate)
    return (z - 1) / (z - 1 + warped * (z + 1))


@lru_cache(maxsize=32)
def _filters(nfft: int, sample_rate: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Orthonormal polynomials ``(moment, step)``, and the frequency response for each."""
    fractions = torch.arange(OVERSAMPLING, dtype=torch.float64) / OVERSAMPLING
    polynomials = torch.linalg.qr(torch.linalg.vander(fractions, N=MOMENTS)).Q.mT
    t = (torch.arange(-DELAY, DELAY + 1) - fractions[:, None]).clamp_min(-DELAY)
    windowed_sinc = t.sinc() * (torch.pi * t / (2 * DELAY)).cos().square()
    cycles = torch.fft.rfftfreq(nfft, dtype=torch.float64)
    split = (cycles / OVERSAMPLING).sinc().square()  # what splitting between two neighbours did
    kernels = torch.fft.rfft(polynomials @ windowed_sinc, nfft) / split * high_pass(cycles, sample_rate)
    return polynomials.to(device, torch.float32), kernels.to(device, torch.complex64)


def _on(device: torch.device, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(device)
