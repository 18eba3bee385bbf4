"""Finding the cell of a folder that each cell of a sweep is."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path

from gpusep.experiment.cell import Cell
from gpusep.experiment.identity import as_data
from gpusep.io.files import digest
from gpusep.store.folder import Record, ResultFolder, StoredCell, format_1_index
from gpusep.store.recipe import Recipe


def homes(
    asked: dict[Cell, Recipe], folder: ResultFolder, can_reuse: Callable[[Cell, StoredCell], bool]
) -> dict[Cell, StoredCell]:
    """The stored cell that each adds to, which is a new and empty one where the folder has none."""
    stored = folder.stored_cells(asked.values())
    alike: dict[str, list[StoredCell]] = defaultdict(list)
    for one in stored:
        for recipe in one.recipes[:1]:
            for key in {recipe.cell_id, recipe.id_without(recipe.method.places)}:
                alike[key].append(one)

    found, taken = dict[Cell, StoredCell](), set[StoredCell]()
    for has_moved in (False, True):
        for cell, recipe in asked.items():
            for one in alike[recipe.cell_id] + alike[recipe.id_without(recipe.method.places)]:
                if cell not in found and one not in taken:
                    was = one.recipes[0]
                    if (
                        _is_moved(was, recipe, can_reuse(cell, one))
                        if has_moved
                        else _is_in_place(was, recipe)
                    ):
                        found[cell] = one
                        taken.add(one)

    of_format_1 = format_1_index(stored)
    for cell, recipe in asked.items():
        if cell not in found and (old := of_format_1.pop(as_data(cell.config), recipe)):
            found[cell] = old

    # A cell whose record is damaged still has its shards.
    unclaimed = {one.id: one for one in stored if one.records[0].is_damaged}
    ids = {record.folder.name for one in stored for record in one.records}
    positions = count(1 + max((one.records[0].position for one in stored), default=-1))
    for cell, recipe in asked.items():
        if cell not in found:
            name = (
                digest(recipe.cell_id, recipe.method.places)[:12] if recipe.cell_id in ids else recipe.cell_id
            )
            new = StoredCell([Record(folder.cells / name, next(positions))], {})
            found[cell] = unclaimed.pop(recipe.cell_id, new)
    return {cell: found[cell] for cell in asked}


def _is_in_place(was: Recipe, now: Recipe) -> bool:
    old, new = was.method.places, now.method.places
    return old == new or (was.cell_id == now.cell_id and all(old.get(k, v) == v for k, v in new.items()))


def _is_moved(was: Recipe, now: Recipe, has_same_contents: bool) -> bool:
    """A user's file at another path is the same one, and no rival, if two of three signs say so."""
    old, new = was.method.places, now.method.places
    is_gone = all(path == new.get(key) or not Path(path).exists() for key, path in old.items())
    return old.keys() == new.keys() and is_gone + (was.cell_id == now.cell_id) + has_same_contents >= 2
