"""The few mixtures of each cell whose audio and masks are kept, for the report and for listeners."""

from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from gpusep.io.files import atomically
from gpusep.store.shard import DAMAGE

Examples = dict[str, dict[int, Path]]  # their files, by the table's cell and by mixture


@dataclass(frozen=True)
class Example:
    sample_rate: int
    mixture: np.ndarray  # (mic, sample)
    references: np.ndarray  # (source, sample)
    estimates: dict[str, np.ndarray]  # by stage, in the order of the references
    masks: dict[str, np.ndarray]  # by stage, (source, freq, frame), thinned out for drawing
    # Of a simulated room, in metres: its size, mics, the talkers' paths (point, source, 3), and noise.
    floor_plan: dict[str, np.ndarray] = field(default_factory=dict)


def write_example(path: Path, example: Example) -> None:
    """In half precision, which is 66 dB of it: enough to hear and see, not to score."""
    arrays = {"mixture": example.mixture, "references": example.references}
    arrays |= {f"estimate.{stage}": signal for stage, signal in example.estimates.items()}
    stored = {name: signal.clip(-6e4, 6e4).astype(np.float16) for name, signal in arrays.items()}
    for stage, mask in example.masks.items():
        stored[f"mask.{stage}"] = (255 * mask.clip(0, 1)).astype(np.uint8)
    stored |= {f"plan.{name}": points for name, points in example.floor_plan.items()}
    write_arrays(path, stored | {"sample_rate": np.array(example.sample_rate)})


def read_example(path: Path) -> Example | None:
    """None if it is damaged."""
    arrays = {name: values.astype(np.float32) for name, values in read_arrays(path).items()}
    if not {"sample_rate", "mixture", "references"} <= arrays.keys():
        return None

    def named(kind: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(kind): v for k, v in arrays.items() if k.startswith(kind)}

    masks = {stage: mask / 255 for stage, mask in named("mask.").items()}
    rate = int(arrays["sample_rate"])
    return Example(rate, arrays["mixture"], arrays["references"], named("estimate."), masks, named("plan."))


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Nothing if the file is damaged."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (*DAMAGE, BadZipFile, EOFError):
        return {}
