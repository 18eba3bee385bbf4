"""``gpusep separate``."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gpusep.api import prepared, separate
from gpusep.dsp.outer import live_channels
from gpusep.errors import InputError, one_line
from gpusep.io import audio, export_record
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.user import method_from
from gpusep.options import MAX_SOURCES
from gpusep.runtime.devices import choose_device

HEADROOM = 0.99


def main(arguments: Namespace) -> int:
    options = _options(arguments.set)
    Pipeline.build(method_from(arguments.method), options)
    device, failures = choose_device(arguments.device), 0
    taken = {file.resolve(): "is one of the inputs" for file in arguments.files}
    done = []
    for file in dict.fromkeys(arguments.files):
        try:
            outputs = _separate_file(file, arguments, options, device, taken)
        except Exception as error:
            message = one_line(error)
            print(f"gpusep: {message if str(file) in message else f'{file}: {message}'}", file=sys.stderr)
            failures += 1
        else:
            done.append(file.absolute())
            taken |= {path.resolve(): f"was just written from {file}" for path in outputs}
            print(f"{file}: {', '.join(map(str, outputs))}")
    export_record.pass_on(done, arguments.out)
    return int(failures > 0)


def _options(settings: list[str]) -> dict[str, Any]:
    if not settings:
        return {}
    from gpusep.cli.overrides import parse

    parsed = map(parse, settings)
    return {key.removeprefix("method."): v[0] if len(v) == 1 else v for key, v in parsed}


def _separate_file(
    file: Path, arguments: Namespace, options: dict[str, Any], device: torch.device, taken: dict[Path, str]
) -> list[Path]:
    def outputs(count: int) -> list[Path]:
        paths = [arguments.out / f"{file.stem}_{k}.wav" for k in range(1, count + 1)]
        for path in paths:
            if path.resolve() in taken:
                raise InputError(f"its output {path} {taken[path.resolve()]}")
            if path.exists() and not arguments.overwrite:
                raise InputError(f"its output {path} exists; --overwrite replaces it")
        return paths

    header = audio.inspect(file)
    outputs(min(arguments.sources or header.channels, MAX_SOURCES))
    prepared(
        method_from(arguments.method),
        options,
        header.sample_rate,
        max(2, header.channels),
        arguments.sources,
        header.length,
    )
    recording, sample_rate = audio.read(file)
    _check_has_directions(recording)
    style = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, desc=file.name, bar_format=style, delay=2, leave=False) as bar:
        talkers = separate(
            torch.from_numpy(recording).to(device),
            sample_rate,
            arguments.method,
            arguments.sources,
            progress=lambda done: bar.update(done - bar.n),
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
    return paths


def _check_has_directions(recording: np.ndarray) -> None:
    why = "talkers are told apart by the differences between microphones"
    if len(recording) == 1:
        raise InputError(f"it is mono, and {why}")
    if not recording.any():
        raise InputError("it is silent")
    if live_channels(torch.from_numpy(recording)) < 2:
        raise InputError(
            f"its channels are identical, apart from level, or all but one are silent, and {why}"
        )
