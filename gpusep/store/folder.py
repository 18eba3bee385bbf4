"""The cells of a result folder. It holds JSON, Parquet and plain arrays, never code, and only gains."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from gpusep.errors import InputError
from gpusep.io.files import write_json
from gpusep.io.locks import holding
from gpusep.store.format1 import Format1Cell, Format1Index
from gpusep.store.recipe import Recipe, agree
from gpusep.store.shard import DAMAGE, Shard, may_hold, read_shard

FORMAT = 2
KEY_FILE = "listen-key.json"


@dataclass(frozen=True)
class Record:
    """A ``cell.json``."""

    folder: Path
    position: int = 0  # in the table
    recipes: list[Recipe] = field(default_factory=list)  # the last asked for of each version, latest first
    config: dict[str, Any] = field(default_factory=dict)
    format_1: Format1Cell | None = None
    training_cautions: list[str] = field(default_factory=list)  # of the options that training=FOLDER chose
    is_damaged: bool = False


@dataclass(eq=False)
class StoredCell:
    """Copying folders together can leave one cell with several records. The first gives its id."""

    records: list[Record]
    known: Mapping[str, Recipe]  # by their listings, for the shards of format 1
    within: range | None = None  # the only mixtures that are wanted

    @property
    def id(self) -> str:
        return self.records[0].folder.name

    @cached_property
    def recipes(self) -> list[Recipe]:
        found = [recipe for record in self.records for recipe in record.recipes]
        return sorted(found, key=lambda recipe: -recipe.asked_at)

    @cached_property
    def shards(self) -> list[Shard]:
        """The oldest first."""
        return sorted(filter(None, self._read.values()), key=lambda s: (s.recipe.asked_at, s.path.name))

    @property
    def damaged(self) -> list[Path]:
        records = [record.folder / "cell.json" for record in self.records if record.is_damaged]
        return records + [path for path, shard in self._read.items() if shard is None]

    def kept(self, kind: str, shards: Iterable[Shard]) -> dict[int, Path]:
        """Each mixture's ``example`` or ``estimates``: the first that one of these shards kept."""
        names = {name for some in self._names.values() for name in some if name.startswith(kind)}
        found = [shard.kept(kind, names) for shard in shards] if names else []
        return dict(sorted({k: path for paths in reversed(found) for k, path in paths.items()}.items()))

    @cached_property
    def _names(self) -> dict[Path, list[str]]:
        folders = (record.folder for record in self.records if record.folder.is_dir())
        return {folder: sorted(os.listdir(folder)) for folder in folders}  # noqa: PTH208 (names are quicker)

    @cached_property
    def _read(self) -> dict[Path, Shard | None]:
        read = {}
        for record in self.records:
            old = partial(record.format_1.shard_recipe, self.known) if record.format_1 else None
            names = (name for name in self._names.get(record.folder, []) if name.endswith(".parquet"))
            for path in (record.folder / name for name in names if name[0] != "."):
                if self.within is None or may_hold(path, self.within):
                    read[path] = read_shard(path, old)
        return read


def format_1_index(cells: Iterable[StoredCell]) -> Format1Index[StoredCell]:
    """Of those that have not been run into since."""
    index = Format1Index[StoredCell]()
    for cell in cells:
        if not cell.recipes and (old := cell.records[0].format_1):
            index.add(old, {shard.recipe.listing for shard in cell.shards}, cell)
    return index


class ResultFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.cells = self.path / "cells"

    @contextmanager
    def locked(self, on_wait: Callable[[], object] = bool) -> Iterator[None]:
        """One run plans and gathers at a time; a second waits, then skips what the first did."""
        if self.path.is_file():
            raise InputError(f"out={self.path} is a file, not a folder")
        if not self.cells.is_dir() and (foreign := [*self.path.glob("results.*")]):
            raise InputError(f"{foreign[0]} would be overwritten, and has no cells/: choose another out")
        self.cells.mkdir(parents=True, exist_ok=True)
        with holding(self.path / ".lock", on_wait):
            yield

    def stored_cells(self, asked: Iterable[Recipe] = ()) -> list[StoredCell]:
        """In the order of the table. Their shards are read when they are first wanted."""
        records = [self.record(path.name) for path in self.cells.glob("*/")]
        records.sort(key=lambda record: (record.position, record.folder.name))
        recipes = [*(recipe for record in records for recipe in record.recipes), *asked]
        known = {recipe.listing: recipe for recipe in recipes}
        cells: dict[str, StoredCell] = {}
        for record in records:
            latest = record.recipes[0] if record.recipes else None
            same = latest.key if latest else record.folder.name
            cells.setdefault(same, StoredCell([], known)).records.append(record)
        index = format_1_index(cells.values()) if recipes else None
        for name, cell in list(cells.items()):
            if index and cell.recipes and (old := index.pop(cell.records[0].config, cell.recipes[0])):
                cells[old.id] = StoredCell(old.records + cells.pop(name).records, known)
        return list(cells.values())

    def record(self, cell: str) -> Record:
        folder = self.cells / cell
        try:
            stored = json.loads((folder / "cell.json").read_bytes())
            if stored["format"] <= FORMAT:
                old = stored if stored["format"] == 1 else stored["format_1"]
                recipes = list(map(Recipe.from_json, stored.get("recipes", [])))
                cautions = stored.get("training_cautions", [])
                return Record(
                    folder, stored["position"], recipes, stored["config"], old and Format1Cell(old), cautions
                )
        except DAMAGE:
            return Record(folder, is_damaged=True)
        raise InputError(f"{self.path} has format {stored['format']}: a newer gpusep wrote it")

    def ask(
        self, cell: StoredCell, recipe: Recipe, config: dict[str, Any], training_cautions: list[str] | None
    ) -> None:
        """Makes this the version of the cell that the table puts first."""
        record, facts = cell.records[0], recipe.facts()
        others = [earlier for earlier in cell.recipes if not agree(facts, earlier.facts())]
        for earlier in cell.recipes:
            recipe = replace(recipe, metrics=earlier.metrics | recipe.metrics)
        stored = {
            "format": FORMAT,
            "position": record.position,
            "config": config,
            "recipes": [asdict(one) for one in (recipe, *others)],
            "format_1": record.format_1 and record.format_1.record,
            # A later run that gives the same options by hand does not make them untuned.
            "training_cautions": record.training_cautions if training_cautions is None else training_cautions,
        }
        write_json(record.folder / "cell.json", stored)

    def set_aside(self, damaged: Path) -> None:
        kept = self.path / "superseded" / damaged.parent.name
        kept.mkdir(parents=True, exist_ok=True)
        damaged.rename(kept / f"{uuid4().hex[:8]}-{damaged.name}")

    def listened_to(self) -> set[str]:
        """The cells that a listening test was made from."""
        with suppress(*DAMAGE, AttributeError):
            return {stimulus["cell"] for stimulus in json.loads((self.path / KEY_FILE).read_bytes()).values()}
        return set()

    def commands(self) -> list[list[str]]:
        """That were run into the folder, or into any that was copied into it."""
        found: list[tuple[str, ...]] = []
        for path in [self.path / "commands.json", *sorted(self.path.glob("commands/*.json"))]:
            with suppress(*DAMAGE):
                found += [tuple(map(str, command)) for command in json.loads(path.read_bytes())]
        return list(map(list, dict.fromkeys(found)))

    def add_command(self, command: list[str]) -> None:
        """``commands.json`` has them all. A copy from elsewhere would replace it, so each has a file too."""
        if command not in (known := self.commands()):
            when = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")
            write_json(self.path / "commands" / f"{when}.json", [command])
            write_json(self.path / "commands.json", [*known, command])
