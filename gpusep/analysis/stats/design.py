"""What a result table varied and measured, and its scores with the mixture as the unit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.stats.pooling import terms, weighted_mean
from gpusep.errors import InputError, unknown
from gpusep.store.columns import SCENE_OPTIONS, SILENT_OUTPUT, STAND_IN, Roles

ASSUMED = {"method": "method", "stage": "output", "final": True, "source": 0, "status": "ok"}
NAMED_WITHIN = {"talker": "speech_id", "layout": "scene_id"}  # other speech has other talkers
TRAITS = ("mic", "device", "code_version", "speech_id", "outside_assumptions")
FIRST_METHOD_OPTIONS = ("beamformer", "first_stage", "ica_nfft", "nfft")  # others follow these


@dataclass(frozen=True, eq=False)
class StageScores:
    """One stage of one cell. Arrays have a row for each mixture, its sources averaged."""

    cell: str
    method: str
    stage: str
    final: bool
    levels: dict[str, Any]  # of the factors that have an effect on it
    mixtures: np.ndarray
    scores: np.ndarray  # (mixture, metric), of the outputs that exist
    penalised: np.ndarray  # the same, with failed and missing outputs scored as unprocessed
    weights: np.ndarray  # the same: 1, or the words of a score that is pooled over them
    groups: dict[str, np.ndarray]  # the codes of its talkers and layouts, (mixture, source)
    failed: int  # mixtures
    outputs: int  # that it should have given, for the mixtures that did not fail
    missing: int  # of those
    unscored: np.ndarray  # (metric,): other outputs with no score
    traits: dict[str, frozenset[Any]]  # its microphones, devices and so on

    @property
    def name(self) -> str:
        return self.method if self.stage == "output" else f"{self.method} ({self.stage})"

    def terms(self, columns: list[int]) -> np.ndarray:
        """Of its penalised scores, for ``estimate_mean``."""
        return terms(self.penalised[:, columns], self.weights[:, columns])

    @cached_property
    def means(self) -> np.ndarray:
        """Of its penalised scores, so that failing cannot win."""
        return weighted_mean(self.penalised, self.weights)

    @property
    def has_output(self) -> bool:
        return self.missing < self.outputs

    def is_scored(self, column: int) -> bool:
        """By outputs of its own, and not only by what stands in for its failures."""
        return self.has_output and bool(np.isfinite(self.means[column]))

    @cached_property
    def has_one_layout(self) -> bool:
        layouts = np.sort(self.groups.get("layout", np.full((1, 1), -1)))
        return bool((layouts >= 0).all() and (layouts == layouts[0]).all())


class Design:
    def __init__(self, table: pd.DataFrame, unit: str = "mixture") -> None:
        self.unit = unit  # what the column "mixture" counts
        if "mixture" not in table or table.empty:
            raise InputError("the result table has no finished mixtures")
        table = table.assign(**{k: v for k, v in ASSUMED.items() if k not in table})
        if "cell" not in table:
            keys = ["method", *(name for name in SCENE_OPTIONS if name in table)]
            table = table.assign(cell=table.groupby(keys, dropna=False).ngroup().astype(str))
        self.table = table.reset_index(drop=True)
        self.cells = self.table.drop_duplicates("cell").set_index("cell")

        roles = Roles.of(self.table)
        self.measures = {name: one for name, one in roles.scores.items() if table[name].notna().any()}
        self.metrics, self.only_with = list(self.measures), roles.only_with
        self.scene_factors = self._varied(roles.scene_options, [])
        options = sorted(roles.method_options, key=lambda name: name not in FIRST_METHOD_OPTIONS)
        self.method_factors = {
            method: self._varied(options, self.scene_factors, cells)
            for method, cells in self.cells.groupby("method", sort=False)
        }
        swept = (name for names in self.method_factors.values() for name in names)
        self.factors: list[str] = [*self.scene_factors, *dict.fromkeys(swept)]
        # Options that were set, and change only together with a factor, so that their effects are mixed up.
        varied = [name for name in roles.given if self.cells[name].nunique(dropna=False) > 1]
        self.companions = [name for name in varied if name not in self.scene_factors]
        self.scene_companions = [name for name in self.companions if name in roles.scene_options]

    def columns_of(self, metrics: str | Sequence[str] | None) -> list[int]:
        names = self.metrics if metrics is None else [metrics] if isinstance(metrics, str) else metrics
        for name in names:
            if name not in self.metrics:
                raise unknown("metric", name, self.metrics)
        return [self.metrics.index(name) for name in names]

    def condition_of(self, sample: StageScores) -> dict[str, Any]:
        return {name: sample.levels[name] for name in self.scene_factors}

    def option(self, sample: StageScores, name: str) -> Any:
        return None if pd.isna(value := self.cells.at[sample.cell, name]) else value

    def options_of(self, sample: StageScores) -> dict[str, Any]:
        """Its method's, where they were swept."""
        return {name: level for name, level in sample.levels.items() if name not in self.scene_factors}

    def last_stages(self, metric: str) -> list[StageScores]:
        """Of each cell, the last that has this score; a binary mask's scores end before the output."""
        column = self.metrics.index(metric)
        scored = (s for s in self.samples if np.isfinite(s.means[column]) or (s.final and not s.has_output))
        return [max(some[::-1], key=lambda s: s.final) for some in grouped(scored, lambda s: s.cell).values()]

    def cautions(self) -> list[str]:
        """What a reader must know of its scores."""
        measures = self.measures.values()
        with_options = (
            f"The column {m.name} is {m.label}." for m in measures if "[" in m.label and "[" not in m.name
        )
        return list(dict.fromkeys([*with_options, *(m.caution for m in measures if m.caution)]))

    def _levels(self, options: dict[str, Any]) -> dict[str, Any]:
        """A cell's level of each factor that applies to its method, and has an effect there."""
        factors = (*self.scene_factors, *self.method_factors[options["method"]])
        needs = {name: self.only_with.get(name, {}).items() for name in factors}

        def is_met(other: str, needed: Any) -> bool:
            if isinstance(needed, list):  # any of these; null is the step switched off
                return other not in factors or options[other] in needed
            return options.get(other) in (None, needed)

        return {k: options[k] for k in factors if all(is_met(*need) for need in needs[k])}

    def _varied(self, options: list[str], known: list[str], cells: pd.DataFrame | None = None) -> list[str]:
        """The options that tell cells apart, without those that only follow another."""
        cells, kept = self.cells if cells is None else cells, list(known)
        for name in (name for name in options if cells[name].nunique(dropna=False) > 1):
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
        # A score with no error beside it was not asked for on that mixture.
        was_tried = error.notna().to_numpy() if "error" in table else np.ones(len(table), bool)
        counts_failures = np.array([measure.counts_failures for measure in self.measures.values()], bool)
        scores[np.isinf(scores) | (failed[:, None] & ~counts_failures)] = np.nan
        weights, is_pooled = np.ones_like(scores), np.zeros(len(self.metrics), bool)
        for k, (name, measure) in enumerate(self.measures.items()):
            if (column := f"{name}_{measure.pooled_over}") in table:
                weights[:, k], is_pooled[k] = table[column].to_numpy(float, na_value=0), True
        stand_ins = table.reindex(columns=[STAND_IN + name for name in self.metrics])
        penalised = np.where(np.isnan(scores), stand_ins.to_numpy(float, na_value=np.nan), scores)
        codes = {name: _codes(table, name, within) for name, within in NAMED_WITHIN.items() if name in table}
        traits = {name: pd.factorize(table[name]) for name in TRAITS if name in table}
        mixture, source, final = (table[k].to_numpy(int) for k in ("mixture", "source", "final"))
        cells = self.cells[list(dict.fromkeys(["method", *self.factors, *self.companions]))].astype(object)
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
            companions = (name for name in self.companions if name not in self.method_factors[method])
            scored, of_sources = np.isfinite(scores[rows]), weights[place] * there[..., None]
            samples.append(
                StageScores(
                    cell,
                    method,
                    stage,
                    bool(final[rows[0]]),
                    self._levels(described[cell]),
                    mixtures,
                    weighted_mean(scores[place], of_sources, axis=1),
                    weighted_mean(penalised[place], of_sources, axis=1),
                    np.where(is_pooled, (of_sources * np.isfinite(scores[place])).sum(1), 1),
                    {k: np.where(there, values[place], -1) for k, values in codes.items()},
                    int((failed[place] & there).any(1).sum()),
                    int((~failed[rows]).sum()),
                    int(missing[rows].sum()),
                    (~scored & (was_tried & ~(failed | missing))[rows, None]).sum(0) * scored.any(0),
                    {
                        k: frozenset(v[c] for c in np.unique(at[rows]) if c >= 0)
                        for k, (at, v) in traits.items()
                    }
                    | {"companions": frozenset((k, described[cell][k]) for k in companions)},
                )
            )
        return samples


def design_of(table: "pd.DataFrame | Design") -> Design:
    return table if isinstance(table, Design) else Design(table)


def grouped[K](samples: Iterable[StageScores], key: Callable[[StageScores], K]) -> dict[K, list[StageScores]]:
    groups: dict[K, list[StageScores]] = {}
    for sample in samples:
        groups.setdefault(key(sample), []).append(sample)
    return groups


def aligned(samples: Sequence[StageScores], columns: list[int]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The terms ``(sample, mixture, metric)`` of the penalised scores that all have, and their groups."""
    common = _common_mixtures(samples)
    rows = [(sample, np.searchsorted(sample.mixtures, common)) for sample in samples]
    groups = {}
    for kind in samples[0].groups:
        distinct = {codes.tobytes(): codes for codes in (s.groups[kind][at] for s, at in rows)}
        groups[kind] = np.hstack(list(distinct.values()))
    scores = np.array([sample.penalised[:, columns][at] for sample, at in rows])
    scores[:, np.isnan(scores).any(0)] = np.nan
    return np.array(
        [terms(x, s.weights[:, columns][at]) for x, (s, at) in zip(scores, rows, strict=True)]
    ), groups


def averaged(samples: Sequence[StageScores]) -> StageScores:
    """Several conditions as one: each mixture that they all have, with its mean over them."""
    if len(samples) == 1:
        return samples[0]
    first = samples[0]
    scores, groups = aligned(samples, list(range(first.scores.shape[1])))
    return replace(
        first,
        cell="",
        levels=shared_levels(samples),
        mixtures=_common_mixtures(samples),
        scores=scores.mean(0),
        penalised=scores.mean(0),
        weights=np.ones_like(scores[0]),
        groups=groups,
        traits={k: frozenset().union(*(s.traits[k] for s in samples)) for k in first.traits},
        failed=sum(sample.failed for sample in samples),
        outputs=sum(sample.outputs for sample in samples),
        missing=sum(sample.missing for sample in samples),
    )


def shared_levels(samples: Sequence[StageScores]) -> dict[str, Any]:
    return dict(
        level for level in samples[0].levels.items() if all(level in s.levels.items() for s in samples)
    )


def _common_mixtures(samples: Sequence[StageScores]) -> np.ndarray:
    return reduce(partial(np.intersect1d, assume_unique=True), (sample.mixtures for sample in samples))


def _codes(table: pd.DataFrame, name: str, within: str) -> np.ndarray:
    """A number for each talker or layout, and -1 where it is not known."""
    codes, names = pd.factorize(table[name])
    if within not in table or table[within].nunique() < 2:
        return codes
    return np.where(codes < 0, -1, codes + len(names) * (1 + pd.factorize(table[within])[0]))
