"""What ``separate`` and ``score`` both read: files that belong side by side, and ``--set``."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from gpusep.dsp.alignment import is_remainder
from gpusep.errors import InputError
from gpusep.io import audio


def options_from(settings: list[str], group: str) -> dict[str, Any]:
    if not settings:
        return {}
    from gpusep.cli.overrides import parse

    parsed = (parse(f"{group}.{setting.removeprefix(f'{group}.')}") for setting in settings)
    return {key.removeprefix(f"{group}."): v[0] if len(v) == 1 else v for key, v in parsed}


def read_together(
    files: list[Path], pad: bool = False, may_be_late: bool = False
) -> tuple[dict[Path, np.ndarray], int]:
    """At the first one's rate, and cut to the shortest or padded to the longest. Says what it changed."""
    read = {file: audio.read(file) for file in files}
    first, rate = files[0], read[files[0]][1]
    sounds = {file: audio.resample(*read[file], rate) for file in read}
    lengths = {file: sound.shape[-1] for file, sound in sounds.items()}
    for file, own in lengths.items():
        if not is_remainder(lengths[first], own, rate, may_be_late):
            raise InputError(
                f"lengths differ: at {rate} Hz, {first} has {lengths[first]} samples and {file} has {own}"
            )
    for file in (file for file in read if read[file][1] != rate):
        print(f"gpusep: {file} was resampled from {read[file][1]} to {rate} Hz", file=sys.stderr)
    chosen = (max if pad else min)(lengths, key=lengths.__getitem__)
    if spread := max(lengths.values()) - min(lengths.values()):
        done = "padded with zeros" if pad else "cut"
        print(
            f"gpusep: lengths differ by {spread} sample(s): all were {done} to that of {chosen}",
            file=sys.stderr,
        )
    return {file: audio.fitted(sound, lengths[chosen]) for file, sound in sounds.items()}, rate
