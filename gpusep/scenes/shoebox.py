"""Image-source responses of a box-shaped room whose measured RT60 is the one asked for."""

from dataclasses import astuple, dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.errors import InputError
from gpusep.io.files import atomically, cache_folder, content_digest, digest

MAX_ORDER = 260
MAX_SEARCH_STEPS = 30
AIM, TOLERANCE = 0.02, 0.1  # relative error in RT60 at which the search stops, and gives up
HIGH_PASS_HZ = 50

Point = tuple[float, ...]


@dataclass(frozen=True)
class Shoebox:
    size: Point
    mics: tuple[Point, ...]
    talkers: tuple[Point, ...]
    rt60: float
    sample_rate: int
    facing: float | None = None  # degrees; set for two back-to-back directional microphones


def image_order(size: Point, rt60: float) -> int:
    """Enough reflections to fill ``rt60`` seconds in every direction."""
    return int(np.ceil(SPEED_OF_SOUND * rt60 * np.linalg.norm(1 / np.array(size)) * 0.85)) + 2 if rt60 else 0


def response_length(size: Point, rt60: float, sample_rate: int) -> int:
    """Taps kept: the longest direct path, 72 dB of decay, and the fractional-delay filter."""
    return round((np.linalg.norm(size) / SPEED_OF_SOUND + 1.2 * rt60 + 0.03) * sample_rate) + 81


def measure_t30(responses: np.ndarray, sample_rate: int) -> float:
    """RT60 from a line fitted to 30 dB of Schroeder's decay curve, averaged over the paths."""
    from pyroomacoustics.experimental import measure_rt60

    paths = responses.reshape(-1, responses.shape[-1]).astype(float)
    return float(np.mean([measure_rt60(path, sample_rate, decay_db=30) for path in paths]))


@lru_cache(maxsize=128)
def responses(room: Shoebox) -> tuple[np.ndarray, float]:
    """Impulse responses ``(source, mic, tap)`` and their measured RT60, kept in the cache."""
    name = digest(astuple(room), content_digest(Path(__file__)), version("pyroomacoustics"))
    path = cache_folder() / "rooms" / f"{name}.npz"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return stored["responses"], float(stored["rt60"])
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):  # not there yet, or damaged
        found, measured = _search(room) if room.rt60 else (_simulate(room, 1.0), 0.0)
    with atomically(path) as partial, partial.open("wb") as new:
        np.savez(new, responses=found, rt60=measured)
    return found, measured


def _search(room: Shoebox) -> tuple[np.ndarray, float]:
    """Eyring's formula rings too long, so start from it and correct by what is measured."""
    free_path = 2 / np.sum(1 / np.array(room.size))  # 4 V / S
    loss = np.log(1e6) * free_path / (SPEED_OF_SOUND * room.rt60)  # -ln(1 - absorption)
    too_little, too_much, trials = 0.0, np.inf, []
    for _ in range(MAX_SEARCH_STEPS):
        found = _simulate(room, 1 - np.exp(-loss))
        measured = measure_t30(found, room.sample_rate)
        trials.append((abs(measured / room.rt60 - 1), measured, found))
        if trials[-1][0] < AIM:
            break
        too_little, too_much = (loss, too_much) if measured > room.rt60 else (too_little, loss)
        loss *= measured / room.rt60
        if not too_little < loss < too_much:
            loss = (too_little + too_much) / 2
    error, measured, found = min(trials, key=lambda trial: trial[0])
    if error > TOLERANCE:
        raise InputError(
            f"no absorption gives scene.rt60={room.rt60:g} in this room; the nearest is "
            f"{measured:.3f} s (0 is a room without reflections)"
        )
    return found, measured


def _simulate(room: Shoebox, absorption: float) -> np.ndarray:
    import pyroomacoustics as pra
    from scipy.signal import butter, sosfilt

    box = pra.ShoeBox(
        room.size,
        fs=room.sample_rate,
        materials=pra.Material(float(absorption)),
        max_order=image_order(room.size, room.rt60),
    )
    patterns = None
    if room.facing is not None:  # 1 ± 0.5 cos θ
        patterns = [
            pra.CardioidFamily(pra.DirectionVector(azimuth, 90), p=2 / 3, gain=1.5)
            for azimuth in (room.facing, room.facing + 180)
        ]
    box.add_microphone_array(np.array(room.mics).T, directivity=patterns)
    for talker in room.talkers:
        box.add_source(talker)

    # The tail of pyroomacoustics' own 10 Hz high-pass outlasts a 40 ms room. Some high-pass is
    # needed, because images all add up at 0 Hz; ours has died away in 20 ms.
    was_enabled = pra.constants.get("rir_hpf_enable")
    pra.constants.set("rir_hpf_enable", False)
    try:
        box.compute_rir()
    finally:
        pra.constants.set("rir_hpf_enable", was_enabled)
    taps = response_length(room.size, room.rt60, room.sample_rate)
    paths = np.array([[np.pad(h, (0, taps))[:taps] for h in at_mic] for at_mic in box.rir])
    high_pass = butter(1, HIGH_PASS_HZ, "highpass", fs=room.sample_rate, output="sos")
    return sosfilt(high_pass, paths.swapaxes(0, 1)).astype(np.float32)
