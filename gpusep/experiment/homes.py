"""Finding the cell of a folder that each cell of a sweep is."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count, product
from pathlib import Path

from gpusep.experiment.cell import Cell
from gpusep.experiment.identity import as_data
from gpusep.store.folder import Record, ResultFolder, StoredCell, format_1_index
from gpusep.store.recipe import Recipe

Homes = dict[Cell, StoredCell]


def homes(
    asked: dict[Cell, Recipe], folder: ResultFolder, can_reuse: Callable[[Cell, StoredCell], bool]
) -> Homes:
    """The stored cell that each adds to, which is a new and empty one where the folder has none."""
    stored = folder.stored_cells(asked.values())
    found = _among_recipes(asked, stored, can_reuse)
    of_format_1 = format_1_index(stored)
    for cell, recipe in asked.items():
        if cell not in found and (old := of_format_1.pop(as_data(cell.config), recipe)):
            found[cell] = old
    found |= _new({cell: recipe for cell, recipe in asked.items() if cell not in found}, stored, folder)
    return {cell: found[cell] for cell in asked}


def _among_recipes(
    asked: dict[Cell, Recipe], stored: list[StoredCell], can_reuse: Callable[[Cell, StoredCell], bool]
) -> Homes:
    """Cells whose files are where they were choose first, and then those whose files have moved."""
    alike: dict[str, list[StoredCell]] = defaultdict(list)
    for one in (one for one in stored if one.recipes):
        for key in set(_ids(one.recipes[0])):
            alike[key].append(one)
    pairs = [(cell, one) for cell, recipe in asked.items() for key in _ids(recipe) for one in alike[key]]

    def is_in_place(cell: Cell, one: StoredCell) -> bool:
        return _is_in_place(one.recipes[0], asked[cell])

    def is_moved(cell: Cell, one: StoredCell) -> bool:
        return _is_moved(one.recipes[0], asked[cell], can_reuse(cell, one))

    found, taken = Homes(), set[StoredCell]()
    for fits, (cell, one) in product((is_in_place, is_moved), pairs):
        if cell not in found and one not in taken and fits(cell, one):
            found[cell] = one
            taken.add(one)
    return found


def _new(asked: dict[Cell, Recipe], stored: list[StoredCell], folder: ResultFolder) -> Homes:
    unclaimed = {one.id: one for one in stored if one.records[0].is_damaged}  # these still have their shards
    names = {record.folder.name for one in stored for record in one.records}
    positions = count(1 + max((one.records[0].position for one in stored), default=-1))
    found = Homes()
    for cell, recipe in asked.items():
        name = recipe.key[:12] if recipe.cell_id in names else recipe.cell_id
        empty = StoredCell([Record(folder.cells / name, next(positions))], {})
        found[cell] = unclaimed.pop(recipe.cell_id, empty)
    return found


def _ids(recipe: Recipe) -> tuple[str, str]:
    return recipe.cell_id, recipe.id_without(recipe.method.places)


def _is_in_place(was: Recipe, now: Recipe) -> bool:
    old, new = was.method.places, now.method.places
    return old == new or (was.cell_id == now.cell_id and all(old.get(k, v) == v for k, v in new.items()))


def _is_moved(was: Recipe, now: Recipe, has_same_contents: bool) -> bool:
    """A user's file at another path is the same one, and no rival, if two of three signs say so."""
    old, new = was.method.places, now.method.places
    is_gone = all(path == new.get(key) or not Path(path).exists() for key, path in old.items())
    return old.keys() == new.keys() and is_gone + (was.cell_id == now.cell_id) + has_same_contents >= 2
