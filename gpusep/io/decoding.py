"""Decoding any audio or video file, through FFmpeg's libraries."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from gpusep.errors import InputError
from gpusep.io.files import state_of

PCM_CONTAINERS = ("wav", "w64", "aiff", "caf", "au", "nistsphere")
OPTIONS = {
    # Whatever its name, a file could be a playlist, and FFmpeg would fetch what that lists.
    "format_whitelist": ",".join(
        (*PCM_CONTAINERS, "flac", "ogg", "mp3", "aac", "mov", "matroska", "asf", "wv", "amr")
    ),
    "protocol_whitelist": "file",
    "max_probe_packets": "0",  # searching a WAV for a hidden DTS stream takes 30 times as long as opening it
}
BARE_FRAMES = ("mp3", "aac")  # tags lie among the frames of files that were joined, and are no damage
APPENDED_TAGS = (b"ID3", b"APETAGEX", b"LIST")
WAV_PACKET_BYTES = 2**18  # FFmpeg's own 4 kB take twice as long
PADDING_SECONDS = 0.2  # the most that an encoder adds at the ends
RUN_UP_SECONDS = 0.5  # after a seek, a decoder needs earlier frames
VORBIS_ORDER = ("FL", "FC", "FR", "SL", "SR", "BL", "BC", "BR", "LFE")


class Header(NamedTuple):
    channels: int
    length: int  # in a lossy file, give or take its encoder's padding
    sample_rate: int

    def __str__(self) -> str:
        return f"{self.channels} channel(s) of {self.length} samples at {self.sample_rate} Hz"


def inspect(path: Path) -> Header:
    """A file's header, checked against the file: many state no length, or a guess."""
    return _inspect(path, state_of(path) if path.is_file() else None)


@lru_cache(maxsize=200_000)
def _inspect(path: Path, state: object) -> Header:
    with _opened(path) as track:
        channels, length, rate = track.decoder.channels, track.stated_length, track.decoder.rate
        is_right = length > 0 and track.has_its_stated_length()
    if not is_right:
        with _opened(path) as track:
            length = 0
            for frame in track.frames():
                channels, length, rate = frame.layout.nb_channels, length + frame.samples, frame.rate
    if not length:
        raise InputError(f"{path} is empty or cut short")
    return Header(channels, length, rate)


def read(path: Path, start: int = 0, length: int | None = None) -> tuple[np.ndarray, int]:
    """The signal, or as much of that part of it as there is, and its sample rate."""
    with _opened(path, wav_packet_bytes=WAV_PACKET_BYTES) as track:
        blocks, first, end = list[np.ndarray](), 0, 0
        has_jumped = track.seek_before(start)
        for frame in track.frames():
            if has_jumped and not blocks:
                first = end = track.position_of(frame)
            end += frame.samples
            blocks.append(_samples(frame))
            if end <= start:
                blocks, first, has_jumped = [], end, False
            if length is not None and end >= start + length:
                break
        if not blocks:
            raise InputError(f"{path} is empty or cut short")
        signal = _as_floats(blocks)[track.channel_order(), max(0, start - first) :][:, :length]
    if not np.isfinite(signal).all():
        raise InputError(f"{path} holds NaN or infinite samples")
    return signal, frame.rate


class Track:
    """The first audio stream of an open file."""

    def __init__(self, path: Path, container: av.container.InputContainer, options: dict[str, str]) -> None:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise InputError(f"cannot read {path} as audio: it has no sound track in a known format")
        self.path, self.container, self.stream = path, container, container.streams.audio[0]
        self.options, self.decoder = options, self.stream.codec_context
        self.format, self.codec = container.format.name, self.decoder.name
        self.samples_per_tick = float((self.stream.time_base or 0) * self.decoder.rate)
        self.stated_length = round((self.stream.duration or 0) * self.samples_per_tick)

    def has_its_stated_length(self) -> bool:
        """Decodes next to nothing, because it is asked of every file in a corpus."""
        if self.format in PCM_CONTAINERS:
            return "ignore_length" not in self.options
        if self.format == "flac":
            self.seek_before(self.stated_length)
            ends = [self.position_of(frame) + frame.samples for frame in self.frames()]
            if max(ends, default=0) < self.stated_length:
                raise InputError(f"{self.path} is empty or cut short")
            return ends[-1] == self.stated_length
        ticks = 0
        for packet in self.container.demux(self.stream):  # clocks start again, and durations fall short
            ticks = max(ticks, (packet.pts or 0) - (self.stream.start_time or 0)) + (packet.duration or 0)
        return abs(ticks * self.samples_per_tick - self.stated_length) < PADDING_SECONDS * self.decoder.rate

    def seek_before(self, sample: int) -> bool:
        """Whether it moved. Shorten cannot, and the clock of a chained Ogg file starts again in each link."""
        sample -= 16 if self.format == "flac" else round(RUN_UP_SECONDS * self.decoder.rate)
        if sample < RUN_UP_SECONDS * self.decoder.rate or self.codec == "shorten":
            return False
        if self.format == "ogg" and inspect(self.path).length != self.stated_length:
            return False
        self.container.seek(int(sample / self.samples_per_tick), stream=self.stream)
        return True

    def position_of(self, frame: av.AudioFrame) -> int:
        return round(((frame.pts or 0) - (self.stream.start_time or 0)) * self.samples_per_tick)

    def frames(self) -> Iterator[av.AudioFrame]:
        kinds = set()
        for packet in self.container.demux(self.stream):
            try:
                frames = self.stream.decode(packet)
            except av.InvalidDataError:
                if self.format in BARE_FRAMES:
                    continue
                raise
            for frame in frames:
                kinds.add((frame.rate, frame.layout.nb_channels))
                if len(kinds) > 1:
                    raise InputError(
                        f"{self.path} changes its sample rate or its channels part of the way in"
                    )
                yield frame

    def channel_order(self) -> list[int] | slice:
        """As they are stored. FFmpeg takes those of Vorbis and Opus for loudspeakers, and sorts them anew."""
        names = [channel.name for channel in self.decoder.layout.channels]
        if self.codec in ("vorbis", "opus") and len(names) > 2 and set(names) <= set(VORBIS_ORDER):
            return [names.index(name) for name in VORBIS_ORDER if name in names]
        return slice(None)


@contextmanager
def _opened(path: Path, wav_packet_bytes: int | None = None) -> Iterator[Track]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        options = OPTIONS | ({"ignore_length": "1"} if _outgrew_its_header(path) else {})
        if wav_packet_bytes and _is_wav(path):  # PyAV warns of an option that the format does not have
            options["max_size"] = str(wav_packet_bytes)
        with av.open(f"file:{path}", container_options=options) as container:
            yield Track(path, container, options)
    except (av.FFmpegError, OSError) as error:
        why = error.strerror if error.errno == errno.EACCES else "it is damaged, or in no known format"
        raise InputError(f"cannot read {path} as audio: {why}") from error


def _is_wav(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[8:] == b"WAVE"


def _outgrew_its_header(path: Path) -> bool:
    """A recorder that stopped short leaves a WAV whose size is that of some time before."""
    with path.open("rb") as file:
        if (start := file.read(8))[:4] != b"RIFF":
            return False
        file.seek(8 + int.from_bytes(start[4:], "little"))
        beyond = file.read(1024)
    return len(beyond) == 1024 and not beyond.lstrip(b"\0").upper().startswith(APPENDED_TAGS)


def _samples(frame: av.AudioFrame) -> np.ndarray:
    return frame.to_ndarray() if frame.format.is_planar else frame.to_ndarray().reshape(frame.samples, -1).T


def _as_floats(blocks: list[np.ndarray]) -> np.ndarray:
    signal, kind = np.concatenate(blocks, 1, dtype=np.float32), blocks[0].dtype
    if kind.kind == "u":
        signal -= 128
    if kind.kind != "f":
        signal *= 2.0 ** (1 - 8 * kind.itemsize)
    return signal
