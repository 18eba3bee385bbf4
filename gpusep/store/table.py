"""Gathering the cells of a folder into one table."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import Timeout

from gpusep.errors import InputError, one_line
from gpusep.io.files import atomically
from gpusep.io.spreadsheet import write_csv
from gpusep.store.columns import IDENTITY
from gpusep.store.folder import DAMAGE, CellRecord, ResultFolder, read_shard


@dataclass(frozen=True)
class Gathered:
    table: pd.DataFrame
    unfinished: list[str]  # a sentence for each cell that is incomplete or damaged


def load_results(folder: str | Path) -> pd.DataFrame:
    """One row for each cell, mixture, stage and source that has finished; see docs/results.md."""
    gathered = gather(ResultFolder(folder))
    if gathered.unfinished:
        count, first = len(gathered.unfinished), gathered.unfinished[0]
        warnings.warn(f"{count} cell(s) unfinished or damaged: {first}", stacklevel=2)
    return gathered.table


def gather(folder: ResultFolder) -> Gathered:
    if not folder.cells.is_dir():
        return Gathered(_table_alone(folder.path / "results.parquet"), [])
    found = {cell: folder.record(cell) for cell in folder.cell_ids()}
    unfinished = [f"cell {cell} has a damaged cell.json" for cell in found if not found[cell]]
    records = sorted(filter(None, found.values()), key=lambda record: record.position)

    parts: list[pa.Table] = []
    owners: list[int] = []
    for number, record in enumerate(records):
        done, end, damaged = 0, 0, ""
        for path in folder.shard_paths(record.id):
            if (shard := read_shard(path)) is None:
                damaged = f" ({path.name} is damaged)"
                continue
            # A worker that outlived its run may have stored some mixtures a second time.
            new = range(max(end, shard.mixtures.start), shard.mixtures.stop)
            parts.append(shard.rows.slice(np.searchsorted(shard.rows["mixture"], new.start)))
            owners.append(number)
            done, end = done + len(new), max(end, new.stop)
        if done < record.mixtures:
            what = f"cell {record.id} ({record.columns['method']})"
            unfinished.append(f"{what} has {done} of {record.mixtures} mixtures{damaged}")
    if not parts:
        return Gathered(pd.DataFrame(columns=[*IDENTITY, "status", "error"]), unfinished)

    rows = pa.concat_tables(parts, promote_options="permissive").to_pandas()
    owner = np.repeat(owners, [len(part) for part in parts])
    options = _options(records).take(owner).reset_index(drop=True)
    table = pd.concat([options, rows], axis=1)
    return Gathered(table[[*IDENTITY, *table.columns.drop(list(IDENTITY))]], unfinished)


def write_results(folder: ResultFolder, table: pd.DataFrame) -> None:
    with atomically(folder.path / "results.parquet") as partial:
        table.to_parquet(partial, index=False)
    write_csv(table, folder.path / "results.csv")


def refresh_results(folder: ResultFolder, table: pd.DataFrame) -> None:
    """For a run that ended without gathering. One that is still going will do it itself."""
    files = [folder.path / "results.parquet", folder.path / "results.csv"]
    with suppress(*DAMAGE):
        if files[1].exists() and pq.read_metadata(files[0]).num_rows == len(table):
            return
    if folder.cells.is_dir():
        with suppress(Timeout), folder.lock.acquire(blocking=False):
            write_results(folder, table)


def _options(records: list[CellRecord]) -> pd.DataFrame:
    names = dict.fromkeys(name for record in records for name in record.columns)
    columns = {name: _nullable([record.columns.get(name) for record in records]) for name in names}
    return pd.DataFrame({"cell": [record.id for record in records], **columns})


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
