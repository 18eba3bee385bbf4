"""A user's function, class or module, given as ``path/to/file.py:name`` or as the object itself."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import chain
from os.path import expanduser, isfile, join
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gpusep.errors import InputError, unknown
from gpusep.io.files import content_digest
from gpusep.io.usercode.live import LiveDigest
from gpusep.io.usercode.opened import WRITTEN, OpenedFiles
from gpusep.io.usercode.ownership import own_file
from gpusep.io.usercode.script import Script
from gpusep.io.usercode.source import Reach
from gpusep.runtime.precision import callers_settings


def batched[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark your method or metric as taking a whole batch of tensors, and not one item in NumPy.

    The tensors are on the run's device. A method then maps ``(batch, channel, sample)`` to
    ``(batch, source, sample)``. A metric maps a reference and an estimate, each ``(batch, source, sample)``,
    to ``(batch, source)``. See docs/your-method.md.

    Args:
        function: The method or metric.

    Returns:
        The same function, marked.

    Example:
        >>> import torch
        >>> @gpusep.batched
        ... def sum_and_difference(mixture):
        ...     left, right = mixture.unbind(1)
        ...     return torch.stack([left + right, left - right], 1)
        >>> gpusep.separate(torch.randn(5, 2, 8000), 8000, sum_and_difference).shape
        torch.Size([5, 2, 8000])
    """
    function.gpusep_batched = True  # type: ignore[attr-defined]
    return function


def names_a_file(spec: object) -> bool:
    return isinstance(spec, str) and (spec.endswith(".py") or ".py:" in spec)


def user_code(spec: str | Callable[..., Any], stored: bool = False, has_options: bool = True) -> "UserCode":
    """``stored`` says that results will be kept, and so what they are made from must be found out."""
    if not isinstance(spec, str):
        return LiveCode(spec, has_options) if stored else UserCode(spec)
    stem, _, name = spec.rpartition(".py")
    file, name = Path(f"{stem}.py").expanduser().resolve(), name.removeprefix(":")
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    script, codes = _loaded.get((file, Path.cwd()), (None, {}))
    if not script or script.has_changed() or any(code.opened.has_changed() for code in codes.values()):
        script, codes = _loaded[file, Path.cwd()] = Script(file), {}
    if name not in codes:
        codes[name] = ScriptCode(script, name)
    return codes[name]


class UserCode:
    def __init__(self, target: Any) -> None:
        self.target = target
        inner = target.func if isinstance(target, partial) else target
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.instances: dict[object, Any] = {}  # built from a class, or copied to a device

    @contextmanager
    def running(self, named: Iterable[Path] = ()) -> Iterator[None]:
        """What it is called inside. ``named`` are the files and folders that its options name."""
        with callers_settings():
            yield

    @contextmanager
    def ready(self, function: Any, device: torch.device) -> Iterator[Any]:
        """A module on the device and in ``eval`` mode. The caller's own ends where and as it was."""
        if not isinstance(function, nn.Module):
            yield function
            return
        if function is not self.target:
            function = function.to(device)
        elif any(tensor.device != device for tensor in chain(function.parameters(), function.buffers())):
            if device not in self.instances:
                self.instances[device] = deepcopy(function).to(device)
            function = self.instances[device]
        modes = [(module, module.training) for module in function.modules()]
        try:
            yield function.eval()
        finally:
            for module, training in modes:
                module.train(training)


class WatchedCode(UserCode):
    """Code whose results are stored, with all that they depend on."""

    version: str  # changes with any code that the target can reach

    def __init__(self, target: Any, file: Path | None, texts: set[str]) -> None:
        super().__init__(target)
        self.file, self.opened = file, OpenedFiles(file.parent if file else Path.cwd())
        # Libraries in C, such as libsndfile, open files unheard. Their names usually stand in the code.
        places = (join(root, expanduser(text)) for text in texts for root in (self.opened.folder, ""))
        self._mentioned = {Path(place).resolve() for place in places if isfile(place)}
        self._known_otherwise: set[Path] = set()

    @contextmanager
    def running(self, named: Iterable[Path] = ()) -> Iterator[None]:
        self._known_otherwise.update(named)
        with super().running(), self.opened.watching([*named, *self._mentioned]):
            yield

    def files_read(self, named: dict[str, Path]) -> dict[str, str]:
        """The digest of each input so far, under its key in ``named`` or else its own."""
        digests = self.opened.digests
        return self._keyed(self.opened) | {key: digests.get(p, WRITTEN) for key, p in named.items()}

    def finish(self) -> None:
        """Called when a study has run it for the last time."""

    def _keyed(self, opened: OpenedFiles) -> dict[str, str]:
        return {opened.key(p): found for p, found in opened.digests.items() if p not in self._known_otherwise}


class LiveCode(WatchedCode):
    def __init__(self, target: Any, has_options: bool) -> None:
        # A method's keywords are options of the cell, and no part of its code. A metric's are.
        self._code = (target.func, *target.args) if isinstance(target, partial) and has_options else (target,)
        found = LiveDigest(self._code)
        inner = target.func if isinstance(target, partial) else target
        super().__init__(target, own_file(getattr(inner, "__module__", None)), found.texts)
        self.version = found.digest
        if found.digest in _after_studies:
            self.version, earlier, self._known_otherwise = _after_studies[found.digest]
            self.opened.take_over(earlier)

    def finish(self) -> None:
        """What it has changed in itself by running, such as a cache, is no edit."""
        _after_studies[LiveDigest(self._code).digest] = self.version, self.opened, self._known_otherwise


class ScriptCode(WatchedCode):
    def __init__(self, script: Script, name: str) -> None:
        defined, file = script.globals, script.file
        if not callable(defined.get(name)):
            own = [k for k, v in defined.items() if getattr(v, "__module__", None) == defined["__name__"]]
            raise unknown(f"function in {file.name} (write {file.name}:NAME)", name, own)
        with script.importing():
            reach = Reach(file, name)
        super().__init__(defined[name], file, reach.texts)
        self.script, self.version = script, reach.digest()
        self.name = self.name if self.name != "<lambda>" else name
        self._mentioned -= script.opened.scratch  # such as a log
        self._known_otherwise |= reach.modules.keys()
        script.sources = {module: content_digest(module) for module in reach.modules} | script.sources

    @contextmanager
    def running(self, named: Iterable[Path] = ()) -> Iterator[None]:
        with super().running(named), self.script.importing():
            yield

    def files_read(self, named: dict[str, Path]) -> dict[str, str]:
        return self._keyed(self.script.opened) | super().files_read(named)


_loaded: dict[tuple[Path, Path], tuple[Script, dict[str, ScriptCode]]] = {}
_after_studies: dict[str, tuple[str, OpenedFiles, set[Path]]] = {}
