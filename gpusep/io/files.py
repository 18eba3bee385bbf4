"""Writing files whole or not at all, telling when their contents change, and the cache folder."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

PARTIAL = ".partial"
EXPORT_RECORD = "gpusep-export.json"
SAMPLED_BLOCKS, BLOCK_BYTES = 8, 4096


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = 1) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(value, indent=indent, default=str), "utf-8")


def digest(*values: object) -> str:
    """A short, stable name for plain values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """A short name for what a file, or everything in a folder, holds."""
    if path.is_dir():
        return digest([(file.relative_to(path).as_posix(), content_digest(file)) for file in below(path)])
    return _hash_file(path, state_of(path))


def sampled_digest(path: Path) -> str:
    """A name from a file's size and a few blocks of it, for corpora too large to read at every run."""
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        found, last = hashlib.sha256(str(size).encode()), max(0, size - BLOCK_BYTES)
        for block in range(SAMPLED_BLOCKS):
            file.seek(last * block // (SAMPLED_BLOCKS - 1))
            found.update(file.read(BLOCK_BYTES))
    return found.hexdigest()[:16]


def state_of(path: Path) -> tuple[int, int, int]:
    """Changes whenever a file is written."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=100_000)
def _hash_file(path: Path, state: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def below(folder: Path) -> list[Path]:
    """The files in a folder tree, without hidden ones and without what gpusep or Python wrote there."""
    found = []
    for place, folders, files in os.walk(folder, followlinks=True):
        here = Path(place)
        ours = ("__pycache__", "cells", "listen") if _holds_results(here) else ("__pycache__",)
        folders[:] = [n for n in folders if n[0] != "." and n not in ours and not _is_output(here / n)]
        found += [here / name for name in files if name[0] != "."]
    return sorted(found)


def _holds_results(folder: Path) -> bool:
    return any(folder.glob("cells/*/cell.json"))


def _is_output(folder: Path) -> bool:
    return _holds_results(folder) or (folder / EXPORT_RECORD).exists()


def spelling(path: Path, root: Path | None = None) -> str:
    """A path from the working folder, or from ``root``, if it lies there; otherwise in full."""
    root = root or Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("GPUSEP_CACHE") or user_cache_dir("gpusep")).expanduser()


def absolute(path: str | None) -> str | None:
    """One spelling for each place, whatever folder the command was typed in."""
    return None if path is None else str(Path(path).expanduser().resolve())
