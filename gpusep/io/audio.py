"""Audio files. In memory a signal is float32, ``(channel, sample)``."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr

from gpusep.errors import InputError
from gpusep.io.decoding import Header as Header
from gpusep.io.decoding import inspect as inspect
from gpusep.io.decoding import read as read
from gpusep.io.files import atomically, below

SUFFIXES = (
    *(".wav", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au", ".wv", ".sph", ".wv1"),
    *(".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".wma", ".amr"),
    *(".mp4", ".mov", ".3gp", ".webm", ".mkv", ".mka"),
)
INSPECTED_AT_ONCE = 4  # FFmpeg and the disk work without Python's lock


def find(folder: Path) -> list[Path]:
    """The audio files below a folder, without hidden ones and those that a run or an export wrote."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = [file for file in below(folder) if file.name.lower().endswith(SUFFIXES)]
    if not found:
        raise InputError(f"{folder} holds no audio files")
    return found


def by_name(folder: Path) -> dict[str, Path]:
    """The audio files below a folder, by their path inside it without the suffix."""
    named: dict[str, Path] = {}
    for file in find(folder):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if named.setdefault(name, file) != file:
            raise InputError(f"{named[name]} and {file.name} differ only in their suffix")
    return named


def inspect_all(files: list[Path]) -> dict[Path, Header]:
    with ThreadPoolExecutor(INSPECTED_AT_ONCE) as threads:
        return dict(zip(files, threads.map(inspect, files), strict=True))


def write(path: Path, signal: np.ndarray, sample_rate: int) -> None:
    """As floating-point WAV, which nothing clips."""
    with atomically(path) as partial:
        soundfile.write(partial, signal.T, sample_rate, subtype="FLOAT", format="WAV")


def resample(signal: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return signal if from_rate == to_rate else soxr.resample(signal.T, from_rate, to_rate).T


def fitted(signal: np.ndarray, length: int) -> np.ndarray:
    """Cut, or padded with zeros, at its end."""
    missing = length - signal.shape[-1]
    return (
        np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, missing)]) if missing > 0 else signal[..., :length]
    )
