"""A digest of a function or object that was handed over in Python, whose file may since have changed.

It takes in the compiled code, and every value and weight that the code refers to.
"""

import dis
import hashlib
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import cached_property, partial, partialmethod
from importlib.util import resolve_name
from io import TextIOWrapper
from pathlib import PurePath
from pickle import PickleError
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from gpusep.io.usercode.ownership import is_own, own_file
from gpusep.io.usercode.source import nested_code, own_modules

PLAIN = (type(None), type(...), bool, int, float, complex, bytes, range)
LOCKS = (type(threading.Lock()), type(threading.RLock()))


class LiveDigest:
    def __init__(self, value: object) -> None:
        self.texts: set[str] = set()  # its strings, any of which may name a file
        self._hash, self._seen = hashlib.sha256(), dict[int, tuple[int, object]]()
        try:
            self._add(value)
        except (TypeError, RuntimeError, ValueError, ImportError, PickleError):
            self._hash.update(os.urandom(16))  # what cannot be compared is never taken for unchanged
        self.digest = self._hash.hexdigest()[:16]

    def _add(self, value: Any) -> None:
        if type(value) in PLAIN or isinstance(value, str | PurePath):
            self._hash.update(repr(value).encode(errors="replace"))
            self.texts |= set() if type(value) in PLAIN else {str(value)}
        elif type(value) is tuple:  # whether equal tuples are one object is up to Python
            self._add(len(value))
            for item in value:
                self._add(item)
        elif id(value) in self._seen:
            self._add(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add(tuple(self._parts(value)))

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, torch.Tensor):
            raw = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return str(value.dtype), *value.shape, hashlib.sha256(raw.data).digest()
        if isinstance(value, np.ndarray) and value.dtype != object:
            return str(value.dtype), *value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, set | frozenset):
            return sorted(LiveDigest(item).digest for item in value)
        if isinstance(value, CodeType):
            return _code_parts(value)
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, ModuleType):
            return _members(vars(value)) if own_file(value) else [value.__name__]
        return _object_parts(value)


def _code_parts(code: CodeType) -> Iterable[Any]:
    """Without its line numbers and docstring."""
    for step in dis.get_instructions(code):
        if step.opname != "NOP":
            yield step.opname, step.argval
    yield code.co_varnames


def _function_parts(function: FunctionType) -> Iterable[Any]:
    code, is_users = function.__code__, is_own(function.__code__.co_filename)
    if not is_users and hasattr(function, "__wrapped__"):
        return code.co_name, function.__wrapped__, dict(getattr(function, "registry", {}))  # singledispatch's
    parts = [code.co_name, *(cell.cell_contents for cell in function.__closure__ or ())]
    if not is_users:
        return function.__module__, *parts
    names = sorted({name for inner in nested_code(code) for name in inner.co_names})
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
    for name in sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}):
        parts.append(_narrowed(function.__globals__.get(name), names))
    package = function.__globals__.get("__package__")
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            dots = "." * level.argval if isinstance(level.argval, int) else ""
            parts += _imported_inside(resolve_name(dots + step.argval, package), names)
    attributes = {name: value for name, value in vars(function).items() if name != "gpusep_metric"}
    return code, function.__defaults__, function.__kwdefaults__, attributes, *parts


def _imported_inside(module: str, names: list[str]) -> Iterable[Any]:
    """The user's modules that a function imports when it is called, which it may not have been yet."""
    if any(own_modules(module)):
        __import__(module, fromlist=names)
        yield _narrowed(sys.modules[module], names)


def _narrowed(value: Any, names: list[str], depth: int = 4) -> Any:
    """Of a user's module, only the members that a function names."""
    if not isinstance(value, ModuleType) or not any(own_modules(value.__name__)):
        return value
    members = vars(value) if depth else {}
    return tuple(_narrowed(members[name], names, depth - 1) for name in names if name in members)


def _is_a_librarys(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and kind.__module__ != "__main__" and not own_file(module)


def _class_parts(kind: type) -> Iterable[Any]:
    return (
        (kind.__module__, kind.__qualname__)
        if _is_a_librarys(kind)
        else (kind.__bases__, *_members(vars(kind)))
    )


def _members(namespace: Mapping[str, Any]) -> Iterable[Any]:
    for name, member in namespace.items():
        is_code = isinstance(member, FunctionType) and not name.startswith("__annotate")
        if is_code or not name.startswith(("__", "_abc_")):
            yield name, member


def _object_parts(value: Any) -> Iterable[Any]:
    if isinstance(value, weakref.ref):  # as a recurrent layer has to its weights
        return [value()]
    if isinstance(value, LOCKS) or (
        isinstance(value, TextIOWrapper) and (value.closed or not value.readable())
    ):
        return [type(value).__name__]  # no result comes from it
    if isinstance(value, partial | partialmethod):  # descriptors too, from Python 3.13
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return [value.func]
    if hasattr(type(value), "__get__") and _is_a_librarys(type(value)):
        return [getattr(value, "__wrapped__", None)]  # a static, class or cached method, or a slot
    if isinstance(value, torch.nn.Module) and not isinstance(value, torch.jit.ScriptModule):
        return type(value), *(item for item in vars(value).items() if item[0] != "training")
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    return *reduced[:3], *(tuple(items or ()) for items in reduced[3:5])
