"""Reading several files that belong side by side."""

import sys
from pathlib import Path

import numpy as np

from gpusep.dsp.alignment import is_remainder
from gpusep.errors import InputError
from gpusep.io import audio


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
