"""What an export leaves behind, so that estimates can be told from those of another scene.

Each mixture is known by a few values of its spectrum, which survive rounding and resampling.
"""

import json
from functools import lru_cache
from os.path import isfile
from pathlib import Path

import numpy as np

from gpusep.errors import InputError
from gpusep.io.files import EXPORT_RECORD, cache_folder, digest, write_json

HERTZ = np.array([211.0, 457.0, 823.0, 1301.0])
TOLERANCE = 0.01

Signature = list[list[float]]  # for each channel


def signature(mixture: np.ndarray, sample_rate: int) -> Signature:
    values = np.einsum("ct,ft->cf", mixture, _waves(mixture.shape[-1], sample_rate))
    return (values / (np.linalg.norm(values) or 1)).round(4).tolist()


@lru_cache(maxsize=1)
def _waves(length: int, sample_rate: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(HERTZ, np.arange(length) / sample_rate)
    return np.vstack([np.cos(angles), np.sin(angles)])


def is_same(a: Signature, b: Signature) -> bool:
    return np.shape(a) == np.shape(b) and bool(np.linalg.norm(np.subtract(a, b)) < TOLERANCE)


def read_record(folder: Path) -> dict[str, Signature]:
    """By the name of each clip. Empty if the folder has no record."""
    if not (path := folder / EXPORT_RECORD).is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes())["mixtures"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: export again, or delete it") from error


def write_record(folder: Path, mixtures: dict[str, Signature]) -> None:
    write_json(folder / EXPORT_RECORD, {"mixtures": mixtures}, indent=None)


def pass_on(recordings: list[Path], out: Path) -> None:
    """Notes in ``out`` which exported mixtures the estimates of these recordings were made from."""
    folders = {file.parent for file in recordings if file.parent.name == "mix"}
    exports, noted = {folder: read_record(folder.parent) for folder in folders}, read_record(out)
    found = {file.stem: exports.get(file.parent, {}).get(file.stem) for file in recordings}
    if noted or any(found.values()):
        write_record(out, {name: mixture for name, mixture in (noted | found).items() if mixture})


def remember(export: Path) -> None:
    write_json(cache_folder() / "exports" / f"{digest(export.resolve())}.json", export.resolve())


def known_exports(near: Path) -> list[Path]:
    """Those made on this machine, and those that lie around a folder."""
    remembered = (Path(json.loads(note.read_bytes())) for note in cache_folder().glob("exports/*.json"))
    around = [*near.parents, *near.parent.glob("*/"), *Path.cwd().glob("*/")]
    exports = {f for f in (*remembered, *around) if isfile(f / EXPORT_RECORD)}  # noqa: PTH113 (some are private)
    return sorted(export for export in exports if (export / "mix").is_dir())
