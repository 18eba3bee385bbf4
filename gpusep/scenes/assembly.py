"""Options that are made of parts."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from gpusep.errors import unknown
from gpusep.options import Options, hints_of, is_list


@dataclass(frozen=True, init=False)
class Assembly(Options):
    """Each field is a part with options of its own. To a user they are all one flat set."""

    usual: ClassVar[dict[str, Any]] = {}  # the defaults that differ from the parts'
    gives_way: ClassVar[dict[str, tuple[str, ...]]] = {}  # those of them that lapse once these others are set

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - self.names():
            raise unknown("option", self.key(name), map(self.key, self.names()))
        values = self.usual | options
        for name, others in self.gives_way.items():
            if self._is_default(name, options) and not all(self._is_default(key, options) for key in others):
                values[name] = None
        for name, kind in self._kinds().items():
            object.__setattr__(self, name, kind(**{k: values[k] for k in kind.names() if k in values}))

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {k: v for kind in cls._kinds().values() for k, v in kind.defaults().items()} | cls.usual

    @classmethod
    def is_whole(cls, name: str) -> bool:
        return any(kind.is_whole(name) for kind in cls._kinds().values())

    def values(self) -> dict[str, Any]:
        return {k: v for part in self._parts() for k, v in part.values().items()}

    def locations(self) -> tuple[str, ...]:
        return tuple(name for part in self._parts() for name in part.locations())

    def unused(self) -> dict[str, str]:
        return {k: v for part in self._parts() for k, v in part.unused().items()}

    def having(self, **parts: Options) -> Self:
        """A copy with these parts in place of its own."""
        copy = object.__new__(type(self))
        vars(copy).update({name: getattr(self, name) for name in self._kinds()} | parts)
        return copy

    @classmethod
    def _is_default(cls, name: str, options: dict[str, Any]) -> bool:
        """Hydra passes every option, so only its value tells whether a user has set it."""
        default = cls.defaults()[name]
        return _as_tuples(options.get(name, default)) == default

    @classmethod
    def _kinds(cls) -> dict[str, type[Options]]:
        return {field.name: hints_of(cls)[field.name] for field in fields(cls)}  # type: ignore[arg-type]

    def _parts(self) -> list[Options]:
        return [getattr(self, name) for name in self._kinds()]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if is_list(value) else value
