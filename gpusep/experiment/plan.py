"""Deciding which stored shards still hold, and what is left to compute."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from gpusep.experiment.cell import Cell
from gpusep.experiment.homes import homes
from gpusep.experiment.identity import as_data
from gpusep.experiment.provenance import changed_files, changed_metric_files, recipe_of
from gpusep.experiment.specs import distinct
from gpusep.metrics.declaration import Metric
from gpusep.store.folder import ResultFolder, StoredCell
from gpusep.store.recipe import Recipe
from gpusep.store.shard import Shard


@dataclass(frozen=True, eq=False)
class Job:
    """What one cell still needs for some of its mixtures."""

    cell: Cell
    id: str  # of its folder
    recipe: Recipe
    metrics: tuple[Metric, ...]
    examples: dict[int, Path]  # that are kept already
    estimates: dict[int, Path]  # likewise
    estimates_read: dict[str, str]  # the files that the method read to make those

    def needs_example(self, mixture: int) -> bool:
        return mixture < self.cell.run.examples and mixture not in self.examples

    def must_separate(self, mixtures: Iterable[int]) -> bool:
        return any(k not in self.estimates or self.needs_example(k) for k in mixtures)


@dataclass(frozen=True)
class WorkUnit:
    """One run of mixtures of one scene, with every cell that still needs them."""

    jobs: list[Job]
    mixtures: range

    @property
    def size(self) -> int:
        return len(self.jobs) * len(self.mixtures)


class Holdings:
    """What a stored cell has that a fresh run of ``cell`` would give too."""

    def __init__(self, cell: Cell, recipe: Recipe, stored: StoredCell) -> None:
        self.cell, self.recipe, self.stored = cell, recipe, stored
        # Today's digests of the files that have changed, by part and by metric.
        self.changed: dict[str, dict[str, str]] = {kind: {} for kind in recipe.parts}
        self.changed_for: dict[str, dict[str, str]] = {name: {} for name in recipe.metrics}
        self.shards = [shard for shard in stored.shards if self._holds(shard)]
        self.scoring = {m.name: [s for s in self.shards if self._scores(s, m)] for m in cell.metrics}

    def asked(self) -> Recipe:
        """The recipe, with enough of its files to tell its rows from every other version's."""
        return self.recipe.having_read(self.changed, self.changed_for)

    def outstanding(self, mixtures: range, retry: bool) -> Iterator[tuple[Job, range]]:
        cell, run = self.cell, self.cell.run
        examples, estimates = (self.stored.kept(kind, self.shards) for kind in ("example", "estimates"))
        read = {key: found for shard in self.shards for key, found in shard.recipe.method.files.items()}
        job = Job(cell, self.stored.id, self.recipe, (), examples, estimates, read)

        wanted = set(mixtures)
        ok = wanted & set().union(*(shard.ok for shard in self.shards))
        lacking = {metric: self._lacking(metric.name, wanted, ok, retry) for metric in cell.metrics}
        if never_ok := set().union(*lacking.values()) - ok:  # if these succeed now, they need every score
            lacking = {metric: some | never_ok for metric, some in lacking.items()}
        verified = {k for shard in self.shards for k in shard.ok if k < shard.verified}
        left = {
            k
            for k in ok
            if (k < run.verify and k not in verified)
            or job.needs_example(k)
            or (run.keep_audio and k not in estimates)
        }.union(*lacking.values())
        for span in _spans(left, run.shard_size):
            metrics = tuple(metric for metric, some in lacking.items() if not some.isdisjoint(span))
            yield replace(job, metrics=metrics), span

    def _lacking(self, metric: str, wanted: set[int], ok: set[int], retry: bool) -> set[int]:
        """A failure stays one until ``retry``, unless its mixture has been separated some other time."""
        lacking = set(wanted)
        for shard in self.scoring[metric]:
            lacking -= shard.ok - shard.raised_on(metric) if retry else shard.ok | (shard.failed - ok)
        return lacking

    def _holds(self, shard: Shard) -> bool:
        holds = True
        for kind, part in self.recipe.parts.items():
            made = shard.recipe.parts[kind]
            changed = changed_files(self.cell, kind, made)
            self.changed[kind] |= changed
            holds &= made.versions == part.versions and not changed
        return holds

    def _scores(self, shard: Shard, metric: Metric) -> bool:
        if not (made := shard.recipe.metrics.get(metric.name)):
            return False
        changed = changed_metric_files(metric, made)
        self.changed_for[metric.name] |= changed
        return made.versions == self.recipe.metrics[metric.name].versions and not changed


def _spans(mixtures: set[int], shard_size: int) -> Iterator[range]:
    """Runs of neighbours, cut at every multiple of the shard size."""
    for _, run in groupby(enumerate(sorted(mixtures)), lambda at: (at[1] - at[0], at[1] // shard_size)):
        span = [k for _, k in run]
        yield range(span[0], span[-1] + 1)


def plan(cells: Sequence[Cell], folder: ResultFolder) -> list[Holdings]:
    """Records in the folder that these cells are asked for, and returns what it has of each."""
    now = time.time()
    recipes = {cell: recipe_of(cell, now) for cell in cells}
    cells = distinct(cells, lambda cell: recipes[cell].key)
    asked = {cell: recipes.get(cell) or recipe_of(cell, now) for cell in cells}
    found = homes(asked, folder, lambda cell, stored: bool(Holdings(cell, asked[cell], stored).shards))
    planned = [Holdings(cell, asked[cell], stored) for cell, stored in found.items()]
    for holdings in planned:
        for path in holdings.stored.damaged:
            if path.suffix == ".parquet":
                folder.set_aside(path)
        cell = holdings.cell
        folder.ask(
            holdings.stored,
            holdings.asked(),
            as_data(cell.config),
            cell.tuned.cautions if cell.tuned else None,
        )
    return planned


def work_units(needs: Iterable[tuple[Job, range]]) -> list[WorkUnit]:
    units: dict[tuple[Any, ...], WorkUnit] = {}
    for job, mixtures in needs:
        units.setdefault((job.cell.upstream, mixtures), WorkUnit([], mixtures)).jobs.append(job)
    return list(units.values())
