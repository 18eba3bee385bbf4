"""Which files are the user's own, and not Python's, a library's or gpusep's."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

import gpusep

_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
_OTHERS = [*site.getsitepackages(), site.getusersitepackages(), *gpusep.__path__, "/proc", "/sys", "/etc"]


@cache
def _spellings(folder: str) -> frozenset[str]:
    return frozenset(os.path.join(spell(folder), "") for spell in (os.path.abspath, os.path.realpath))


NOT_OWN = tuple({spelling for folder in _LIBRARIES + _OTHERS for spelling in _spellings(folder)})


def is_own(file: str | Path) -> bool:
    compiled = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # torch.compile sets it, unless the user has
    others = (*NOT_OWN, "<", *(_spellings(compiled) if compiled else ()))
    return not str(file).startswith(others) and "site-packages" not in str(file)


def own_file(module: object) -> Path | None:
    """The file of a module, or of the loaded module of that name, if it is the user's."""
    module = sys.modules.get(module) if isinstance(module, str) else module
    file = getattr(module, "__dict__", {}).get("__file__")  # getattr would wake lazy modules
    return Path(file).resolve() if isinstance(file, str) and os.path.isabs(file) and is_own(file) else None
