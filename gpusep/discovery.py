"""Looking through a package, so that a new or moved file needs no entry in a list."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any


def members_of(package: ModuleType) -> Iterator[Any]:
    """The global values of every module below a package."""
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        yield from list(vars(import_module(module.name)).values())
