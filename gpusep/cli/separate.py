"""``gpusep separate``."""

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gpusep.api import prepared, separate
from gpusep.cli.recordings import options_from, read_together
from gpusep.dsp.alignment import hear_one_sound
from gpusep.dsp.channels import Channels
from gpusep.errors import InputError, one_line
from gpusep.io import audio, export_record
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.user import method_from
from gpusep.options import MAX_CHANNELS, MAX_SOURCES
from gpusep.runtime.chunks import part_size
from gpusep.runtime.cores import sharing_cores
from gpusep.runtime.devices import choose_device

HEADROOM = 0.99
HEARD_SECONDS = 60


@dataclass(frozen=True)
class Loaded:
    """A recording that has been read and checked."""

    files: list[Path]
    signal: np.ndarray  # (channel, sample)
    sample_rate: int
    idle_channels: list[int] | None  # None if the method is given them too
    complaints: list[str]


def main(arguments: Namespace) -> int:
    command = Command(arguments)
    recordings = _recordings(list(dict.fromkeys(arguments.files)), arguments.microphones)
    for some in _in_batches(filter(None, map(command.load, recordings)), command.device):
        command.separate(some)
    export_record.pass_on(command.done, arguments.out)
    return int(len(command.done) < len(recordings))


class Command:
    """A recording that fails is named, and the others go on."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.kind = arguments, method_from(arguments.method)
        self.options, self.counts = options_from(arguments.set, "method"), arguments.sources == "auto"
        Pipeline.build(self.kind, self.options)
        self.device = choose_device(arguments.device)
        self.taken = {file.resolve(): "is one of the inputs" for file in arguments.files}
        self.done: list[Path] = []

    def load(self, files: list[Path]) -> Loaded | None:
        with _saying_what_fails(files), _noting_warnings() as complaints:
            headers, sources = list(map(audio.inspect, files)), self.arguments.sources
            self._outputs(files, 1 if self.counts else min(sources, MAX_SOURCES))
            # A mono file is refused below, with the cause.
            channels = max(self.kind.min_channels, sum(one.channels for one in headers))
            request = prepared(
                self.kind, self.options, headers[0].sample_rate, channels, sources, headers[0].length
            )
            sounds, rate = read_together(files, pad=True)
            signal = np.vstack([*sounds.values()]) if len(files) > 1 else sounds[files[0]]
            idle = _idle_channels(signal, rate, self.kind.min_channels > 1 or request.sources == "counted")
            return Loaded(files, signal, rate, idle if request.is_screened else None, complaints)
        return None

    def separate(self, some: Sequence[Loaded]) -> None:
        """A batch that warns or fails is taken again one by one, so that the right file is named."""
        together = []
        with _noting_warnings() as general, suppress(Exception):
            warnings.simplefilter("error", RuntimeWarning)  # the kind that is about a mixture
            if len(some) > 1 and some[0].idle_channels is not None:  # a user's function has one at a time
                together = self._talkers(some)
        for complaint in general:
            print(f"gpusep: {complaint}", file=sys.stderr)
        for recording, found in zip_longest(some, together):
            with _saying_what_fails(recording.files), _noting_warnings() as complaints:
                self._write(recording, *(found or self._talkers([recording])[0]))
                for complaint in (*recording.complaints, *complaints):
                    print(f"gpusep: {_label(recording.files)}: {complaint}", file=sys.stderr)

    def _talkers(self, some: Sequence[Loaded]) -> list[tuple[np.ndarray, list[int]]]:
        """Of each recording, with the microphones that they are heard at."""
        x = np.stack([one.signal for one in some]) if len(some) > 1 else some[0].signal[None]
        style = "{l_bar}{bar}| {elapsed}<{remaining}"
        with (
            sharing_cores(),
            tqdm(total=1.0, desc=_name_of(some[0].files), bar_format=style, delay=2, leave=False) as bar,
        ):
            talkers, mics = separate(
                torch.from_numpy(x).to(self.device),
                some[0].sample_rate,
                self.arguments.method,
                self.arguments.sources,
                progress=lambda done: bar.update(done - bar.n),
                return_mics=True,
                **self.options,
            )
        counts = (mics >= 0).sum(1).clamp_min(1) if self.counts else [None] * len(some)  # the rest is padding
        return [
            (y[:n].cpu().numpy(), at[:n].tolist()) for y, at, n in zip(talkers, mics, counts, strict=True)
        ]

    def _write(self, recording: Loaded, signals: np.ndarray, mics: list[int]) -> None:
        if not np.isfinite(peak := max(signals.max(), -signals.min())):
            raise InputError(f"{self.arguments.method} gave NaN or infinite samples")
        if peak > 1:  # floats hold it, but players would clip; one gain keeps the balance
            signals *= HEADROOM / peak
        paths, label = self._outputs(recording.files, len(signals)), _label(recording.files)
        for path, signal in zip(paths, signals, strict=True):
            audio.write(path, signal, recording.sample_rate)
        self.done.append(recording.files[0].absolute())
        self.taken |= {path.resolve(): f"was just written from {label}" for path in paths}
        print(f"{label}{', as one recording' * (len(recording.files) > 1)}: {', '.join(map(str, paths))}")
        if findings := list(self._findings(mics, recording.idle_channels)):
            print(f"  {'; '.join(findings)}")

    def _outputs(self, files: list[Path], count: int) -> list[Path]:
        paths = [self.arguments.out / f"{_name_of(files)}_{k}.wav" for k in range(1, count + 1)]
        for path in paths:
            if path.resolve() in self.taken:
                raise InputError(f"its output {path} {self.taken[path.resolve()]}")
            if path.exists() and not self.arguments.overwrite:
                raise InputError(f"its output {path} exists; --overwrite replaces it")
        return paths

    def _findings(self, mics: list[int], idle_channels: list[int] | None) -> Iterator[str]:
        if self.counts and not self.kind.needs_a_model:
            yield f"found {len(mics)} talker{'s' * (len(mics) > 1)}"
        if not self.counts and len(mics) > self.arguments.sources:
            yield f"{len(mics) - self.arguments.sources} of these {len(mics)} outputs are spare"
        if (
            idle_channels is not None and min(mics) >= 0
        ):  # nothing is known of where other methods hear their outputs
            yield f"heard at {_listed('microphone', mics)}"
        if idle_channels:
            yield f"silent or a copy: {_listed('channel', idle_channels)}"


def _in_batches(recordings: Iterable[Loaded], device: torch.device) -> Iterator[list[Loaded]]:
    """Neighbours of one shape and rate, which are up to several times quicker together."""
    batch: list[Loaded] = []
    for one in recordings:
        if batch and (one.sample_rate, one.signal.shape) != (batch[0].sample_rate, batch[0].signal.shape):
            yield batch
            batch = []
        batch.append(one)
        if len(batch) == part_size(one.signal.size, device):
            yield batch
            batch = []
    if batch:
        yield batch


@contextmanager
def _saying_what_fails(files: list[Path]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message, label = one_line(error), _label(files)
        print(f"gpusep: {message if label in message else f'{label}: {message}'}", file=sys.stderr)


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    noted: list[str] = []
    with warnings.catch_warnings(action="default", category=RuntimeWarning):
        warnings.showwarning = lambda message, *_, **__: noted.append(str(message))
        yield noted


def _label(files: list[Path]) -> str:
    return " + ".join(map(str, files))


def _recordings(files: list[Path], are_microphones: bool) -> list[list[Path]]:
    """The files of each. Mono files that hear the same sound are the microphones of one."""
    if not are_microphones and 1 < len(files) <= MAX_CHANNELS:
        with suppress(InputError):  # each file's fault is said when it is loaded
            if all(audio.inspect(file).channels == 1 for file in files):
                rate = audio.inspect(files[0]).sample_rate
                starts = (
                    audio.read(file, 0, HEARD_SECONDS * audio.inspect(file).sample_rate) for file in files
                )
                heard = [audio.resample(*start, rate)[0] for start in starts]
                channels = np.stack([signal[: min(map(len, heard))] for signal in heard])
                are_microphones = hear_one_sound(torch.from_numpy(channels), rate)
    return [files] if are_microphones else [[file] for file in files]


def _name_of(files: list[Path]) -> str:
    """What the names of its microphones share: meeting, of meeting_mic1 and meeting_mic2."""
    words = zip(*(re.split(r"([-_. ]+)", file.stem) for file in files), strict=False)
    shared = "".join(same[0] for same in takewhile(lambda each: len(set(each)) == 1, words))
    return files[0].stem if len(files) == 1 else shared.rstrip("-_. ") or files[0].stem


def _listed(noun: str, numbers: list[int]) -> str:
    numbers = numbers[:1] if len(set(numbers)) == 1 else numbers
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _idle_channels(recording: np.ndarray, sample_rate: int, needs_two: bool) -> list[int]:
    """Those that are silent or copies, or an error if they leave too few."""
    why = "talkers are told apart by the differences between microphones"
    if needs_two and len(recording) == 1:
        raise InputError(f"it is mono, and {why}; --microphones joins a file for each")
    channels = Channels.of(torch.from_numpy(recording)[None], sample_rate)
    if channels.rank == 0:
        raise InputError("it is silent")
    if needs_two and channels.rank == 1:
        raise InputError(
            f"it is really mono: its channels are identical, apart from level and noise, "
            f"or all but one are silent, and {why}"
        )
    return (~channels.is_live[0]).nonzero()[:, 0].tolist()
