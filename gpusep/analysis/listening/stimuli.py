"""The blind listening test of Jan, Wang and Wang (2011), section 5.4, as a static page.

``listen/`` holds nothing that tells the methods apart. The key stays outside it.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile

from gpusep.analysis.pages import write_page
from gpusep.errors import InputError
from gpusep.io.files import atomically
from gpusep.store.examples import Examples, read_example
from gpusep.store.folder import KEY_FILE, ResultFolder
from gpusep.store.shard import DAMAGE

LOUDNESS_LUFS = -26
MOST_STIMULI = 1000
ALPHABET = "bcdfghjkmnpqrstvwxz"  # nothing that a spreadsheet takes for a number or a date


@dataclass(frozen=True)
class Stimulus:
    cell: str  # its folder's name, which never changes
    mixture: int
    stage: str
    source: int
    contents: str  # so that ratings of audio that has since changed are not counted


def stimuli(kept: dict[int, Path]) -> Iterator[tuple[Stimulus, np.ndarray, int]]:
    """Each output of a cell's kept examples. Of several stages, the paper leaves out the first."""
    for mixture, path in kept.items():
        if example := read_example(path):
            for stage in list(example.estimates)[1:] or example.estimates:
                for source, signal in enumerate(example.estimates[stage]):
                    contents = hashlib.sha256(signal.tobytes()).hexdigest()[:16]
                    yield (
                        Stimulus(path.parent.name, mixture, stage, source, contents),
                        signal,
                        example.sample_rate,
                    )


def read_key(folder: ResultFolder) -> dict[str, Stimulus]:
    path = folder.path / KEY_FILE
    try:
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        return {name: Stimulus(**entry) for name, entry in stored.items()}
    except (*DAMAGE, AttributeError) as error:
        raise InputError(f"{path} is damaged, and ratings cannot be read without it") from error


def write_listening_test(folder: ResultFolder, examples: Examples) -> tuple[Path, int]:
    """The page and its number of stimuli. Names given earlier are kept, and their ratings with them."""
    from pyloudnorm import Meter

    names = {stimulus: name for name, stimulus in read_key(folder).items()}
    sounds: dict[str, tuple[np.ndarray, int]] = {}
    for stimulus, signal, rate in chain.from_iterable(map(stimuli, examples.values())):
        if len(signal) < rate // 2:
            raise InputError("a listening test needs mixtures of 0.5 s or more")
        if len(sounds) == MOST_STIMULI:
            raise InputError(
                f"over {MOST_STIMULI} stimuli is more than anyone can rate: use fewer cells or examples"
            )
        if signal.any():
            signal = signal / np.abs(signal).max()
            gain = 10 ** ((LOUDNESS_LUFS - Meter(rate).integrated_loudness(signal)) / 20)
            name = names.setdefault(stimulus, "".join(secrets.choice(ALPHABET) for _ in range(10)))
            sounds[name] = signal * gain, rate
    if not sounds:
        raise InputError(f"{folder.path} has no kept examples to listen to: run with examples=1 or more")

    with atomically(folder.path / KEY_FILE) as partial:
        partial.write_text(json.dumps({name: asdict(one) for one, name in names.items()}, indent=1))
    site = folder.path / "listen"
    headroom = max(1, max(np.abs(signal).max() for signal, _ in sounds.values()) / 0.99)
    for name in sorted(sounds):  # not even the files' times follow the methods
        with atomically(site / f"{name}.wav") as partial:
            soundfile.write(partial, sounds[name][0] / headroom, sounds[name][1], "PCM_16", format="WAV")
    write_page("listen.html", site / "index.html", stimuli=sorted(sounds))
    return site / "index.html", len(sounds)
