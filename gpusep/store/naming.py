"""The names in the table. Whatever was made from other versions or inputs gets a name of its own.

So neither a report nor a user's ``groupby`` can average two versions, or pair them as if they were one.
The latest keeps the plain name, and the others get a tag, as in ``mine@3fa2c1``.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from gpusep.io.files import digest
from gpusep.metrics.declaration import Measure, plain_name
from gpusep.store.columns import Roles
from gpusep.store.editions import Edition
from gpusep.store.recipe import (
    CODE_FILE,
    CONTENTS,
    Facts,
    Part,
    Recipe,
    StoredMetric,
    agreeing_groups,
    tagged,
)
from gpusep.store.shard import Shard

Columns = dict[str, Any]


def earlier_versions(table: pd.DataFrame) -> str | None:
    """A sentence on the tagged names in a table, if it has any."""
    names = [
        name
        for kind in ("method", "scene", "speech")
        if kind in table
        for name in table[kind].dropna().unique()
    ]
    found = [name for name in (*names, *Roles.of(table).scores) if re.search(r"@[0-9a-f]{6}$", str(name))]
    return (
        f"The table keeps {', '.join(found)} apart: each is from other code or inputs than the latest of its "
        "name. Rows of earlier code leave once the same mixtures and metrics have been run again."
        if found
        else None
    )


def option_columns(editions: list[Edition]) -> dict[Edition, dict[str, Columns]]:
    """What every row of each edition says of its scene, speech and method."""
    latest_first = sorted(editions, key=lambda e: (e.id != e.cell.id, -e.recipe.asked_at))
    columns: dict[Edition, dict[str, Columns]] = {edition: {} for edition in editions}
    for kind in ("scene", "speech", "method"):
        parts = {e: e.recipe.parts[kind] for e in latest_first if kind in e.recipe.parts}
        added_since: dict[str, Columns] = defaultdict(dict)
        for part in parts.values():
            added_since[part.name] |= part.first_defaults
        for edition, names in _told_apart(kind, parts).items():
            part = parts[edition]
            missing = {k: v for k, v in added_since[part.name].items() if k not in part.columns}
            columns[edition][kind] = part.columns | missing | names
    return columns


def _told_apart(kind: str, parts: dict[Edition, Part]) -> dict[Edition, Columns]:
    """Parts that are one get one name and location, the latest, and parts that are not get two."""
    alike: dict[tuple[str, str | None], list[Edition]] = defaultdict(list)
    for edition, part in parts.items():
        alike[part.name, part.versions.get(CONTENTS)].append(edition)
    named, taken = {}, set()
    for (name, contents), editions in alike.items():
        variants = agreeing_groups(editions, lambda edition: _facts_across_cells(parts[edition]))
        code_files = _code_files(editions) if kind == "method" else {}
        has_rivals = len({code_files.get(some[0]) for _, some in variants} - {None}) > 1
        for facts, some in variants:
            latest = parts[some[0]]
            names = {column: latest.columns[column] for column in (kind, *latest.locations)}
            if has_rivals and (file := code_files[some[0]]):
                names[kind] = f"{file}:{name}"
            if digest(names) in taken:
                names[kind] = tagged(names[kind], facts)
            taken.add(digest(names))
            for edition in some:
                code = {"code_version": digest(parts[edition].versions)[:8]} if kind == "method" else {}
                named[edition] = names | code | ({f"{kind}_id": contents[:8]} if contents else {})
    return named


def _code_files(editions: list[Edition]) -> dict[Edition, str | None]:
    """Where each one's code is now. A cell that was run again after a move tells of it for all."""

    def file(recipe: Recipe) -> str | None:
        return recipe.method.identity.get(CODE_FILE)

    asked = {edition: file((edition.cell.recipes or edition.recipes)[0]) for edition in editions}
    moved = {file(s.recipe): now for e, now in asked.items() for s in e.cell.shards if file(s.recipe) != now}
    return {edition: now and moved.get(now, now) for edition, now in asked.items()}


def _facts_across_cells(part: Part) -> Facts:
    """Two cells may well name two checkpoints. Only one path with two contents is a conflict."""
    return {(*key, part.places.get(key[-1], "")): value for key, value in part.facts().items()}


class Scoring(NamedTuple):
    metric: StoredMetric
    edition: Edition
    shard: Shard | None  # None where it was only asked for


def score_columns(editions: list[Edition]) -> tuple[dict[str, Measure], dict[Shard, dict[str, str]]]:
    """The table's scores, and the column that each shard's metrics go to, unless they are replaced."""
    by_name: dict[str, list[Scoring]] = defaultdict(list)
    for edition in editions:
        for recipe, shard in [(edition.recipe, None), *((shard.recipe, shard) for shard in edition.shards)]:
            for name, metric in recipe.metrics.items():
                by_name[name].append(Scoring(metric, edition, shard))

    measures: dict[str, Measure] = {}
    columns: dict[Shard, dict[str, str]] = defaultdict(dict)
    rivals = Counter(map(plain_name, by_name))
    for name, scorings in by_name.items():
        column = name if rivals[plain_name(name)] > 1 else plain_name(name)  # options are said if they differ
        scorings.sort(key=lambda scoring: -scoring.metric.asked_at)
        later: list[tuple[StoredMetric, dict[Edition, set[int]]]] = []
        for facts, variant in agreeing_groups(scorings, lambda scoring: scoring.metric.facts()):
            metric = variant[0].metric
            measure = replace(metric.measure, name=column)
            if column in measures:
                measure = replace(measure, name=tagged(column, facts), label=tagged(measure.label, facts))
            scored: dict[Edition, set[int]] = defaultdict(set)
            for _, edition, shard in variant:
                scored[edition] |= shard.ok if shard else set()
            successors = [mixtures for other, mixtures in later if other.may_replace(metric)]
            stays = {e for e, own in scored.items() if not any(own <= m[e] and m[e] for m in successors)}
            for _, edition, shard in variant:
                if shard and edition in stays:
                    measures[measure.name], columns[shard][name] = measure, measure.name
            later.append((metric, scored))
    return measures, columns
