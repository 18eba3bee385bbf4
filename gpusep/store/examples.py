"""The few mixtures of each cell whose audio and masks are kept, for the report and for listeners."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from gpusep.io.files import atomically
from gpusep.store.folder import DAMAGE, ResultFolder


@dataclass(frozen=True)
class Example:
    sample_rate: int
    mixture: np.ndarray  # (mic, sample)
    references: np.ndarray  # (source, sample)
    estimates: dict[str, np.ndarray]  # by stage, in the order of the references
    masks: dict[str, np.ndarray]  # by stage, (source, freq, frame), thinned out for drawing


def write_example(folder: ResultFolder, cell: str, mixture: int, example: Example) -> None:
    """In half precision, which is 66 dB of it: enough to hear and see, not to score."""
    arrays = {"mixture": example.mixture, "references": example.references}
    arrays |= {f"estimate.{stage}": signal for stage, signal in example.estimates.items()}
    stored = {name: signal.clip(-6e4, 6e4).astype(np.float16) for name, signal in arrays.items()}
    for stage, mask in example.masks.items():
        stored[f"mask.{stage}"] = (255 * mask.clip(0, 1)).astype(np.uint8)
    with atomically(_path(folder, cell, mixture)) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, sample_rate=example.sample_rate, **stored)


def read_example(folder: ResultFolder, cell: str, mixture: int) -> Example | None:
    """None if it was not kept, or is damaged."""
    try:
        with _path(folder, cell, mixture).open("rb") as file, np.load(file) as stored:
            arrays = {name: stored[name].astype(np.float32) for name in stored}

        def named(kind: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(kind): v for k, v in arrays.items() if k.startswith(kind)}

        masks = {stage: mask / 255 for stage, mask in named("mask.").items()}
        rate = int(arrays["sample_rate"])
        return Example(rate, arrays["mixture"], arrays["references"], named("estimate."), masks)
    except (*DAMAGE, BadZipFile, EOFError):
        return None


def kept_examples(folder: ResultFolder, cell: str) -> list[int]:
    names = (path.stem.removeprefix("example-") for path in (folder.cells / cell).glob("example-*.npz"))
    return sorted(int(name) for name in names if name.isdigit())


def _path(folder: ResultFolder, cell: str, mixture: int) -> Path:
    return folder.cells / cell / f"example-{mixture}.npz"
