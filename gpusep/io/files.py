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


def digest(*values: object) -> str:
    """A short, stable name for plain values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """A short name for what a file, or everything in a folder, holds."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return digest([(file.relative_to(path), content_digest(file)) for file in files])
    status = path.stat()
    return _hash_file(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=100_000)
def _hash_file(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("GPUSEP_CACHE") or user_cache_dir("gpusep")).expanduser()


def absolute(path: str | None) -> str | None:
    """One spelling for each place, whatever folder the command was typed in."""
    return None if path is None else str(Path(path).expanduser().resolve())
