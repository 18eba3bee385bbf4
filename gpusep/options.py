"""Frozen dataclasses of options, checked against their own annotations.

An option's type, range and default are written once, as its field, and serve Python, Hydra and
the result table alike.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral, Real
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from gpusep.errors import InputError, unknown

MAX_CHANNELS = 16
MAX_SOURCES = 8
MAX_NFFT = 65_536
# The default of an option that `resolve` works out. Its field has the type that it then holds.
DERIVED: Any = None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    unit: str = ""


T = TypeVar("T")
# A value, or the range that one is drawn from. A `type` statement would hide the union from `checked`.
Drawn: TypeAlias = T | tuple[T, T]  # noqa: UP040
Fraction = Annotated[float, Range(0, 1)]
Iterations = Annotated[int, Range(0, 100_000)]
Samples = Annotated[int, Range(1, MAX_NFFT, "samples")]
SampleRate = Annotated[int, Range(4_000, 384_000, "Hz")]
Sources = Annotated[int, Range(1, MAX_SOURCES)]
Spacing = Annotated[float, Range(0.001, 10, "metres")]


@dataclass(frozen=True, kw_only=True)
class Options:
    group: ClassVar[str] = ""  # the prefix of these options on the command line
    # Cells are named by how they differ from the first defaults. When a default changes, the old one
    # goes here.
    first_defaults: ClassVar[dict[str, Any]] = {}
    # The options that have an effect only while others have these values; a list allows any in it.
    only_with: ClassVar[dict[str, dict[str, Any]]] = {}

    def __post_init__(self) -> None:
        hints = hints_of(type(self))  # type: ignore[arg-type]
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if not (value is None and field.default is None):
                object.__setattr__(self, name, checked(self.key(name), value, hints[name]))

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in fields(cls)}

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.defaults())

    @classmethod
    def key(cls, name: str) -> str:
        return f"{cls.group}.{name}" if cls.group else name

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in cls.names():
                raise unknown("option", cls.key(name), map(cls.key, cls.names()))
        return cls.from_values(values)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        return cls(**values)

    @classmethod
    def is_whole(cls, name: str) -> bool:
        """Whether an option takes whole numbers alone."""

        def kinds(hint: Any) -> set[Any]:
            return {hint} if isinstance(hint, type) else set().union(*map(kinds, get_args(hint)))

        return kinds(hints_of(cls).get(name)) & {int, float} == {int}  # type: ignore[arg-type]

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}

    def departures(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        return {name: value for name, value in self.values().items() if value != self.defaults()[name]}

    def locations(self) -> tuple[str, ...]:
        """The options that only say where inputs are. Cells name those by their contents."""
        return ()

    def unused(self) -> dict[str, str]:
        """The options that have no effect, given the values of the others, and what each needs."""
        return {
            name: " and ".join(f"{self.key(other)}={_spelt(value)}" for other, value in needed.items())
            for name, needed in self.only_with.items()
            if any(getattr(self, other) not in _choices(value) for other, value in needed.items())
        }

    def defaulting(self, **defaults: Any) -> Self:
        """A copy in which each of these options that is still ``DERIVED`` takes the given value."""
        changes = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return replace(self, **changes) if changes else self


def _choices(needed: Any) -> list[Any]:
    return needed if isinstance(needed, list) else [needed]


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return " or ".join(map(_spelt, value))
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def checked(key: str, value: Any, hint: Any) -> Any:
    """``value`` as the type that ``hint`` names, or an error that names ``key``."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _first_that_fits(key, value, arguments)
    if origin is Annotated:
        value, limits = checked(key, value, arguments[0]), arguments[1]
        if not limits.low <= value <= limits.high:
            span = f"{limits.low:g} and {limits.high:g} {limits.unit}".strip()
            raise InputError(f"{key} must be between {span}, got {value:g}")
        return value
    if origin is Literal:
        if is_list(value) or value not in arguments:
            raise unknown(key, value, arguments)
        return value
    if origin is tuple:
        items = tuple(checked(key, item, arguments[0]) for item in (value if is_list(value) else [value]))
        if ... not in arguments and (len(items) != 2 or items[0] > items[1]):
            raise InputError(f"a range of {key} is [low,high], got {list(items)}")
        return items
    return _plain(key, value, hint)


def _first_that_fits(key: str, value: Any, hints: tuple[Any, ...]) -> Any:
    if value is None and NoneType in hints:
        return None
    errors, choices = [], (hint for hint in hints if hint is not NoneType)
    for hint in sorted(choices, key=lambda hint: (get_origin(hint) is tuple) != is_list(value)):
        try:
            return checked(key, value, hint)
        except InputError as error:
            errors.append(error)
    has_range = any(get_origin(hint) is tuple and ... not in get_args(hint) for hint in hints)
    raise (
        InputError(str(errors[0]).replace("a number,", "a number or [low,high],")) if has_range else errors[0]
    )


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _plain(key: str, value: Any, kind: Any) -> Any:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if kind is float and is_number:
        return float(value)
    if kind is int and is_number and (isinstance(value, Integral) or float(value).is_integer()):
        return int(value)
    if kind is str and isinstance(value, PathLike):
        return fspath(value)
    if kind is Any or type(value) is (get_origin(kind) or kind):
        return value
    expected = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    raise InputError(f"{key} must be {expected.get(kind, kind)}, got {value!r}")


@cache
def hints_of(cls: type) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


@dataclass(frozen=True)
class RecordingSetup:
    """All that a blind method may know before it sees a mixture."""

    sample_rate: int
    channels: int
    sources: int
    spacing: float | None = None
    directional: bool = False  # channels differ in level alone
    reverberant: bool = False
    per_bin: bool = False
    is_scored_at_mic_0: bool = False  # the references are of no other microphone
    has_positions: bool = False  # of the microphones, for each mixture
