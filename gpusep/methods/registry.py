"""Finding methods by name. A file anywhere below this package that defines a named ``Method`` adds one."""

import pkgutil
from functools import cache
from importlib import import_module

from gpusep import methods
from gpusep.errors import unknown
from gpusep.methods.base import Method


@cache
def method_classes() -> dict[str, type[Method]]:
    found = {}
    for module in pkgutil.walk_packages(methods.__path__, f"{methods.__name__}."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Method) and "name" in vars(value):
                found[value.name] = value
    return dict(sorted(found.items()))


def method_class(name: str) -> type[Method]:
    if name not in method_classes():
        raise unknown("method", name, method_classes())
    return method_classes()[name]
