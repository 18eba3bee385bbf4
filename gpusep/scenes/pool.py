"""Drawing the talkers and excerpts of a mixture."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import cycle
from pathlib import Path

import numpy as np

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import content_digest, digest, sampled_digest
from gpusep.scenes.speech import Speech

PIECE_SECONDS = 30  # a long recording is read a piece at a time
FRAME_SECONDS = 0.02
HANGOVER_FRAMES = 8  # kept on each side of speech, so that pauses shrink to 0.3 s
SPEECH_RANGE_DB = 35
LEVEL = 0.05  # root mean square of every excerpt

TALKERS, EXCERPT, NOISE, LAYOUT = range(4)


def stream(seed: int, purpose: int, *index: int) -> np.random.Generator:
    """Random numbers of its own for each draw, so that no setting shifts another's."""
    return np.random.default_rng([seed, purpose, *index])


@dataclass(frozen=True)
class Piece:
    path: Path
    start: int
    length: int


@dataclass(frozen=True)
class Excerpt:
    talker: str
    files: list[Path]
    signal: np.ndarray


class Pool:
    """The talkers of a speech source. Only headers are read until an excerpt is asked for."""

    def __init__(self, speech: Speech) -> None:
        self.folder = speech.folder()
        self.pieces: dict[str, list[Piece]] = {}
        self.seconds: dict[str, float] = {}
        self.talker_of = speech.talker_of()  # of every split
        self.files = speech.talkers(self.talker_of)
        headers = audio.inspect_all([file for files in self.files.values() for file in files])
        for talker, files in self.files.items():
            self.pieces[talker] = [piece for file in files for piece in _cut(file, headers[file])]
            self.seconds[talker] = sum(headers[file].length / headers[file].sample_rate for file in files)
        self.talkers = list(self.pieces)
        self.listing = digest(
            [(t, p.path.name, p.length) for t, pieces in self.pieces.items() for p in pieces]
        )

    @cached_property
    def contents(self) -> str:
        """A name for this speech that does not depend on where it lies."""
        return digest([(t, file.name, sampled_digest(file)) for file, t in sorted(self.talker_of.items())])

    def draw(self, seed: int, mixture: int, sources: int, length: int, rate: int) -> list[Excerpt]:
        chosen = stream(seed, TALKERS, mixture).permutation(len(self.talkers))[:sources]
        return [
            self._excerpt(self.talkers[talker], stream(seed, EXCERPT, mixture, n), length, rate)
            for n, talker in enumerate(chosen)
        ]

    def _excerpt(self, talker: str, random: np.random.Generator, length: int, rate: int) -> Excerpt:
        pieces, offset = self.pieces[talker], random.random()
        lively: list[tuple[Path, np.ndarray]] = []
        steady: list[tuple[Path, np.ndarray]] = []  # room tone, unless it is all that there is
        for index in random.permutation(len(pieces)):
            signal, is_lively = _speech_in(pieces[index], content_digest(pieces[index].path), rate)
            if len(signal):
                (lively if is_lively else steady).append((pieces[index].path, signal))
            if sum(len(signal) for _, signal in lively) >= length:
                break
        if not lively and not steady:
            raise InputError(f"talker {talker} has only silence, as in {pieces[0].path}")

        files, parts = [], []
        for file, signal in cycle(lively or steady):
            files.append(file)
            parts.append(signal)
            if (spare := sum(map(len, parts)) - length) >= 0:
                break
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        excerpt = joined[int(offset * spare) :][:length]
        level = np.sqrt(np.square(excerpt).mean()) or 1
        return Excerpt(talker, list(dict.fromkeys(files)), excerpt * np.float32(LEVEL / level))


def _cut(path: Path, header: audio.Header) -> list[Piece]:
    count = -(-header.length // (PIECE_SECONDS * header.sample_rate))
    length = header.length // count
    return [Piece(path, part * length, length) for part in range(count)]


@lru_cache(maxsize=128)
def _speech_in(piece: Piece, contents: str, rate: int) -> tuple[np.ndarray, bool]:
    """A piece with its silences cut and its level set, and whether that level varies as speech's."""
    channels, native_rate = audio.read(piece.path, piece.start, piece.length)
    size = round(FRAME_SECONDS * native_rate)
    if channels.shape[-1] < size or not (spread := channels.std(-1, dtype=float)).any():
        return channels[0, :0], False
    # Averaging channels could cancel the voice. Of two that only rounding tells apart, the first.
    signal = channels[(spread > spread.max() * (1 - 1e-5)).argmax()].astype(float)
    signal = (signal - signal.mean()) / spread.max()
    frames = signal[: len(signal) // size * size].reshape(-1, size)
    level = 10 * np.log10(frames.var(-1) + 1e-20)
    floor, top = np.percentile(level, 5), level.max()
    is_lively = top - floor > 12
    active = level > max(top - SPEECH_RANGE_DB, floor + 6 if is_lively else -100)
    near = np.convolve(active, np.ones(2 * HANGOVER_FRAMES + 1))[HANGOVER_FRAMES:-HANGOVER_FRAMES]
    kept = frames[near > 0].ravel()
    kept = (kept / kept.std() if len(kept) else kept).astype(np.float32)
    return audio.resample(kept, native_rate, rate), bool(is_lively)
