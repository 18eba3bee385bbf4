"""A whole sweep, from specifications to the result table."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from gpusep.errors import InputError
from gpusep.experiment.cell import Cell
from gpusep.experiment.plan import WorkUnit, check_inputs, plan
from gpusep.experiment.runner import run_here
from gpusep.experiment.specs import build_cells, combinations
from gpusep.store.folder import ResultFolder
from gpusep.store.table import Gathered, gather, write_results

Launch = Callable[[list[WorkUnit], ResultFolder], list[str]]  # returns what stopped any unit


@dataclass(frozen=True)
class Finished:
    gathered: Gathered
    computed: int  # mixtures, over all cells
    stopped: list[str]


def study(
    sweep: Mapping[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    **more_settings: Any,
) -> pd.DataFrame:
    """Run a sweep from Python and return its result table.

    Args:
        sweep: The values of each swept key, as ``{"scene.rt60": [0.1, 0.2]}``. A method or a metric
            can be a function of your own.
        settings: Keys with one value, as ``{"speech.path": "my_speech"}``.
        more_settings: The same, for keys without a dot. With ``out``, results are kept and reused.
    """
    choices = {key: [value] for key, value in {**(settings or {}), **more_settings}.items()}
    for key, values in (sweep or {}).items():
        choices[key] = (
            [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        )
    cells = build_cells(combinations(choices))
    if len({cell.run.out for cell in cells}) > 1:
        raise InputError("a study has one out folder")
    check_inputs(cells)
    with TemporaryDirectory() as scratch:
        finished = run_cells(cells, ResultFolder(cells[0].run.out or scratch))
    table = finished.gathered.table
    if finished.stopped:
        raise InputError(finished.stopped[0])
    if len(errors := table.loc[table["status"] == "failed", "error"]):
        warnings.warn(f"{len(errors)} row(s) failed: {errors.iloc[0]}", stacklevel=2)
    return table


def run_cells(
    cells: Sequence[Cell],
    folder: ResultFolder,
    launch: Launch = run_here,
    command: list[str] | None = None,
    on_wait: Callable[[], object] = bool,
) -> Finished:
    with folder.locked(on_wait):
        if command:
            folder.add_command(command)
        try:
            units = plan(cells, folder)
            if units:  # so that a kill cannot leave a table that the cells have outdated
                for name in ("results.parquet", "results.csv"):
                    (folder.path / name).unlink(missing_ok=True)
            stopped = launch(units, folder) if units else []
        finally:
            gathered = gather(folder)
            write_results(folder, gathered.table)
    return Finished(gathered, sum(unit.size for unit in units), stopped)
