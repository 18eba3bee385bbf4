"""The mean of each cell and stage, with what is missing from it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpusep.analysis.labels import level_text, listed
from gpusep.analysis.stats.design import Design, StageScores, design_of
from gpusep.analysis.stats.pooling import terms
from gpusep.store.columns import SECONDS, STAND_IN

PRINTED_ROWS = 120


def summarise(table: pd.DataFrame | Design, metrics: str | Sequence[str] | None = None) -> pd.DataFrame:
    """The mean of each score over the mixtures, with its 95% interval.

    The interval allows for mixtures sharing talkers and layouts; see docs/statistics.md. WER is pooled
    over words, and counts a failed or missing output as all deletions.

    Args:
        table: A result table, from ``study`` or ``load_results``, or some of its rows.
        metrics: A score's name, or several; by default all.

    Returns:
        A DataFrame with a row for each cell, stage and metric. ``method``, the swept options, ``stage`` and
        ``metric`` say which. ``mean``, ``low`` and ``high`` are of the ``mixtures`` that have a score.
        ``failed`` mixtures, ``missing`` outputs and otherwise ``unscored`` outputs are counted beside
        them. ``penalised``, ``penalised_low`` and ``penalised_high`` score failed and missing outputs as
        the unprocessed microphone, as ``compare`` and the report do.

    Example:
        >>> sweep = {"scene.noise_db": [-20, 0]}
        >>> table = gpusep.study(sweep, {"scene.duration": 1}, method="oracle_wiener", mixtures=8)
        >>> gpusep.summarise(table, "sdr")[["noise_db", "mean", "low", "high", "mixtures"]].round()
           noise_db  mean   low  high  mixtures
        0     -20.0  15.0  10.0  19.0         8
        1       0.0   1.0   0.0   3.0         8
    """
    from gpusep.analysis.stats.clustered import estimate_mean  # keeps SciPy out of a run's start-up

    design, rows = design_of(table), []
    columns = design.columns_of(metrics)
    for sample in design.samples:
        plain = estimate_mean(terms(sample.scores[:, columns], sample.weights[:, columns]), sample.groups)
        penalised = estimate_mean(sample.terms(columns), sample.groups)
        for column, n, mean, margin, its_mean, its_margin in zip(
            columns, plain.n, plain.mean, plain.margin, penalised.mean, penalised.margin, strict=True
        ):
            if n or sample.failed or sample.missing:
                rows.append(
                    {
                        **_described(design, sample),
                        "metric": design.metrics[column],
                        "mean": mean,
                        "low": mean - margin,
                        "high": mean + margin,
                        "mixtures": int(n),
                        "failed": sample.failed,
                        "missing": sample.missing,
                        "unscored": sample.unscored[column],
                        "penalised": its_mean,
                        "penalised_low": its_mean - its_margin,
                        "penalised_high": its_mean + its_margin,
                        "final": sample.final,
                        "cell": sample.cell,
                    }
                )
    return pd.DataFrame(rows)


def wide_means(table: pd.DataFrame | Design) -> pd.DataFrame:
    """One row for each cell and stage, with a column for each metric's penalised mean."""
    design, rows = design_of(table), []
    for sample in design.samples:
        levels = {
            name: level_text(sample.levels[name]) if name in sample.levels else "" for name in design.factors
        }
        rows.append(
            _described(design, sample)
            | levels
            | dict(zip(design.metrics, sample.means, strict=True))
            | {"mixtures": len(sample.mixtures), "failed": sample.failed, "missing": sample.missing}
            | {"unscored": sample.unscored.max(initial=0)}
        )
    means = pd.DataFrame(rows)
    return means if means["unscored"].any() else means.drop(columns="unscored")


def printed_means(table: pd.DataFrame | Design) -> str:
    design = design_of(table)
    means = wide_means(design)
    text = means[:PRINTED_ROWS].to_string(
        index=False, na_rep="-", float_format="{:z.2f}".format, formatters={"seconds": "{:.4f}".format}
    )
    text += f"\n... and {len(means) - PRINTED_ROWS} more rows" if len(means) > PRINTED_ROWS else ""
    partly = (
        metric
        for sample in design.samples
        for metric, count, unscored in zip(
            design.metrics, np.isfinite(sample.scores).sum(0), sample.unscored, strict=True
        )
        if 0 < count < len(sample.mixtures) - sample.failed - sample.missing - unscored
    )
    names = ", ".join(dict.fromkeys(partly))
    notes = [f"Only some of these mixtures were scored by {names}."] * bool(names)
    return "\n".join([text, *notes, *how_failures_count(design), *design.cautions()])


def how_failures_count(design: Design, metrics: Sequence[str] | None = None) -> list[str]:
    """A sentence, if any output failed or is missing."""
    affected = [sample for sample in design.samples if sample.failed or sample.missing]
    ways: dict[str, list[str]] = {}
    for column in design.columns_of(metrics) if affected else []:
        measure = design.measures[design.metrics[column]]
        if (measure == SECONDS and not metrics) or not any(
            np.isfinite(sample.means[column]) for sample in affected
        ):
            continue
        if measure.counts_failures and not measure.floor:  # a floor is of the references, which never fail
            continue
        if measure.counts_failures:
            way = "count as all deletions"
        elif STAND_IN + measure.name in design.table and design.table[STAND_IN + measure.name].notna().any():
            way = "score as the unprocessed microphone"
        else:
            way = "do not count"
        ways.setdefault(way, []).append(measure.label)
    said = "; ".join(f"{way} in {listed(labels)}" for way, labels in ways.items())
    return [f"Failed and missing outputs {said}."] if said else []


def _described(design: Design, sample: StageScores) -> dict[str, object]:
    levels = {name: sample.levels.get(name) for name in design.factors}
    return {"method": sample.method, **levels, "stage": sample.stage}
