"""Measured impulse responses, one for each source position: a folder of audio files, or a SOFA file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpusep.errors import InputError, one_line
from gpusep.io import audio
from gpusep.io.files import below

NUMBER = r"([+-]?\d+(?:\.\d+)?)"
ANGLE = re.compile(rf"(?:azimuth|angle)_?{NUMBER}|(?<![\d.]){NUMBER}_?deg", re.IGNORECASE)
RATE = re.compile(r"(?<![^/_ -])\d\d?(?:\.\d)?k(?:hz)?(?![a-z])", re.IGNORECASE)  # 16kHz/a_16k
SURREY_ROOM = re.compile(r"CortexBRIR_[\d_]+s")
DISTANCE = re.compile(r"\d[-_ ]?c?m$")


@dataclass(frozen=True)
class Position:
    file: Path
    angle: float
    header: audio.Header
    read: Callable[[], np.ndarray]  # (mic, tap)


def positions_in(path: Path) -> dict[str, Position]:
    """By name: a file's path without its suffix, or in a SOFA file as ``azimuth_+30``."""
    if path.is_file():
        return _in_sofa(path)
    files = below(path)
    sofas = [file for file in files if file.suffix.lower() == ".sofa"]
    if sofas and not any(file.name.lower().endswith(audio.SUFFIXES) for file in files):
        if len(sofas) > 1:
            raise _several(path, [file.relative_to(path).as_posix() for file in sofas])
        return _in_sofa(sofas[0])
    return {
        name: Position(file, _angle(name), audio.inspect(file), partial(_samples, file))
        for name, file in audio.by_name(path).items()
    }


def one_room(path: Path, positions: dict[str, Position], sample_rate: int) -> dict[str, Position]:
    """Each position once, where a set has it at several rates: at the lowest that has all the band."""
    copies = defaultdict(list)
    for name in positions:
        copies[RATE.sub("", name)].append(name)

    def unfitness(name: str) -> tuple[bool, int]:
        rate = positions[name].header.sample_rate
        return rate < sample_rate, abs(rate - sample_rate)

    kept = {min(names, key=unfitness) for names in copies.values()}
    folders_of = defaultdict(set)
    for name in kept:
        if not np.isnan(positions[name].angle) and not DISTANCE.search(
            folder := Path(name).parent.as_posix()
        ):
            folders_of[positions[name].angle].add(folder)
    if rooms := {folder for folders in folders_of.values() if len(folders) > 1 for folder in folders}:
        raise _several(path, sorted(rooms))
    if len(rooms := {match[0] for name in kept if (match := SURREY_ROOM.search(name))}) > 1:
        raise InputError(f"{path} holds the rooms {', '.join(sorted(rooms))}: list one's as scene.positions")
    return {name: position for name, position in positions.items() if name in kept}


def _several(path: Path, rooms: list[str]) -> InputError:
    return InputError(f"{path} holds several rooms: add one of {', '.join(rooms)} to scene.path")


def _angle(name: str) -> float:
    match = ANGLE.search(name)
    return float(match[1] or match[2]) if match else np.nan


def _samples(file: Path) -> np.ndarray:
    return audio.read(file)[0]


def _in_sofa(file: Path) -> dict[str, Position]:
    """AES69: ``Data.IR`` is ``(measurement, receiver, tap)``, and ``Data.Delay`` in samples."""
    import h5py

    try:
        with h5py.File(file, locking=False) as sofa:
            if sofa["Data.IR"].ndim != 3:
                raise InputError(f"{file} has several emitters for each measurement; gpusep takes one")
            responses, rate = (
                np.asarray(sofa["Data.IR"], np.float32),
                round(np.ravel(sofa["Data.SamplingRate"])[0]),
            )
            delays = np.broadcast_to(np.round(sofa.get("Data.Delay", 0)).astype(int), responses.shape[:2])
            source, listener, view = (
                _cartesian(np.asarray(sofa[key]), str(sofa[key].attrs.get("Type")))
                if key in sofa
                else np.zeros(3)
                for key in ("SourcePosition", "ListenerPosition", "ListenerView")
            )
    except (OSError, KeyError) as error:
        raise InputError(f"cannot read {file} as SOFA impulse responses: {one_line(error)}") from error
    if not np.isfinite(responses).all():
        raise InputError(f"{file} holds NaN or infinite samples")

    x, y, z = np.broadcast_to(source - listener, (len(responses), 3)).T
    turned = np.degrees(np.arctan2(y, x) - np.arctan2(view[..., 1], view[..., 0]))
    azimuths = 180 - (180 - turned.round(2)) % 360
    elevations, distances = (
        np.degrees(np.arctan2(z, np.hypot(x, y))).round(2) + 0,
        np.hypot(np.hypot(x, y), z).round(2),
    )
    header, times_named = (
        audio.Header(responses.shape[1], responses.shape[2] + delays.max(), rate),
        Counter[str](),
    )
    positions = {}
    for number, azimuth in enumerate(azimuths):
        name = f"azimuth_{azimuth.round(2):+03g}"
        name += f"_elevation_{elevations[number]:+03g}" * bool(np.ptp(elevations))
        name += f"_{distances[number]:g}m" * bool(np.ptp(distances))
        times_named[name] += 1
        if times_named[name] == 1:  # a repeated measurement would put two talkers in one place
            read = partial(_delayed, responses[number], delays[number])
            positions[name] = Position(file, float(azimuth), header, read)
    return positions


def _cartesian(points: np.ndarray, kind: str) -> np.ndarray:
    if "spherical" not in kind.lower():
        return points
    (azimuth, elevation), radius = np.radians(points.T[:2]), points.T[2]
    flat = radius * np.cos(elevation)
    return np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), radius * np.sin(elevation)], -1)


def _delayed(response: np.ndarray, delays: np.ndarray) -> np.ndarray:
    return np.stack([np.pad(path, (d, delays.max() - d)) for path, d in zip(response, delays, strict=True)])
