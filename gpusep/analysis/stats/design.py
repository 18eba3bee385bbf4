"""What a result table varied and measured, and its scores with the mixture as the unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from gpusep.errors import InputError, unknown
from gpusep.store.columns import METRICS, RESERVED, SCENE_OPTIONS, SILENT_OUTPUT, STAND_IN

ASSUMED = {"method": "method", "stage": "output", "final": True, "source": 0, "status": "ok"}
FIRST_METHOD_OPTIONS = ("first_stage", "ica_nfft", "nfft")  # others follow these


@dataclass(frozen=True, eq=False)
class StageScores:
    """One stage of one cell. Arrays have a row for each mixture, its sources averaged."""

    cell: str
    method: str
    stage: str
    final: bool
    levels: dict[str, Any]  # of the factors that apply to its method
    mixtures: np.ndarray
    scores: np.ndarray  # (mixture, metric), of the outputs that exist
    penalised: np.ndarray  # the same, with failed and missing outputs scored as unprocessed
    groups: dict[str, np.ndarray]  # the codes of its talkers and layouts, (mixture, source)
    failed: int  # mixtures
    missing: int  # outputs
    unscored: np.ndarray  # (metric,): other outputs with no score
    traits: dict[str, frozenset[Any]]  # its microphones, devices and so on

    @property
    def name(self) -> str:
        return self.method if self.stage == "output" else f"{self.method} ({self.stage})"

    @cached_property
    def has_one_layout(self) -> bool:
        layouts = np.sort(self.groups.get("layout", np.full((1, 1), -1)))
        return bool((layouts >= 0).all() and (layouts == layouts[0]).all())


class Design:
    def __init__(self, table: pd.DataFrame) -> None:
        if "mixture" not in table or table.empty:
            raise InputError("the result table has no finished mixtures")
        table = table.assign(**{k: v for k, v in ASSUMED.items() if k not in table})
        if "cell" not in table:
            keys = ["method", *(name for name in SCENE_OPTIONS if name in table)]
            table = table.assign(cell=table.groupby(keys, dropna=False).ngroup().astype(str))
        self.table = table.reset_index(drop=True)
        self.cells = self.table.drop_duplicates("cell").set_index("cell")

        others = [c for c in table if c not in RESERVED and not c.startswith(STAND_IN)]
        own = [c for c in others if c not in (*METRICS, *SCENE_OPTIONS) and self._is_a_score(c)]
        scored = [c for c in (*METRICS, *own, "seconds") if c in table and table[c].notna().any()]
        self.metrics: list[str] = scored
        self.scene_factors = self._varied([c for c in SCENE_OPTIONS if c in table], [])
        options = [c for c in others if c not in (*METRICS, *own, *SCENE_OPTIONS)]
        options.sort(key=lambda name: name not in FIRST_METHOD_OPTIONS)
        self.method_factors = {
            method: self._varied(options, self.scene_factors, cells)
            for method, cells in self.cells.groupby("method", sort=False)
        }
        swept = (name for names in self.method_factors.values() for name in names)
        self.factors: list[str] = [*self.scene_factors, *dict.fromkeys(swept)]

    def columns_of(self, metrics: str | Sequence[str] | None) -> list[int]:
        names = self.metrics if metrics is None else [metrics] if isinstance(metrics, str) else metrics
        for name in names:
            if name not in self.metrics:
                raise unknown("metric", name, self.metrics)
        return [self.metrics.index(name) for name in names]

    def _is_a_score(self, column: str) -> bool:
        """Options have nullable types; once through a CSV file, they are constant in a cell."""
        if self.table[column].dtype != np.float64:
            return False
        ranges = self.table.groupby("cell")[column].agg(["min", "max"])
        has_nullable_options = any(isinstance(t, pd.Float64Dtype | pd.Int64Dtype) for t in self.table.dtypes)
        return has_nullable_options or bool((ranges["min"] < ranges["max"]).any())

    def _varied(self, options: list[str], known: list[str], cells: pd.DataFrame | None = None) -> list[str]:
        """The options that tell cells apart, without those that only follow another."""
        cells, kept = self.cells if cells is None else cells, list(known)
        for name in options:
            distinct = len(cells[kept].drop_duplicates()) if kept else 1
            if len(cells[[*kept, name]].drop_duplicates()) > distinct:
                kept.append(name)
        return kept[len(known) :]

    @cached_property
    def samples(self) -> list[StageScores]:
        table = self.table
        scores = table[self.metrics].to_numpy(float, na_value=np.nan, copy=True)
        failed = (table["status"] == "failed").to_numpy(bool)
        error = table.get("error", pd.Series(index=table.index))
        missing = error.eq(SILENT_OUTPUT).fillna(False).to_numpy(bool)
        scores[np.isinf(scores) | failed[:, None]] = np.nan
        stand_ins = table.reindex(columns=[STAND_IN + name for name in self.metrics])
        penalised = np.where(np.isnan(scores), stand_ins.to_numpy(float, na_value=np.nan), scores)
        codes = {k: pd.factorize(table[k])[0] for k in ("talker", "layout") if k in table}
        traits = {
            k: pd.factorize(table[k]) for k in ("mic", "device", "code", "outside_assumptions") if k in table
        }
        mixture, source, final = (table[k].to_numpy(int) for k in ("mixture", "source", "final"))
        cells = self.cells[["method", *self.factors]].astype(object)
        described = cells.where(cells.notna(), None).to_dict("index")

        samples = []
        rows_of = table.groupby(["cell", "stage"], sort=False).indices
        for (cell, stage), rows in sorted(rows_of.items(), key=lambda item: item[1][0]):
            mixtures, unit = np.unique(mixture[rows], return_inverse=True)
            place = np.full((len(mixtures), source[rows].max() + 1), -1)
            place[unit, source[rows]] = rows
            if (place >= 0).sum() < len(rows):
                raise InputError(f"cell {cell} holds a mixture twice in stage {stage}")
            there, method = place >= 0, described[cell]["method"]
            scored = np.isfinite(scores[rows])
            samples.append(
                StageScores(
                    cell,
                    method,
                    stage,
                    bool(final[rows[0]]),
                    {k: described[cell][k] for k in (*self.scene_factors, *self.method_factors[method])},
                    mixtures,
                    _mean_of_sources(scores[place], there),
                    _mean_of_sources(penalised[place], there),
                    {k: np.where(there, values[place], -1) for k, values in codes.items()},
                    int((failed[place] & there).any(1).sum()),
                    int(missing[rows].sum()),
                    (~scored & ~(failed | missing)[rows, None]).sum(0) * scored.any(0),
                    {
                        k: frozenset(v[c] for c in np.unique(at[rows]) if c >= 0)
                        for k, (at, v) in traits.items()
                    },
                )
            )
        return samples


def design_of(table: "pd.DataFrame | Design") -> Design:
    return table if isinstance(table, Design) else Design(table)


def aligned(samples: Sequence[StageScores], columns: list[int]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Penalised scores ``(sample, mixture, metric)`` of the mixtures that all have, and their groups."""
    common = reduce(np.intersect1d, (sample.mixtures for sample in samples))
    rows = [(sample, np.searchsorted(sample.mixtures, common)) for sample in samples]
    groups = []
    for kind in samples[0].groups:
        distinct = {codes.tobytes(): codes for codes in (s.groups[kind][at] for s, at in rows)}
        groups.append(np.hstack(list(distinct.values())))
    return np.array([sample.penalised[at][:, columns] for sample, at in rows]), groups


def _mean_of_sources(values: np.ndarray, there: np.ndarray) -> np.ndarray:
    counted = np.isfinite(values) & there[..., None]
    with np.errstate(invalid="ignore"):
        return np.where(counted, values, 0).sum(1) / counted.sum(1)
