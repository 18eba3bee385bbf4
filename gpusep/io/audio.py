"""Audio files. In memory a signal is float32, ``(channel, sample)``."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from gpusep.errors import InputError
from gpusep.io.files import atomically, below, state_of

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


class Header(NamedTuple):
    channels: int
    length: int
    sample_rate: int

    def __str__(self) -> str:
        return f"{self.channels} channel(s) of {self.length} samples at {self.sample_rate} Hz"


def find(folder: Path) -> list[Path]:
    """The audio files below a folder, without hidden ones and those that a run or an export wrote."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = [file for file in below(folder) if file.name.lower().endswith(SUFFIXES)]
    if not found:
        raise InputError(f"{folder} holds no WAV, FLAC, OGG or MP3 files")
    return found


def by_name(folder: Path) -> dict[str, Path]:
    """The audio files below a folder, by their path inside it without the suffix."""
    named: dict[str, Path] = {}
    for file in find(folder):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if named.setdefault(name, file) != file:
            raise InputError(f"{named[name]} and {file.name} differ only in their suffix")
    return named


def inspect(path: Path) -> Header:
    """A file's header, once its last samples have been found readable."""
    return _inspect(path, state_of(path) if path.is_file() else None)


@lru_cache(maxsize=200_000)
def _inspect(path: Path, state: object) -> Header:
    with _opened(path) as file:
        if file.format != "MP3":  # whose length is only an estimate
            file.seek(max(0, file.frames - 16))
        if not len(file.read(16)):
            raise InputError(f"{path} is empty or cut short")
        return Header(file.channels, file.frames, file.samplerate)


def read(path: Path, start: int = 0, length: int = -1) -> tuple[np.ndarray, int]:
    with _opened(path) as file:
        file.seek(start)
        signal, sample_rate = file.read(length, "float32", always_2d=True).T, file.samplerate
    if not np.isfinite(signal).all():
        raise InputError(f"{path} holds NaN or infinite samples")
    return signal, sample_rate


def write(path: Path, signal: np.ndarray, sample_rate: int) -> None:
    """As floating-point WAV, which nothing clips."""
    with atomically(path) as partial:
        soundfile.write(partial, signal.T, sample_rate, subtype="FLOAT", format="WAV")


def resample(signal: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return signal if from_rate == to_rate else soxr.resample(signal.T, from_rate, to_rate).T


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read {path} as audio: {error.error_string}") from error
