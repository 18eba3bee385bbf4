"""Which files are the user's own, and not Python's, a library's or gpusep's."""

import os
import site
import sys
import sysconfig
from pathlib import Path

import gpusep

_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
_OTHERS = [*site.getsitepackages(), site.getusersitepackages(), *gpusep.__path__, "/proc", "/sys", "/etc"]
NOT_OWN = tuple({f"{spell(f)}{os.sep}" for f in _LIBRARIES + _OTHERS for spell in (str, os.path.realpath)})


def is_own(file: str | Path) -> bool:
    return not str(file).startswith((*NOT_OWN, "<frozen")) and "site-packages" not in str(file)


def own_file(module: object) -> Path | None:
    """The file of a module, or of the loaded module of that name, if it is the user's."""
    module = sys.modules.get(module) if isinstance(module, str) else module
    file = getattr(module, "__dict__", {}).get("__file__")  # getattr would wake lazy modules
    return Path(file).resolve() if isinstance(file, str) and os.path.isabs(file) and is_own(file) else None
