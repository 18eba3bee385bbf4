"""Functions and classes from users' own files, named as ``path/to/file.py:name``."""

import hashlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from gpusep.errors import InputError, one_line, unknown
from gpusep.io.files import content_digest


def names_a_file(spec: object) -> bool:
    return isinstance(spec, str) and (spec.endswith(".py") or ".py:" in spec)


def path_of(spec: str) -> Path:
    return Path(spec.rpartition(".py")[0] + ".py").expanduser().resolve()


def load(spec: str) -> Callable[..., Any]:
    path, name = path_of(spec), spec.rpartition(".py")[2].removeprefix(":")
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    defined = _run(path, content_digest(path))
    own = [k for k, v in defined.items() if getattr(v, "__module__", None) == defined["__name__"]]
    if not callable(defined.get(name)):
        raise unknown(f"function in {path.name} (write {path.name}:NAME)", name, own)
    return defined[name]


def fingerprint(target: object) -> str:
    """Changes with a live object: its code, what that refers to, its weights and its file."""
    import cloudpickle

    code = target if inspect.isroutine(target) or inspect.isclass(target) else type(target)
    file = Path(getattr(sys.modules.get(code.__module__), "__file__", None) or "")
    try:
        state = cloudpickle.dumps(target)
    except Exception:  # what cannot be compared is never taken for unchanged
        state = os.urandom(16)
    return hashlib.sha256(state).hexdigest()[:16] + (content_digest(file) if file.is_file() else "")


@cache
def _run(path: Path, contents: str) -> dict[str, Any]:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it, as when it is run
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise InputError(f"cannot import {path}: {one_line(error)}") from error
