"""Paired tests, each corrected within the family of comparisons that answer one question."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.labels import counted
from gpusep.analysis.stats.clustered import KINDS, LEVEL, Groups, estimate_mean, margin
from gpusep.analysis.stats.design import Design, StageScores, aligned
from gpusep.analysis.stats.planning import growth_needed
from gpusep.analysis.stats.pooling import weighted_mean
from gpusep.metrics.declaration import Measure
from gpusep.store.columns import SCENE_OPTIONS, SECONDS

REAL, OPEN, TOO_SMALL, UNTESTED = "real", "not established", "too small to tell", "not tested"
ALSO_CHANGES = "changed with it: "
FEWEST = {"mixture": 6, "talker": 6, "layout": 3}  # from these up, false alarms and power are known
NEEDED = [f"{kind}s_needed" for kind in KINDS]
JUDGEMENT = ("family", "p_holm", "low_holm", "high_holm", "verdict", *NEEDED)
FIGURES = (
    *("metric", "mixtures", "mean_a", "mean_b", "difference", "low", "high", "effect_size", "df", "p_paired"),
    *JUDGEMENT,
    *("failed_a", "failed_b", "missing_a", "missing_b", "flags", "cell_a", "cell_b"),
)


@dataclass(frozen=True)
class Pair:
    between: str  # "stage", "method" or a factor
    a: StageScores
    b: StageScores
    names: tuple[str, str]  # of a and b
    question: Hashable  # the pairs of one question are a family
    chosen_from: int = 1  # the pairs that it was picked from, after seeing their scores


def paired_tests(design: Design, pairs: Iterable[Pair], columns: list[int]) -> pd.DataFrame:
    """A row for each pair and metric that has scores on both sides, indexed by the pair's place."""
    questions: dict[Hashable, int] = {}
    rows = [
        row | {"pair": number, "question": questions.setdefault((pair.between, pair.question), number)}
        for number, pair in enumerate(pairs)
        for row in _tested(pair, design, columns)
    ]
    names = ["between", "a", "b", "method", *design.factors, *FIGURES]
    if not rows:
        return pd.DataFrame(columns=names)
    tests = _with_holms_correction(pd.DataFrame(rows))
    is_small = tests["is_small"] & (tests["metric"] != SECONDS.name)
    tests["verdict"] = np.select(
        [tests["p_holm"] < LEVEL, is_small, tests["p_holm"].isna()], [REAL, TOO_SMALL, UNTESTED], OPEN
    )
    tests[NEEDED] = _sizes_needed(tests[tests["verdict"] == OPEN])
    return tests.set_index("pair").rename_axis(None).reindex(columns=names)


def rounding(measure: Measure, scores: np.ndarray) -> float:
    """Scores that are never further apart than this are the same, computed in single precision."""
    return 1e-4 if measure.unit == "dB" else 1e-6 * np.fmax.reduce(np.abs(scores), initial=0)


def counts(groups: Groups, scored: np.ndarray) -> dict[str, int]:
    """Of the mixtures that are scored, and of their talkers and layouts: 0 where those are not known."""
    members = {kind: len(np.bincount(1 + c[scored].ravel())[1:].nonzero()[0]) for kind, c in groups.items()}
    return dict.fromkeys(KINDS, 0) | {"mixture": int(scored.sum())} | members


def shortages(sizes: dict[str, int], unit: str) -> list[str]:
    """One layout is none: what is found then holds for that layout."""
    return [
        f"only {counted(n, unit if kind == 'mixture' else kind)}"
        for kind, n in sizes.items()
        if (kind == "layout") < n < FEWEST[kind]
    ]


def _tested(pair: Pair, design: Design, columns: list[int]) -> Iterator[dict[str, Any]]:
    a, b = pair.a, pair.b
    (x, y), groups = aligned([a, b], columns)
    least = [rounding(design.measures[design.metrics[c]], x[:, k]) for k, c in enumerate(columns)]
    found = estimate_mean((y - x) * (np.abs(y - x) > least).any(0), groups)
    mean_a, mean_b = (weighted_mean(side, np.ones_like(side)) for side in (x, y))
    scored = np.isfinite(np.vstack([a.penalised[:, columns], b.penalised[:, columns]])).sum(0)
    half_width, p = found.margin, found.p
    levels = {k: v for k, v in (a.levels | b.levels).items() if k != pair.between}
    levels = {k: v for k, v in levels.items() if a.levels.get(k, v) == v}
    for k in np.flatnonzero(found.n):
        metric, mean = design.metrics[columns[k]], found.mean[k]
        sizes = counts(groups, np.isfinite(x[:, k]))
        few, left_out = shortages(sizes, design.unit), int(scored[k] - 2 * found.n[k])
        yield {
            "between": pair.between,
            "a": pair.names[0],
            "b": pair.names[1],
            "method": None if pair.between == "method" else a.method,
            **levels,
            "metric": metric,
            "mixtures": int(found.n[k]),
            "mean_a": mean_a[k],
            "mean_b": mean_b[k],
            "difference": mean,
            "low": mean - half_width[k],
            "high": mean + half_width[k],
            "effect_size": mean / found.deviation[k] if found.deviation[k] > 1e-12 * abs(mean) else np.nan,
            "df": found.df[k],
            "p_paired": p[k] if metric != SECONDS.name else np.nan,  # times are a batch's, not a mixture's
            "failed_a": a.failed,
            "failed_b": b.failed,
            "missing_a": a.missing,
            "missing_b": b.missing,
            "flags": "; ".join([*few, *_flags(pair, design.measures[metric], left_out, design.unit)]),
            "cell_a": a.cell,
            "cell_b": b.cell,
            "chosen_from": pair.chosen_from,
            "is_small": bool(few),
            "variance": found.variance[k],
            "by_kind": (found.parts[:, k], found.part_df[:, k], list(sizes.values())),
        }


def _with_holms_correction(tests: pd.DataFrame) -> pd.DataFrame:
    """Adds p, and the interval at the level at which Holm's procedure tested it, so that the two agree."""
    ranked = tests.dropna(subset="p_paired").sort_values("p_paired")
    families = [ranked["question"], ranked["metric"]]
    size = ranked["chosen_from"].groupby(families).transform("sum")
    left = size - ranked.groupby(families).cumcount()
    p_holm = (left * ranked["p_paired"]).groupby(families).cummax().clip(upper=1)
    # The procedure stops at the first that it cannot reject, and leaves all the rest at that level.
    at_the_stop = left.where(p_holm >= LEVEL).groupby(families).transform("max")
    tests = tests.assign(family=size, p_holm=p_holm, level=LEVEL / left.where(p_holm < LEVEL, at_the_stop))
    half_width = margin(*(tests[name].to_numpy(float) for name in ("variance", "df", "level")))
    return tests.assign(
        family=tests["family"].astype("Int64"),
        low_holm=tests["difference"] - half_width,
        high_holm=tests["difference"] + half_width,
    )


def _sizes_needed(tests: pd.DataFrame) -> pd.DataFrame:
    """To two figures, and only of the kinds that must grow."""
    parts, df, now = np.reshape(tests["by_kind"].tolist(), (-1, 3, len(KINDS))).transpose(1, 2, 0)
    growth = growth_needed(tests["difference"].to_numpy(float), parts, df, tests["level"].to_numpy(float))
    sizes = np.where((growth > 1) & (now > 0), growth * now, np.nan)
    step = 10 ** (np.floor(np.log10(sizes)) - 1).clip(0)
    return pd.DataFrame((np.ceil(sizes / step) * step).T, tests.index, NEEDED).astype("Int64")


def _flags(pair: Pair, measure: Measure, left_out: int, unit: str) -> Iterator[str]:
    a, b, metric = pair.a, pair.b, measure.name

    def differ(trait: str) -> bool:
        return a.traits.get(trait) != b.traits.get(trait)

    if a.has_one_layout and b.has_one_layout:
        yield "one layout"
    if differ("device" if metric == "seconds" else "mic"):
        yield "different devices" if metric == "seconds" else "different reference microphones"
    if a.method == b.method and pair.between in SCENE_OPTIONS and differ("code_version"):
        yield "different versions of the method"
    if a.method == b.method and differ("companions"):
        names = sorted({name for name, _ in a.traits["companions"] ^ b.traits["companions"]})
        yield f"{ALSO_CHANGES}{', '.join(names)}"
    if differ("speech_id"):
        yield "different speech"
    if any(True in side.traits.get("outside_assumptions", ()) for side in (a, b)):
        yield "a method is outside its assumptions"
    if measure.moves_with_stft and pair.between in ("method", "window_length", "nfft", "hop"):
        yield "this score's reference moves with the STFT"
    if left_out:
        yield f"{left_out} {unit}(s) left out, with no score on one side"
