"""What rows are made from. Each shard carries its recipe, and each cell the one last asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from gpusep.io.files import digest
from gpusep.metrics.declaration import Measure

CONTENTS = "contents"  # among a part's versions: the name of the audio that it draws on
CODE_FILE = "file"  # among a method's places: where a user's code is
Facts = dict[tuple[str, ...], str]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Rows belong together as long as no version and no file has two values among them."""

    versions: dict[str, str] = field(default_factory=dict)  # known beforehand
    files: dict[str, str] = field(default_factory=dict)  # the digest of each that was read

    def facts(self, *prefix: str) -> Facts:
        versions = {(*prefix, "version", key): value for key, value in self.versions.items()}
        return versions | {(*prefix, "file", key): value for key, value in self.files.items()}


@dataclass(frozen=True, kw_only=True)
class Part(Origin):
    """A cell's scene, speech or method."""

    name: str
    identity: dict[str, Any] = field(default_factory=dict)  # how it differs from its first defaults
    columns: dict[str, Any]  # what every row says of it
    first_defaults: dict[str, Any] = field(default_factory=dict)  # for cells from before a column
    only_with: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in Options, by column
    locations: list[str] = field(default_factory=list)  # the columns that say where its audio was
    places: dict[str, str] = field(default_factory=dict)  # the path of each file that is named


@dataclass(frozen=True, kw_only=True)
class StoredMetric(Origin):
    measure: Measure
    asked_at: float
    code_file: str | None = None  # of a user's own

    def may_replace(self, earlier: "StoredMetric") -> bool:
        """Not if they only share a name, as a user's ``wer`` does with ours, or with that of another file."""
        is_alike = ("code" in self.versions) == ("code" in earlier.versions)
        return is_alike and earlier.code_file in (None, self.code_file)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    parts: dict[str, Part]
    metrics: dict[str, StoredMetric]
    mixtures: int  # asked for
    asked_at: float  # when the command began
    listing: str  # of the inputs' names and lengths, which is how format 1 knew them

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        parts = {kind: Part(**part) for kind, part in stored["parts"].items()}
        metrics = {
            name: StoredMetric(**metric | {"measure": Measure(**metric["measure"])})
            for name, metric in stored["metrics"].items()
        }
        return replace(cls(**stored), parts=parts, metrics=metrics)

    @property
    def method(self) -> Part:
        return self.parts["method"]

    @cached_property
    def cell_id(self) -> str:
        return self.id_without(())

    @property
    def key(self) -> str:
        """Tells apart even the cells whose ids agree, but whose method's files lie elsewhere."""
        return digest(self.cell_id, self.method.places)

    def id_without(self, method_options: Iterable[str]) -> str:
        identity = {kind: [part.name, part.identity] for kind, part in self.parts.items()}
        identity["method"][1] = {k: v for k, v in self.method.identity.items() if k not in method_options}
        return digest(identity)[:12]

    def facts(self, kinds: Iterable[str] = ("scene", "speech", "method")) -> Facts:
        parts = (self.parts[kind].facts(kind) for kind in kinds if kind in self.parts)
        return {key: value for facts in parts for key, value in facts.items()}

    def having_read(self, parts: dict[str, dict[str, str]], metrics: dict[str, dict[str, str]]) -> Self:
        """A copy with these files, and of the metrics these alone."""
        return replace(
            self,
            parts={kind: replace(part, files=parts.get(kind, {})) for kind, part in self.parts.items()},
            metrics={name: replace(self.metrics[name], files=files) for name, files in metrics.items()},
        )


def agree(a: dict[Any, str], b: dict[Any, str]) -> bool:
    return all(a.get(key, value) == value for key, value in b.items())


def agreeing_groups[T](items: Iterable[T], facts_of: Callable[[T], Facts]) -> list[tuple[Facts, list[T]]]:
    """Each item joins the first group whose facts its own agree with, or starts the next."""
    groups: list[tuple[Facts, list[T]]] = []
    for item in items:
        facts = facts_of(item)
        if not (group := next((group for group in groups if agree(group[0], facts)), None)):
            groups.append(group := ({}, []))
        group[0].update(facts)
        group[1].append(item)
    return groups


def tagged(name: str, facts: Facts) -> str:
    """The name of something that the table also holds a later version of."""
    return f"{name}@{digest(sorted(facts.items()))[:6]}"
