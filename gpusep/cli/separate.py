"""``gpusep separate``."""

import re
import sys
import warnings
from argparse import Namespace
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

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
from gpusep.runtime.cores import sharing_cores
from gpusep.runtime.devices import choose_device

HEADROOM = 0.99
HEARD_SECONDS = 60


def main(arguments: Namespace) -> int:
    options = options_from(arguments.set, "method")
    Pipeline.build(method_from(arguments.method), options)
    device, failures = choose_device(arguments.device), 0
    taken = {file.resolve(): "is one of the inputs" for file in arguments.files}
    done = []
    for recording in _recordings(list(dict.fromkeys(arguments.files)), arguments.microphones):
        label = " + ".join(map(str, recording))
        try:
            with warnings.catch_warnings(record=True) as complaints:
                warnings.simplefilter("default", RuntimeWarning)
                outputs, findings = _separate_recording(recording, arguments, options, device, taken)
        except Exception as error:
            message = one_line(error)
            print(f"gpusep: {message if label in message else f'{label}: {message}'}", file=sys.stderr)
            failures += 1
        else:
            done.append(recording[0].absolute())
            taken |= {path.resolve(): f"was just written from {label}" for path in outputs}
            print(f"{label}{', as one recording' * (len(recording) > 1)}: {', '.join(map(str, outputs))}")
            if findings:
                print(f"  {'; '.join(findings)}")
            for complaint in complaints:
                print(f"gpusep: {label}: {complaint.message}", file=sys.stderr)
    export_record.pass_on(done, arguments.out)
    return int(failures > 0)


def _recordings(files: list[Path], are_microphones: bool) -> list[list[Path]]:
    """The files of each. Mono files that hear the same sound are the microphones of one."""
    if not are_microphones and 1 < len(files) <= MAX_CHANNELS:
        with suppress(InputError):  # each file's fault is said in its turn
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


def _separate_recording(
    files: list[Path],
    arguments: Namespace,
    options: dict[str, Any],
    device: torch.device,
    taken: dict[Path, str],
) -> tuple[list[Path], list[str]]:
    """The files that it wrote, and what it found."""

    def outputs(count: int) -> list[Path]:
        paths = [arguments.out / f"{_name_of(files)}_{k}.wav" for k in range(1, count + 1)]
        for path in paths:
            if path.resolve() in taken:
                raise InputError(f"its output {path} {taken[path.resolve()]}")
            if path.exists() and not arguments.overwrite:
                raise InputError(f"its output {path} exists; --overwrite replaces it")
        return paths

    headers = list(map(audio.inspect, files))
    header = headers[0]._replace(channels=sum(one.channels for one in headers))
    outputs(1 if arguments.sources == "auto" else min(arguments.sources, MAX_SOURCES))
    kind = method_from(arguments.method)
    request = prepared(
        kind,
        options,
        header.sample_rate,
        max(kind.min_channels, header.channels),  # a mono file is refused below, with the cause
        arguments.sources,
        header.length,
    )
    sounds, sample_rate = read_together(files, pad=True)
    recording = np.vstack([*sounds.values()]) if len(files) > 1 else sounds[files[0]]
    left_out = _idle_channels(recording, sample_rate, kind.min_channels > 1 or request.sources == "counted")
    style = "{l_bar}{bar}| {elapsed}<{remaining}"
    with (
        sharing_cores(),
        tqdm(total=1.0, desc=_name_of(files), bar_format=style, delay=2, leave=False) as bar,
    ):
        talkers, mics = separate(
            torch.from_numpy(recording).to(device),
            sample_rate,
            arguments.method,
            arguments.sources,
            progress=lambda done: bar.update(done - bar.n),
            return_mics=True,
            **options,
        )
    signals = torch.as_tensor(talkers).cpu().numpy()
    if not np.isfinite(peak := max(signals.max(), -signals.min())):
        raise InputError(f"{arguments.method} gave NaN or infinite samples")
    if peak > 1:  # floats hold it, but players would clip; one gain keeps the balance
        signals *= HEADROOM / peak
    paths = outputs(len(signals))
    for path, signal in zip(paths, signals, strict=True):
        audio.write(path, signal, sample_rate)
    findings = []
    if arguments.sources == "auto" and not kind.needs_a_model:
        findings.append(f"found {len(paths)} talker{'s' * (len(paths) > 1)}")
    if arguments.sources != "auto" and len(paths) > arguments.sources:
        findings.append(f"{len(paths) - arguments.sources} of these {len(paths)} outputs are spare")
    if request.is_screened:  # nothing is known of where other methods hear their outputs
        findings.append(f"heard at {_listed('microphone', mics.tolist())}")
        findings += [f"silent or a copy: {_listed('channel', left_out)}"] * bool(left_out)
    return paths, findings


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
