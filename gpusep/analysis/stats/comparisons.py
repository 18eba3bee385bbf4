"""Paired comparisons between stages, between methods, and between the levels of a factor."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, product
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.labels import level_order, level_text, levels_text
from gpusep.analysis.stats.anova import one_way_anova
from gpusep.analysis.stats.design import (
    Design,
    StageScores,
    aligned,
    averaged,
    design_of,
    grouped,
    shared_levels,
)
from gpusep.analysis.stats.paired import Pair, paired_tests
from gpusep.analysis.stats.settings import best_first, merit_by
from gpusep.errors import unknown

UNORDERED = ("beamformer",)  # factors whose levels are all neighbours, as methods are


def compare(
    table: pd.DataFrame | Design, metrics: str | Sequence[str] | None = None, against: str | None = None
) -> pd.DataFrame:
    """Test the differences between methods, consecutive stages, and neighbouring values of a swept option.

    The tests are paired by mixture, and allow for the talkers and layouts that mixtures share.

    Args:
        table: A result table, from ``study`` or ``load_results``, or some of its rows.
        metrics: A score's name, or several; by default all.
        against: A method. It is then compared, as ``b``, with each other one, and those are not compared
            among themselves.

    Returns:
        A DataFrame with a row for each comparison and metric. ``difference`` is the mean of ``b`` minus
        ``a``. Draw conclusions from ``verdict``, which agrees with ``p_holm``, ``low_holm`` and
        ``high_holm``: p and the interval after Holm's correction. ``f``, ``f_crit`` and ``p`` are a one-way
        ANOVA's, which takes the mixtures for independent. docs/statistics.md has all the columns.

    Example:
        >>> sweep = {"method": ["unprocessed", "oracle_wiener"]}
        >>> table = gpusep.study(sweep, {"scene.duration": 1}, mixtures=8)
        >>> gpusep.compare(table, "sdr")[["a", "b", "difference", "verdict"]].round()
                     a              b  difference verdict
        0  unprocessed  oracle_wiener        16.0    real
    """
    design = design_of(table)
    if against not in (None, *design.method_factors):
        raise unknown("method", against, design.method_factors)
    columns = design.columns_of(metrics)
    pairs = [*_stages(design), *_methods(design, against), *_neighbours(design)]
    tests = paired_tests(design, pairs, columns)
    anovas = [one_way_anova(*aligned([pair.a, pair.b], columns)[0]) for pair in pairs]
    place = tests.index.to_numpy(int), pd.Index(design.metrics)[columns].get_indexer_for(tests["metric"])
    for k, name in enumerate(("f", "f_crit", "p")):
        values = np.reshape([anova[k] for anova in anovas], (-1, len(columns)))
        tests.insert(tests.columns.get_loc("mixtures"), name, values[place])
    return tests.reset_index(drop=True)


def trends(design: Design, metric: str) -> pd.DataFrame:
    """For each factor and method, the levels with its lowest and highest means.

    Along a factor of the scene, the method is at its best setting. ``where`` names the other factors that
    have one level; the rest are averaged over.
    """
    column, pairs, described = design.metrics.index(metric), [], []
    working = [s for s in design.last_stages(metric) if s.is_scored(column)]
    for factor, own in product(design.factors, grouped(working, lambda s: s.method).values()):
        is_of_scene = factor in design.scene_factors
        lines = lines_along(
            factor, best_first(design, own, merit_by(design, metric))[0] if is_of_scene else own
        )
        levels = [sample.levels[factor] for sample in max(lines, key=len, default=[])]
        full = [line for line in lines if [sample.levels[factor] for sample in line] == levels]
        curve = [averaged(samples) for samples in zip(*full, strict=True)]
        means = np.array([sample.means[column] for sample in curve])
        if curve and np.isfinite(means).all():
            first, last = sorted(np.argsort(means, kind="stable")[[0, -1]])
            names = level_text(levels[first]), level_text(levels[last])
            pairs.append(Pair(factor, curve[first], curve[last], names, own[0].method, comb(len(curve), 2)))
            where = shared_levels([curve[first], curve[last]])
            described.append((levels_text(where), abs(np.sign(np.diff(means)).sum()) == len(means) - 1))
    tests = paired_tests(design, pairs, [column])
    return tests.join(pd.DataFrame(described, columns=["where", "steady"])).reset_index(drop=True)


def _stages(design: Design) -> Iterator[Pair]:
    """The question: in which conditions and settings does this stage of this method help?"""
    stages = [pair for some in grouped(design.samples, lambda s: s.cell).values() for pair in pairwise(some)]
    for a, b in sorted(stages, key=lambda pair: not pair[1].final):
        yield Pair("stage", a, b, (a.stage, b.stage), (a.method, a.stage, b.stage))


def _methods(design: Design, against: str | None) -> Iterator[Pair]:
    """The question: which methods differ in this condition?"""
    finals = (sample for sample in design.samples if sample.final)
    for condition, there in grouped(finals, lambda s: levels_text(design.condition_of(s))).items():
        methods = sorted(grouped(there, lambda s: s.method).items(), key=lambda item: item[0] == against)
        for (first, of_first), (second, of_second) in combinations(methods, 2):
            for a, b in product(of_first, of_second) if against in (None, second) else []:
                if all(a.levels[k] == b.levels[k] for k in a.levels.keys() & b.levels.keys()):
                    yield Pair("method", a, b, (first, second), condition)


def _neighbours(design: Design) -> Iterator[Pair]:
    """The question: where along this curve does the score change?"""
    finals = [sample for sample in design.samples if sample.final]
    for factor in design.factors:
        curve_of: dict[tuple[StageScores, ...], int] = {}
        for number, line in enumerate(lines_along(factor, finals)):
            for pair in combinations(line, 2) if factor in UNORDERED else pairwise(line):
                curve_of.setdefault(pair, number)
        for (a, b), number in curve_of.items():
            yield Pair(factor, a, b, (level_text(a.levels[factor]), level_text(b.levels[factor])), number)


def lines_along(factor: str, samples: list[StageScores]) -> list[list[StageScores]]:
    """The runs of samples that differ in this factor alone, each in its order."""

    def rest(sample: StageScores) -> frozenset[tuple[str, Any]]:
        others = {name: level for name, level in sample.levels.items() if name != factor}
        return frozenset({**others, "method": sample.method, "stage": sample.stage}.items())

    alike = grouped((sample for sample in samples if factor in sample.levels), rest)
    # Where an option has no effect, as wpe_taps with WPE off, one sample stands for all its levels.
    most = {dict(key)["method"]: len(key) for key in sorted(alike, key=len)}
    for key in [key for key in alike if len(key) < most[dict(key)["method"]]]:
        if fuller := [other for other in alike if key < other]:
            for other in fuller:
                alike[other] = alike[other] + alike[key]
            del alike[key]
    lines = alike.values()
    return [sorted(line, key=lambda s: level_order(s.levels[factor])) for line in lines if len(line) > 1]
