"""Gathering the cells of a folder into one table."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpusep.errors import InputError, one_line
from gpusep.io.files import atomically, digest
from gpusep.io.spreadsheet import write_csv
from gpusep.store.columns import IDENTITY, OF_A_SCORE, RESERVED, WHY_MISSING, Roles
from gpusep.store.editions import Edition, editions_of, shown
from gpusep.store.examples import Examples
from gpusep.store.folder import ResultFolder, StoredCell
from gpusep.store.naming import option_columns, score_columns
from gpusep.store.shard import DAMAGE, Shard

EDITION = "#edition"  # of a row, while the table is made


@dataclass(frozen=True)
class Gathered:
    table: pd.DataFrame
    unfinished: list[str] = field(default_factory=list)  # a sentence for each cell, or each damaged file
    examples: Examples = field(default_factory=dict)
    cells: list[StoredCell] = field(default_factory=list)

    def changed_options(self) -> dict[str, dict[str, Any]]:
        """By cell, its method's options that are not the first defaults. Format 1 does not tell."""
        changed = {}
        for cell in (cell for cell in self.cells if cell.recipes):
            method, config = cell.recipes[0].method, cell.records[0].config["method"]
            keys = {*method.identity, *method.places}
            changed[cell.id] = {name: value for name, value in config.items() if f"method.{name}" in keys}
        return changed

    def stamp(self) -> bytes:
        """Changes with anything that the table is gathered from."""
        state = ([[s.path.name for s in c.shards], [r.asked_at for r in c.recipes]] for c in self.cells)
        return digest(*state).encode()


def load_results(folder: str | Path) -> pd.DataFrame:
    """Read a result folder's table, even while a run is still adding to it.

    Args:
        folder: The ``out`` of ``gpusep run`` or ``study``.

    Returns:
        A DataFrame with a row for each cell, mixture, stage and source that has finished; see
        docs/results.md for its columns. Unfinished or damaged cells give a warning.

    Example:
        >>> _ = gpusep.study(settings={"scene.duration": 1}, method="auxiva", mixtures=2, out="runs/tiny")
        >>> gpusep.load_results("runs/tiny")[["method", "mixture", "source", "status"]]
           method  mixture  source status
        0  auxiva        0       0     ok
        1  auxiva        0       1     ok
        2  auxiva        1       0     ok
        3  auxiva        1       1     ok
    """
    gathered = gather(ResultFolder(folder))
    if gathered.unfinished:
        count, first = len(gathered.unfinished), gathered.unfinished[0]
        warnings.warn(f"{count} cell(s) unfinished or damaged: {first}", stacklevel=2)
    return gathered.table


def gather(folder: ResultFolder) -> Gathered:
    if not folder.cells.is_dir():
        return Gathered(_table_alone(folder.path / "results.parquet"))
    cells = folder.stored_cells()
    every_edition = [editions_of(cell) for cell in cells]
    unfinished = [what for pair in zip(cells, every_edition, strict=True) for what in _unfinished(*pair)]
    heard = folder.listened_to()
    editions = [edition for some in every_edition for edition in shown(some, heard)]
    table = _table(editions) if editions else pd.DataFrame(columns=[*IDENTITY, "status", "error"])
    examples = {edition.id: edition.cell.kept("example", edition.shards) for edition in editions}
    return Gathered(table, unfinished, examples, cells)


def write_results(folder: ResultFolder, gathered: Gathered) -> None:
    write_csv(gathered.table, folder.path / "results.csv")
    rows = pa.Table.from_pandas(gathered.table, preserve_index=False)
    more = {b"PANDAS_ATTRS": json.dumps(gathered.table.attrs), b"gathered": gathered.stamp()}
    with atomically(folder.path / "results.parquet") as partial:
        pq.write_table(rows.replace_schema_metadata(rows.schema.metadata | more), partial)


def refresh_results(folder: ResultFolder, gathered: Gathered) -> None:
    """After a copy, or a run that ended without gathering. One that is still going will do it itself."""
    with suppress(*DAMAGE):
        stamp = pq.read_schema(folder.path / "results.parquet").metadata[b"gathered"]
        if stamp == gathered.stamp() and (folder.path / "results.csv").exists():
            return

    def give_up() -> None:
        raise BlockingIOError

    if folder.cells.is_dir():
        with suppress(BlockingIOError), folder.locked(give_up):
            write_results(folder, gathered)


def _unfinished(cell: StoredCell, editions: list[Edition]) -> Iterator[str]:
    damaged = f"{cell.damaged[0].name} is damaged" if cell.damaged else ""
    if editions and not (latest := editions[0]).is_finished:
        has = f"has {latest.done} of {latest.recipe.mixtures} mixtures"
        yield f"cell {cell.id} ({latest.recipe.method.name}) {has}" + (damaged and f" ({damaged})")
    elif damaged:
        yield f"in cell {cell.id}, {damaged}"


def _table(editions: list[Edition]) -> pd.DataFrame:
    measures, score_names = score_columns(editions)
    shards = [_rows(s, number, e, score_names[s]) for number, e in enumerate(editions) for s in e.shards]
    in_order = [(EDITION, "ascending"), ("mixture", "ascending")]
    rows = pa.concat_tables(shards, promote_options="permissive").sort_by(in_order).to_pandas()
    if any(sum(len(shard.mixtures) for shard in e.shards) > len(e.mixtures) for e in editions):
        rows = _merged(rows)
    rows = _with_reasons(rows)

    described = option_columns(editions)
    taken = {
        *measures,
        *(k for parts in described.values() for kind in ("scene", "speech") for k in parts.get(kind, ())),
    }
    for (
        parts
    ) in described.values():  # a method's option may be older than the score or scene option of its name
        parts["method"] = {f"method_{k}" if k in taken else k: v for k, v in parts["method"].items()}
    options = [{k: v for part in parts.values() for k, v in part.items()} for parts in described.values()]
    names = dict.fromkeys(name for values in options for name in values)
    columns = {name: _nullable([values.get(name) for values in options]) for name in names}
    cells = pd.DataFrame({"cell": [edition.id for edition in editions], **columns})
    table = pd.concat([cells.take(rows.pop(EDITION)).reset_index(drop=True), rows], axis=1)

    of_methods = {name for parts in described.values() for name in parts["method"]}
    keys = {key for edition in editions for part in edition.recipe.parts.values() for key in part.identity}
    keys |= {key.replace(".", "_") for key in keys} | {key.partition(".")[2] for key in keys}
    roles = Roles(
        measures,
        [name for name in names if name not in of_methods and name not in RESERVED],
        [name for name in names if name in of_methods and name not in RESERVED],
        {k: v for edition in editions for k, v in edition.recipe.method.only_with.items()},
        [name for name in rows if name not in measures],
        [name for name in names if name in keys],
    )
    return roles.attach(table[[*IDENTITY, *table.columns.drop(list(IDENTITY))]])


def _rows(shard: Shard, number: int, edition: Edition, score_names: dict[str, str]) -> pa.Table:
    """A shard's rows under the table's names, without failures on mixtures that another pass finished."""
    rows, names = shard.rows, {name: name for name in shard.rows.column_names}
    for metric in shard.recipe.metrics:
        for column in OF_A_SCORE:
            if metric not in score_names:
                names.pop(column.format(metric), None)
            elif column.format(metric) in names:
                names[column.format(metric)] = column.format(score_names[metric])
    if mended := shard.failed & edition.ok:
        rows = rows.filter(~np.isin(rows["mixture"], list(mended)))
    rows = rows.select(list(names)).rename_columns(list(names.values()))
    return rows.append_column(EDITION, pa.repeat(number, len(rows)))


def _merged(rows: pd.DataFrame) -> pd.DataFrame:
    """One row from several passes. Each column keeps its first value, and a failure its latest cause."""
    passes = rows.groupby([EDITION, "mixture", "stage", "source"], sort=False, as_index=False)
    return passes.first().assign(error=passes["error"].last()["error"])[rows.columns]


def _with_reasons(rows: pd.DataFrame) -> pd.DataFrame:
    """Why each metric is NaN goes into the one column ``error``."""
    for column in [name for name in rows if name.startswith(WHY_MISSING)]:
        metric, why = column.removeprefix(WHY_MISSING), rows.pop(column)
        where = why.notna() & rows[metric].isna()
        reasons = (rows["error"][where] + " ").fillna("") + f"{metric}: " + why[where] + "."
        rows["error"] = rows["error"].mask(where, reasons)
    return rows


def _nullable(values: list[Any]) -> pd.api.extensions.ExtensionArray:
    kinds = {type(value) for value in values if value is not None}
    for dtype, allowed in (
        ("Float64", set()),
        ("boolean", {bool}),
        ("Int64", {int}),
        ("Float64", {int, float}),
    ):
        if kinds <= allowed:
            return pd.array(values, dtype=dtype)
    return pd.array([None if value is None else str(value) for value in values], dtype="string")


def _table_alone(path: Path) -> pd.DataFrame:
    """A table that was passed on without its cells."""
    if not path.is_file():
        raise InputError(f"{path.parent} holds no results: give the out folder of a run")
    try:
        return pd.read_parquet(path)
    except DAMAGE as error:
        raise InputError(f"cannot read {path}: {one_line(error)}") from error
