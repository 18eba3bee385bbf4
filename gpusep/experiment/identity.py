"""What tells one cell from another: the options that are in effect and differ from their first defaults.

So a new option with a default, one that has no effect, and one that is set to what it would be anyway
all leave a cell as it was.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np

from gpusep.errors import InputError
from gpusep.io.usercode.live import LiveDigest
from gpusep.options import Options


@dataclass(frozen=True)
class Settled[O: Options]:
    options: O  # resolved
    departures: dict[str, Any]
    ignored: dict[str, str]  # the keys that were set and have no effect, and why


def settled[O: Options](given: O, resolve: Callable[[O], O]) -> Settled[O]:
    defaults, values, resolved = given.defaults(), given.values(), resolve(given)
    idle = {name: need for name, need in resolved.unused().items() if not _same(values[name], defaults[name])}
    if idle:
        values = values | {name: defaults[name] for name in idle}
        resolved = resolve(given.from_values(values))

    locations = given.locations()
    derived = [name for name, default in defaults.items() if default is None and name not in locations]
    if any(values[name] is not None for name in derived):
        values = values | {name: resolved.values()[name] for name in derived}
        for name in (name for name in derived if values[name] is not None):
            with suppress(InputError):
                without = resolve(given.from_values(values | {name: None})).values()
                if all(_same(value, without[k]) for k, value in resolved.values().items()):
                    values[name] = None

    first, left_out = defaults | given.first_defaults, {*locations, *resolved.unused()}
    departures = {
        name: as_data(value)
        for name, value in values.items()
        if name not in left_out and not _same(value, first[name])
    }
    return Settled(resolved, departures, {given.key(name): f"it needs {need}" for name, need in idle.items()})


def as_data(value: Any) -> Any:
    """As JSON holds it. A user's own object stands as a digest."""
    if isinstance(value, tuple | list):
        return list(map(as_data, value))
    if isinstance(value, dict):
        return {str(key): as_data(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return as_data(value.item())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return (
        fspath(value)
        if isinstance(value, PathLike)
        else f"{type(value).__name__}:{LiveDigest(value).digest[:8]}"
    )


def _same(a: Any, b: Any) -> bool:
    return a is b or as_data(a) == as_data(b)
