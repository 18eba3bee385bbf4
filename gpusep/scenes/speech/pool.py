"""Drawing the talkers and excerpts of a mixture."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import cycle
from pathlib import Path

import numpy as np

from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import content_digest, digest, sampled_digest
from gpusep.scenes.draws import Draws
from gpusep.scenes.recording import MAX_SECONDS
from gpusep.scenes.speech.corpora import Speech
from gpusep.scenes.speech.transcripts import Transcript, Transcripts

PIECE_SECONDS = 30  # a long recording is read a piece at a time
FRAME_SECONDS = 0.02
HANGOVER_FRAMES = 8  # kept on each side of speech, so that pauses shrink to 0.3 s
SPEECH_RANGE_DB = 35
LEVEL = 0.05  # root mean square of every excerpt


@dataclass(frozen=True)
class Piece:
    path: Path
    start: int
    length: int | None

    def loudest_channel(self) -> tuple[np.ndarray, int]:
        """With no offset and a power of 1, and its sample rate. Of silence, no samples."""
        channels, rate = audio.read(self.path, self.start, self.length)
        if (
            channels.shape[-1] < round(FRAME_SECONDS * rate)
            or not (spread := channels.std(-1, dtype=float)).any()
        ):
            return np.zeros(0), rate
        # Averaging channels could cancel the voice. Of two that only rounding tells apart, the first.
        signal = channels[(spread > spread.max() * (1 - 1e-5)).argmax()].astype(float)
        return (signal - signal.mean()) / spread.max(), rate


@dataclass(frozen=True)
class Excerpt:
    talker: str
    files: list[Path]
    signal: np.ndarray
    transcript: Transcript | None = None

    def said(self) -> dict[str, str]:
        return {"transcript": self.transcript.text} if self.transcript else {}

    def files_read(self) -> list[Path]:
        return [*self.files, *([self.transcript.file] if self.transcript else [])]


class Pool:
    """The talkers of a speech source. Only headers are read until an excerpt is asked for."""

    def __init__(self, speech: Speech) -> None:
        self.folder, self.split = speech.folder(), speech.split
        self.has_whole_utterances, self.transcripts = speech.excerpts == "utterances", Transcripts(speech)
        self.pieces: dict[str, list[Piece]] = {}
        self.seconds: dict[str, float] = {}
        self.talker_of = speech.talker_of()  # of every split
        self.files = speech.talkers(self.talker_of)
        headers = audio.inspect_all([file for files in self.files.values() for file in files])
        for talker, files in self.files.items():
            self.pieces[talker] = [piece for file in files for piece in pieces_of(file, headers[file])]
            self.seconds[talker] = sum(headers[file].length / headers[file].sample_rate for file in files)
        self.talkers = list(self.pieces)
        longest = max(
            headers, key=lambda file: headers[file].length / headers[file].sample_rate, default=None
        )
        self.longest_seconds = headers[longest].length / headers[longest].sample_rate if longest else 0
        if self.has_whole_utterances and self.longest_seconds > MAX_SECONDS:
            raise InputError(
                f"speech.excerpts=utterances takes files of up to {MAX_SECONDS} s: {longest} is longer"
            )
        self.listing = digest(
            [(t, p.path.name, p.length) for t, pieces in self.pieces.items() for p in pieces]
        )

    @cached_property
    def contents(self) -> str:
        """A name for this speech that does not depend on where it lies."""
        return digest([(t, file.name, sampled_digest(file)) for file, t in sorted(self.talker_of.items())])

    def texts(self) -> dict[Path, Transcript | None]:
        return {file: self.transcripts.of(file) for files in self.files.values() for file in files}

    def excerpts(self, draws: Draws, sources: int, length: int, rate: int, after: int = 0) -> list[Excerpt]:
        """Of a mixture's talkers, or of those who come ``after`` so many of them."""
        chosen = enumerate(self._in_turn(draws)[after : after + sources], after)
        return [self._excerpt(self.talkers[k], draws.stream("excerpt", n), length, rate) for n, k in chosen]

    def utterances(self, draws: Draws, sources: int, rate: int) -> list[Excerpt]:
        """One whole file from each of the same talkers."""
        chosen = enumerate(self._in_turn(draws)[:sources])
        return [self._utterance(self.talkers[k], draws.stream("excerpt", n), rate) for n, k in chosen]

    def _in_turn(self, draws: Draws) -> np.ndarray:
        return draws.stream("talkers").permutation(len(self.talkers))

    def _utterance(self, talker: str, random: np.random.Generator, rate: int) -> Excerpt:
        files = self.files[talker]
        for file in (files[index] for index in random.permutation(len(files))):
            if len(signal := _whole(file, content_digest(file), rate)):
                return Excerpt(talker, [file], signal, self.transcripts.of(file))
        raise InputError(f"talker {talker} has only silence, as in {files[0]}")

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
        return Excerpt(talker, list(dict.fromkeys(files)), at_usual_level(excerpt))


def at_usual_level(signal: np.ndarray) -> np.ndarray:
    return signal * np.float32(LEVEL / (np.sqrt(np.square(signal).mean()) or 1))


def pieces_of(path: Path, header: audio.Header) -> list[Piece]:
    count = -(-header.length // (PIECE_SECONDS * header.sample_rate))
    length = header.length // count
    return [Piece(path, part * length, length) for part in range(count)]


@lru_cache(maxsize=128)
def _whole(path: Path, contents: str, rate: int) -> np.ndarray:
    signal, native_rate = Piece(path, 0, None).loudest_channel()
    return (
        at_usual_level(audio.resample(signal.astype(np.float32), native_rate, rate))
        if len(signal)
        else signal
    )


@lru_cache(maxsize=128)
def _speech_in(piece: Piece, contents: str, rate: int) -> tuple[np.ndarray, bool]:
    """A piece with its silences cut and its level set, and whether that level varies as speech's."""
    signal, native_rate = piece.loudest_channel()
    if not len(signal):
        return signal, False
    size = round(FRAME_SECONDS * native_rate)
    frames = signal[: len(signal) // size * size].reshape(-1, size)
    level = 10 * np.log10(frames.var(-1) + 1e-20)
    floor, top = np.percentile(level, 5), level.max()
    is_lively = top - floor > 12
    active = level > max(top - SPEECH_RANGE_DB, floor + 6 if is_lively else -100)
    near = np.convolve(active, np.ones(2 * HANGOVER_FRAMES + 1))[HANGOVER_FRAMES:-HANGOVER_FRAMES]
    kept = frames[near > 0].ravel()
    kept = (kept / kept.std() if len(kept) else kept).astype(np.float32)
    return audio.resample(kept, native_rate, rate), bool(is_lively)
