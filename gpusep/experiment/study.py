"""A whole sweep, from specifications to the result table."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from gpusep.errors import InputError
from gpusep.experiment.cell import Cell
from gpusep.experiment.estimates import what_was_done
from gpusep.experiment.inputs import check_inputs, without_effect
from gpusep.experiment.plan import Holdings, WorkUnit, plan, work_units
from gpusep.experiment.provenance import method_code, recipe_of, watched
from gpusep.experiment.runner import run_here
from gpusep.experiment.specs import build_cells, combinations
from gpusep.experiment.training import training_cautions
from gpusep.store.columns import RAISED
from gpusep.store.folder import ResultFolder
from gpusep.store.recipe import Recipe
from gpusep.store.table import Gathered, gather, write_results

Launch = Callable[[list[WorkUnit], ResultFolder], list[str]]  # returns what stopped any unit


@dataclass(frozen=True)
class Finished:
    """Counts are of mixtures, over all the cells of the sweep."""

    gathered: Gathered
    cells: dict[str, Cell]  # by their ids
    planned: int
    left: int
    stopped: list[str]

    @classmethod
    def together(cls, rounds: Sequence["Finished"]) -> "Finished":
        """Of sweeps that were run into one folder, in turn."""
        return cls(
            rounds[-1].gathered,
            {name: cell for one in rounds for name, cell in one.cells.items()},
            sum(one.planned for one in rounds),
            sum(one.left for one in rounds),
            [why for one in rounds for why in one.stopped],
        )

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Of the sweep's own cells."""
        return self.gathered.table[self.gathered.table["cell"].isin(self.cells)]

    def rows_of(self, cells: Sequence[Cell]) -> pd.DataFrame:
        """Of some of the cells that were asked for."""
        wanted = {recipe_of(cell).key for cell in cells}
        return self.rows[
            self.rows["cell"].isin([id for id, c in self.cells.items() if recipe_of(c).key in wanted])
        ]

    def broken_metrics(self) -> Iterator[str]:
        """A sentence for each of the user's metrics that has raised, and never given a score."""
        for name in dict.fromkeys(m.name for cell in self.cells.values() for m in cell.metrics if m.code):
            if name in self.rows and self.rows[name].isna().all():
                errors = self.rows["error"].dropna()
                for error in errors[errors.str.contains(f"{name}: {RAISED}", regex=False)][:1]:
                    yield f"the metric {name} gave no score at all: {error.partition(f'{name}: ')[2]}"


def study(
    sweep: Mapping[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    **more_settings: Any,
) -> pd.DataFrame:
    """Run a sweep from Python, as ``gpusep run -m`` does, and return its result table.

    Every combination of the swept values is run on the same mixtures. docs/keys.md lists the keys.

    Args:
        sweep: The values of each swept key, as ``{"scene.rt60": [0.1, 0.2]}``. A method or a metric
            can be a function of your own.
        settings: Keys with one value, as ``{"speech.path": "my_speech"}``.
        more_settings: The same, for keys without a dot. With ``out``, results are kept in that folder, for
            ``gpusep report`` and for a later call to reuse.

    Returns:
        A DataFrame with a row for each cell, mixture, stage and source, and a column for each option and
        metric; see docs/results.md. A mixture that fails keeps its rows, and gives a warning.

    Example:
        >>> sweep = {"method": ["auxiva", "unprocessed"], "scene.rt60": [0.1, 0.2]}
        >>> table = gpusep.study(sweep, {"scene.duration": 1}, mixtures=3, metrics=["sdr"])
        >>> table[["method", "rt60", "mixture", "source", "sdr"]].shape  # 4 cells, 3 mixtures, 2 sources
        (24, 5)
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
    for sentence in (*without_effect(cells), *training_cautions(cells)):
        warnings.warn(sentence, stacklevel=2)
    with TemporaryDirectory() as scratch:
        launch = partial(run_here, on_failure=partial(warnings.warn, category=RuntimeWarning))
        finished = run_cells(cells, ResultFolder(cells[0].run.out or scratch), launch)
    table = finished.gathered.table
    if finished.stopped:
        raise InputError(finished.stopped[0])
    if len(errors := table.loc[table["status"] == "failed", "error"]):
        warnings.warn(f"{len(errors)} row(s) failed: {errors.iloc[0]}", stacklevel=2)
    for sentence in (*finished.broken_metrics(), *what_was_done(finished.rows)):
        warnings.warn(sentence, RuntimeWarning, stacklevel=2)
    return table


def run_cells(
    cells: Sequence[Cell],
    folder: ResultFolder,
    launch: Launch,
    command: list[str] | None = None,
    on_wait: Callable[[], object] = bool,
) -> Finished:
    with folder.locked(on_wait):
        if command:
            folder.add_command(command)
        try:
            asked, units = _planned(cells, folder)
            stopped = launch(units, folder) if units else []
        finally:
            gathered = gather(folder)
            write_results(folder, gathered)
            codes = {watched(metric.code) for cell in cells for metric in cell.metrics}
            for code in filter(None, codes | set(map(method_code, cells))):
                code.finish()
    stored = {record.folder.name: one for one in gathered.cells for record in one.records}
    after = (Holdings(cell, recipe, stored[name]) for name, (cell, recipe) in asked.items() if units)
    left = sum(
        len(span) for one in after for _, span in one.outstanding(range(one.cell.mixtures), retry=False)
    )
    by_id = {stored[name].id: cell for name, (cell, _) in asked.items()}
    return Finished(gathered, by_id, sum(unit.size for unit in units), left, stopped)


def _planned(
    cells: Sequence[Cell], folder: ResultFolder
) -> tuple[dict[str, tuple[Cell, Recipe]], list[WorkUnit]]:
    held = plan(cells, folder)
    needs = (need for one in held for need in one.outstanding(range(one.cell.mixtures), one.cell.run.retry))
    return {one.stored.id: (one.cell, one.recipe) for one in held}, work_units(needs)
