"""The files that a user's code reads, found by listening to Python's ``open`` while it runs."""

import ast
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from gpusep.io.files import below, content_digest, digest, spelling
from gpusep.io.usercode.ownership import is_own
from gpusep.io.usercode.source import statements_of
from gpusep.runtime.threads import OUR_THREADS

WRITTEN = "written"  # in place of the digest of a file that the code itself writes
CLOCK_TICK = 0.02  # seconds, by which a file's time may lag


class OpenedFiles:
    """``digests`` holds each input as it was when it was last read. What the code writes is no input."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # of the code
        self.digests: dict[Path, str] = {}
        self._opened_as: dict[Path, str] = {}
        self.scratch: set[Path] = set()

    @contextmanager
    def watching(self, named: Iterable[Path] = (), may_write: bool = True) -> Iterator[None]:
        """``named`` are files and folders that the code may read in ways that Python does not see.

        With ``may_write``, a file that is new since the start is taken for the code's own doing.
        """
        _listen()
        start, opens = time.time(), set[tuple[str, bool]]()
        _watchers.append(opens)
        try:
            yield
        finally:
            _watchers.pop()
            self.scratch |= {Path(name).resolve() for name, writes in opens if writes}
            read = {_source_of(Path(name).resolve()): name for name, _ in opens if is_own(name)}
            read = {path: name for path, name in read.items() if self._may_be_input(path, name)}
            self._opened_as |= read
            for path in (read.keys() | (set(named) - self.digests.keys())) - self.scratch:
                if may_write and path not in self.digests and _changed_since(path, start):
                    self.scratch.add(path)
                else:
                    self.digests[path] = input_digest(path)
            self.digests = {path: found for path, found in self.digests.items() if path not in self.scratch}

    def _may_be_input(self, path: Path, name: str) -> bool:
        """A file that was looked for in vain counts too, if it would be the user's."""
        is_near = not os.path.isabs(name) or path.is_relative_to(self.folder)
        return is_own(path) and (path.is_file() or (is_near and not os.path.exists(path)))

    def key(self, path: Path) -> str:
        """A name that finds the file again after a move: from the working folder, or from the code."""
        name = Path(self._opened_as.get(path, path))
        return spelling(path, self.folder) if name.is_absolute() else f"./{name.as_posix()}"

    def path(self, key: str) -> Path:
        return Path(key) if key.startswith("./") else self.folder / key

    def has_changed(self) -> bool:
        return any(input_digest(path) != found for path, found in self.digests.items())

    def take_over(self, earlier: "OpenedFiles") -> None:
        """Code that read a file in an earlier study may still hold what it read, and not open it again."""
        self._opened_as = dict(earlier._opened_as)
        self.digests = {
            p: found for p, found in earlier.digests.items() if p in self._opened_as and p.exists()
        }


def input_digest(path: Path) -> str:
    """Of a file or folder; of a Python file, without its comments."""
    if path.suffix == ".py" and path.is_file():
        return digest(list(map(ast.unparse, statements_of(path))))
    return content_digest(path) if path.exists() else "missing"


def _source_of(path: Path) -> Path:
    with suppress(ValueError):
        return Path(source_from_cache(str(path))) if path.suffix == ".pyc" else path
    return path


def _changed_since(path: Path, start: float) -> bool:
    files = below(path) if path.is_dir() else [path] if path.exists() else []
    return any(start - CLOCK_TICK < file.stat().st_mtime < time.time() + CLOCK_TICK for file in files)


_watchers: list[set[tuple[str, bool]]] = []


@cache
def _listen() -> None:
    """Python cannot remove an audit hook. This one does nothing between watches."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watchers or event != "open" or isinstance(arguments[0], int):
        return
    if not threading.current_thread().name.startswith(OUR_THREADS):
        name, _, flags = arguments
        for opens in _watchers:
            opens.add((os.fsdecode(name), bool(flags & (os.O_WRONLY | os.O_RDWR))))
