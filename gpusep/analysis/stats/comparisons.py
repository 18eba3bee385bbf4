"""Paired comparisons between stages, between methods, and between the levels of a factor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from gpusep.analysis.labels import level_order, level_text
from gpusep.analysis.stats.anova import OneWay, one_way_anova
from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.design import Design, StageScores, aligned, design_of
from gpusep.metrics.declaration import Measure
from gpusep.store.columns import SCENE_OPTIONS

FIGURES = (
    *("metric", "f", "f_crit", "p", "mixtures", "mean_a", "mean_b", "difference", "low", "high"),
    *("effect_size", "df", "p_paired", "p_holm", "failed_a", "failed_b", "missing_a", "missing_b"),
    *("flags", "cell_a", "cell_b"),
)
UNORDERED = ("beamformer",)  # factors whose levels are all neighbours, as methods are


@dataclass(frozen=True)
class Pair:
    between: str  # "stage", "method" or a factor
    a: StageScores
    b: StageScores

    def side(self, sample: StageScores) -> str:
        own = {"stage": sample.stage, "method": sample.method}
        return own.get(self.between) or level_text(sample.levels[self.between])


def compare(table: pd.DataFrame | Design, metrics: str | Sequence[str] | None = None) -> pd.DataFrame:
    """One row for each comparison and metric; ``difference`` is b minus a.

    ``f``, ``f_crit`` and ``p`` are the multistage paper's one-way ANOVA, which takes mixtures for
    independent. ``low``, ``high``, ``p_paired`` and ``p_holm`` allow for the talkers and layouts
    that mixtures share, and are the ones to draw conclusions from. See docs/statistics.md.
    """
    design = design_of(table)
    columns = design.columns_of(metrics)
    rows = [row for pair in pairs(design) for row in _compared(pair, design, columns)]
    result = pd.DataFrame(rows, columns=["between", "a", "b", "method", *design.factors, *FIGURES])
    tested = result.dropna(subset="p_paired").groupby(["between", "metric"])["p_paired"]
    for _, p in tested:
        result.loc[p.index, "p_holm"] = multipletests(p, method="holm")[1]
    return result


def pairs(design: Design) -> Iterator[Pair]:
    stages = [pair for some in _grouped(design.samples, lambda s: s.cell) for pair in pairwise(some)]
    for a, b in sorted(stages, key=lambda pair: not pair[1].final):
        yield Pair("stage", a, b)

    finals = [sample for sample in design.samples if sample.final]
    for same_scene in _grouped(finals, lambda s: tuple(s.levels[k] for k in design.scene_factors)):
        for first, second in combinations(_grouped(same_scene, lambda s: s.method), 2):
            for a, b in product(first, second):
                if all(a.levels[k] == b.levels[k] for k in a.levels.keys() & b.levels.keys()):
                    yield Pair("method", a, b)

    for factor in design.factors:
        lines = lines_along(factor, finals)
        every = (combinations(line, 2) if factor in UNORDERED else pairwise(line) for line in lines)
        neighbours = (pair for some in every for pair in some)
        yield from (Pair(factor, a, b) for a, b in dict.fromkeys(neighbours))


def lines_along(factor: str, samples: list[StageScores]) -> list[list[StageScores]]:
    """The runs of samples that differ in this factor alone, each in its order."""

    def rest(sample: StageScores) -> frozenset[tuple[str, Any]]:
        others = {name: level for name, level in sample.levels.items() if name != factor}
        return frozenset({**others, "method": sample.method, "stage": sample.stage}.items())

    alike = {rest(some[0]): some for some in _grouped([s for s in samples if factor in s.levels], rest)}
    # Where an option has no effect, as wpe_taps with WPE off, one sample stands for all its levels.
    most = {dict(key)["method"]: len(key) for key in sorted(alike, key=len)}
    for key in [key for key in alike if len(key) < most[dict(key)["method"]]]:
        if fuller := [other for other in alike if key < other]:
            for other in fuller:
                alike[other] = alike[other] + alike[key]
            del alike[key]
    lines = alike.values()
    return [sorted(line, key=lambda s: level_order(s.levels[factor])) for line in lines if len(line) > 1]


def _grouped(samples: list[StageScores], key: Callable[[StageScores], Any]) -> list[list[StageScores]]:
    groups: dict[Any, list[StageScores]] = {}
    for sample in samples:
        groups.setdefault(key(sample), []).append(sample)
    return list(groups.values())


def _compared(pair: Pair, design: Design, columns: list[int]) -> Iterator[dict[str, Any]]:
    a, b = pair.a, pair.b
    (x, y), groups = aligned([a, b], columns)
    both = np.isfinite(x)
    found = estimate_mean(y - x, groups)
    anova = OneWay(*np.broadcast_arrays(*one_way_anova(x, y)))  # one mixture gives a single NaN
    scored = np.isfinite(np.vstack([a.penalised, b.penalised])[:, columns]).sum(0)
    margin, p = found.margin, found.p
    levels = {k: v for k, v in (a.levels | b.levels).items() if k != pair.between}
    for k in np.flatnonzero(found.n):
        metric, mean = design.metrics[columns[k]], found.mean[k]
        yield {
            "between": pair.between,
            "a": pair.side(a),
            "b": pair.side(b),
            "method": None if pair.between == "method" else a.method,
            **levels,
            "metric": metric,
            "f": anova.f[k],
            "f_crit": anova.f_crit[k],
            "p": anova.p[k],
            "mixtures": int(found.n[k]),
            "mean_a": x[both[:, k], k].mean(),
            "mean_b": y[both[:, k], k].mean(),
            "difference": mean,
            "low": mean - margin[k],
            "high": mean + margin[k],
            "effect_size": mean / found.deviation[k] if found.deviation[k] > 1e-12 * abs(mean) else np.nan,
            "df": found.df[k],
            "p_paired": p[k] if metric != "seconds" else np.nan,  # times are a batch's, not a mixture's
            "failed_a": a.failed,
            "failed_b": b.failed,
            "missing_a": a.missing,
            "missing_b": b.missing,
            "flags": "; ".join(_flags(pair, design.measures[metric], int(scored[k] - 2 * found.n[k]))),
            "cell_a": a.cell,
            "cell_b": b.cell,
        }


def _flags(pair: Pair, measure: Measure, left_out: int) -> Iterator[str]:
    a, b, metric = pair.a, pair.b, measure.name

    def differ(trait: str) -> bool:
        return a.traits.get(trait) != b.traits.get(trait)

    if a.has_one_layout and b.has_one_layout:
        yield "one layout"
    if differ("device" if metric == "seconds" else "mic"):
        yield "different devices" if metric == "seconds" else "different reference microphones"
    if a.method == b.method and pair.between in SCENE_OPTIONS and differ("code_version"):
        yield "different versions of the method"
    if differ("speech_id"):
        yield "different speech"
    if any(True in side.traits.get("outside_assumptions", ()) for side in (a, b)):
        yield "a method is outside its assumptions"
    if measure.moves_with_stft and pair.between in ("method", "window_length", "nfft", "hop"):
        yield "this score's reference moves with the STFT"
    if left_out:
        yield f"{left_out} mixture(s) left out, with no score on one side"
