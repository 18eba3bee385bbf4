"""Finding methods by name. A file anywhere below this package that defines a named ``Method`` adds one."""

from functools import cache

from gpusep import methods
from gpusep.discovery import members_of
from gpusep.errors import unknown
from gpusep.methods.base import Method


@cache
def method_classes() -> dict[str, type[Method]]:
    kinds = (value for value in members_of(methods) if isinstance(value, type) and issubclass(value, Method))
    return dict(sorted({kind.name: kind for kind in kinds if "name" in vars(kind)}.items()))


def method_class(name: str) -> type[Method]:
    if name not in method_classes():
        raise unknown("method", name, method_classes())
    return method_classes()[name]
