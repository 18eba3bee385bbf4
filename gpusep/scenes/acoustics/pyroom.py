"""pyroomacoustics: a second simulator, for materials and air absorption, and the check on our own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.errors import InputError, unknown
from gpusep.io.audio import fitted
from gpusep.scenes.acoustics.image_sources import HIGH_PASS_SECONDS, Rooms, high_pass, orders

WALLS = ("west", "east", "south", "north", "floor", "ceiling")
MAX_ORDER = 150  # it keeps every image at once, and these take over a gigabyte
CHECKED_ORDER = 60
AGREEMENT_DB, LOWEST_HZ, HIGHEST_SHARE = 45, 100, 0.75  # of half the sample rate


def simulate(
    rooms: Rooms,
    absorption: np.ndarray,
    taps: np.ndarray,
    sample_rate: int,
    materials: Sequence[str] | None = None,
    air_absorption: bool = False,
) -> Tensor:
    """As ``image_sources.simulate``, with its high-pass. ``materials`` take the place of ``absorption``."""
    import pyroomacoustics as pra

    h = np.zeros((len(taps), rooms.sources.shape[1], rooms.mics.shape[1], taps.max()), np.float32)
    was_enabled = pra.constants.get("rir_hpf_enable")
    pra.constants.set("rir_hpf_enable", False)  # its tail would outlast a 40 ms room
    try:
        for k, order in enumerate(image_order(rooms.size, absorption, taps / sample_rate, bool(materials))):
            walls = _six(materials) if materials else absorption[k].ravel().tolist()
            box = pra.ShoeBox(
                rooms.size[k],
                fs=sample_rate,
                materials=pra.make_materials(**dict(zip(WALLS, walls, strict=True))),
                max_order=int(order),
                air_absorption=air_absorption,
            )
            box.add_microphone_array(rooms.mics[k].T, directivity=_directivities(rooms.mic_patterns, k))
            for n, source in enumerate(rooms.sources[k]):
                patterns = _directivities(rooms.source_patterns, k)
                box.add_source(source, directivity=patterns and patterns[n])
            box.compute_rir()
            paths = np.array([[fitted(path, taps[k]) for path in at_mic] for at_mic in box.rir])
            h[k, ..., : taps[k]] = _high_passed(torch.from_numpy(paths.swapaxes(0, 1)), sample_rate)
    finally:
        pra.constants.set("rir_hpf_enable", was_enabled)
    return torch.from_numpy(h)


def image_order(size: np.ndarray, absorption: np.ndarray, seconds: np.ndarray, by_time: bool) -> np.ndarray:
    """Enough reflections to fill ``seconds`` in every direction, or to leave out only the faint."""
    order = np.ceil(seconds * _reflections_a_second(size)) + 3
    if not by_time:
        order = np.minimum(order, orders(size, np.sqrt(1 - absorption), 1e3).max(-1) + 2)
    if order.max() > MAX_ORDER:
        raise InputError(
            f"scene.simulator=pyroomacoustics needs image sources of order {order.max():.0f} for this room, "
            f"past its limit of {MAX_ORDER}: let the walls absorb more, or use scene.simulator=gpusep"
        )
    return order


def mean_absorption(materials: Sequence[str]) -> np.ndarray:
    """Over the octave bands, ``(axis, 2)``."""
    from pyroomacoustics.parameters import materials_absorption_table as table

    for name in (name for name in materials if name not in table):
        raise unknown("material", name, table)
    return np.reshape([np.mean(table[name]["coeffs"]) for name in _six(materials)], (3, 2))


def disagreement(room: Rooms, absorption: np.ndarray, ours: Tensor, sample_rate: int) -> str | None:
    """What differs in one room, if anything. Of a long response, the start is compared."""
    taps = min(ours.shape[-1], int(CHECKED_ORDER / _reflections_a_second(room.size)[0] * sample_rate))
    theirs = simulate(room, absorption, np.array([taps]), sample_rate)[0]
    fade = torch.linspace(10, 0, taps).clamp_max(1)  # a cut would leak what lies outside the band
    f = torch.fft.rfftfreq(taps, 1 / sample_rate)
    band = (f >= LOWEST_HZ) & (f <= HIGHEST_SHARE * sample_rate / 2)
    H, error = (torch.fft.rfft(h * fade)[..., band] for h in (theirs, ours[..., :taps].cpu() - theirs))
    agreement = float(20 * (H.norm(dim=-1) / error.norm(dim=-1)).log10().min())
    if agreement >= AGREEMENT_DB:
        return None
    return f"verify: the room agrees with pyroomacoustics' to {agreement:.1f} dB, not {AGREEMENT_DB}"


def _reflections_a_second(size: np.ndarray) -> np.ndarray:
    return SPEED_OF_SOUND * np.linalg.norm(1 / size, axis=-1)


def _six(materials: Sequence[str]) -> list[str]:
    return list(materials) * (len(WALLS) // len(materials))


def _directivities(patterns: np.ndarray | None, room: int) -> list[Any] | None:
    import pyroomacoustics as pra

    def family(a: float, x: float, y: float, z: float) -> Any:
        b = np.linalg.norm([x, y, z])
        way = pra.DirectionVector(np.arctan2(y, x), np.arctan2(np.hypot(x, y), z), degrees=False)
        return pra.CardioidFamily(way, p=a / (a + b), gain=a + b)

    return None if patterns is None else [family(*pattern) for pattern in patterns[room]]


def _high_passed(h: Tensor, sample_rate: int) -> Tensor:
    nfft = fast_length(h.shape[-1] + round(HIGH_PASS_SECONDS * sample_rate))
    return irfft_(torch.fft.rfft(h, nfft) * high_pass(torch.fft.rfftfreq(nfft), sample_rate))[
        ..., : h.shape[-1]
    ]
