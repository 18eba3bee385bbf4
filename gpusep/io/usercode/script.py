"""Running a user's file. It gets modules of its own, so that two files may each have a ``core.py``."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from gpusep.errors import InputError, one_line
from gpusep.io.files import content_digest
from gpusep.io.usercode.opened import OpenedFiles
from gpusep.io.usercode.source import own_modules


class Script:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.opened = OpenedFiles(file.parent)  # on import
        self.sources = {file: content_digest(file)}
        self._folders = [str(file.parent)]  # for the modules beside it, as when it is run
        self._beside = {path.name.partition(".")[0] for path in file.parent.iterdir()} - {"__main__"}
        self._modules: dict[str, ModuleType] = {}
        invalidate_caches()  # of which files each folder holds
        try:
            with self.opened.watching(may_write=False), self.importing():
                self.globals = runpy.run_path(str(file), run_name=file.stem)
        except Exception as error:
            raise InputError(f"cannot import {file}: {one_line(error)}") from error

    def has_changed(self) -> bool:
        edited = (not file.is_file() or content_digest(file) != was for file, was in self.sources.items())
        return any(edited) or self.opened.has_changed()

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Its folders and modules are in ``sys`` meanwhile, and the caller's come back afterwards."""
        path, writes_no_bytecode = list(sys.path), sys.dont_write_bytecode
        clashing = [name for name in list(sys.modules) if name.partition(".")[0] in self._beside]
        hidden = _taken_out([*clashing, *self._modules])
        callers = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path.extend(self._folders)
        sys.dont_write_bytecode = True  # a .pyc misses an edit within the same second
        try:
            yield
        finally:
            self._modules = _taken_out([name for name in list(sys.modules) if name not in callers])
            self._folders = [folder for folder in sys.path if folder not in path] or self._folders
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, writes_no_bytecode


def _taken_out(names: list[str]) -> dict[str, ModuleType]:
    """Removes those of these modules that are the user's own from ``sys.modules``."""
    own = {name for name in names if name in sys.modules and any(own_modules(name.partition(".")[0]))}
    return {name: sys.modules.pop(name) for name in own}
