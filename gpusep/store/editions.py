"""Which of a cell's shards belong together, and which of those the table shows.

An edition is all the rows of a cell that were made from the same versions and files. An earlier one
stays in the table until a later one has every score that it has, and stays in the folder for good.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from gpusep.store.folder import StoredCell
from gpusep.store.recipe import CONTENTS, Facts, Recipe, agree, agreeing_groups, tagged
from gpusep.store.shard import Shard


@dataclass(eq=False)
class Edition:
    cell: StoredCell
    id: str  # in the table
    recipes: list[Recipe]  # the latest first
    shards: list[Shard]  # the oldest first
    facts: Facts

    @cached_property
    def recipe(self) -> Recipe:
        """The latest, with every version and file that any of them names."""
        parts = {}
        for kind, part in self.recipes[0].parts.items():
            own = [recipe.parts[kind] for recipe in self.recipes]
            versions = {key: value for one in own for key, value in one.versions.items()}
            files = {key: value for one in own for key, value in one.files.items()}
            parts[kind] = replace(part, versions=versions, files=files)
        return replace(self.recipes[0], parts=parts)

    @cached_property
    def mixtures(self) -> set[int]:
        return _union(shard.mixtures for shard in self.shards)

    @cached_property
    def ok(self) -> set[int]:
        return _union(shard.ok for shard in self.shards)

    def scored(self, metric: str) -> set[int]:
        return _union(shard.ok for shard in self.shards if metric in shard.recipe.metrics)

    @cached_property
    def done(self) -> int:
        """How many of the mixtures that were last asked for have all that was asked, or failed."""
        recipe = self.recipes[0]
        have = self.ok.intersection(
            *(
                self.scored(name)
                for name, one in recipe.metrics.items()
                if one.asked_at == recipe.asked_at > 0
            )
        )
        have |= self.mixtures - self.ok
        return sum(k < recipe.mixtures for k in have)

    @property
    def is_finished(self) -> bool:
        return self.done == self.recipes[0].mixtures

    def replaces(self, earlier: "Edition", was_heard: bool) -> bool:
        """Rows from other audio are another experiment, which nothing replaces.

        Nor does a scene's new version replace what listeners were given, whose ratings would leave with it.
        """
        audio = {
            k: v
            for k, v in earlier.facts.items()
            if k[0] != "method" and (k[1] == "file" or k[2] == CONTENTS or was_heard)
        }
        metrics = {name for shard in earlier.shards for name in shard.recipe.metrics}
        return (
            agree(self.facts, audio)
            and earlier.ok <= self.ok
            and earlier.mixtures <= self.mixtures
            and all(earlier.scored(name) <= self.scored(name) for name in metrics)
        )


def editions_of(cell: StoredCell) -> list[Edition]:
    """The one last asked for comes first, and may have no rows yet."""
    first_records = [record.format_1.recipe() for record in cell.records if record.format_1]
    asked = cell.recipes or first_records
    made: list[tuple[Recipe, Shard | None]] = [(recipe, None) for recipe in asked]
    made += [(shard.recipe, shard) for shard in reversed(cell.shards)]
    made.sort(key=lambda item: -item[0].asked_at)
    return [
        Edition(cell, cell.id, [recipe for recipe, _ in group], [s for _, s in reversed(group) if s], facts)
        for facts, group in agreeing_groups(made, lambda item: item[0].facts())
    ]


def shown(editions: list[Edition], heard: set[str]) -> list[Edition]:
    """Those that nothing later replaces. The cell's own id goes to the latest that is finished."""
    was_heard = any(record.folder.name in heard for edition in editions for record in edition.cell.records)
    kept = [
        e
        for k, e in enumerate(editions)
        if e.shards and not any(l.replaces(e, was_heard) for l in editions[:k])
    ]
    if first := next((edition for edition in kept if edition.is_finished), None):
        kept.insert(0, kept.pop(kept.index(first)))
    return kept[:1] + [replace(edition, id=tagged(edition.id, edition.facts)) for edition in kept[1:]]


def _union(sets: Iterable[frozenset[int]]) -> set[int]:
    return set().union(*sets)
