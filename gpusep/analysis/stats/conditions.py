"""How scores vary from mixture to mixture: their spread, the worst, and with what each mixture drew."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.design import StageScores
from gpusep.analysis.stats.pooling import terms
from gpusep.analysis.stats.ranking import Ranking

DRAWN = (
    *("rt60_drawn", "noise_db_drawn", "overlap_drawn", "angle_between"),
    *("level_db_drawn", "distance_drawn", "speed_drawn"),
)
QUANTILES = {"least": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "greatest": 1}
WORST_NAMED = 3
MOST_BINS, FEWEST_IN_A_BIN = 5, 8


def spreads(ranking: Ranking) -> pd.DataFrame:
    """The quantiles of each method's single mixtures, and the numbers of its worst."""
    rows = []
    for described, sample in _each(ranking):
        scores = pd.Series(sample.penalised[:, ranking.column], sample.mixtures).dropna()
        worst = (ranking.measure.sign * scores).nsmallest(WORST_NAMED).index
        named = "lowest mixtures" if ranking.measure.higher_is_better is None else "worst mixtures"
        quantiles = dict(zip(QUANTILES, scores.quantile(list(QUANTILES.values())), strict=True))
        rows.append(described | quantiles | {named: ", ".join(f"no. {k}" for k in worst)})
    return pd.DataFrame(rows)


def by_drawn(ranking: Ranking) -> pd.DataFrame:
    """Each method's mean in bins of about equally many mixtures, for each fact that varies among them."""
    table, rows = ranking.design.table, []
    for fact in (name for name in DRAWN if name in table):
        # The mean over a mixture's talkers, rounded so that equal values stay equal.
        drawn = table[fact].astype(float).groupby([table["cell"], table["mixture"]]).mean().round(9)
        for described, sample in _each(ranking):
            bins = _bins(drawn[sample.cell].reindex(sample.mixtures), sample, ranking.column)
            rows += [{"drawn": fact, **described, **one} for one in bins]
    return pd.DataFrame(rows)


def _bins(values: pd.Series, sample: StageScores, column: int) -> Iterator[dict[str, Any]]:
    if (count := min(MOST_BINS, values.count() // FEWEST_IN_A_BIN, values.nunique())) < 2:
        return
    cuts = np.unique(values.quantile(np.linspace(0, 1, count + 1)[1:-1]))
    place = np.where(values.notna(), np.searchsorted(cuts[cuts < values.max()], values), np.nan)
    bins = values.groupby(place).agg(["min", "mean", "max"])
    scores = np.where(place[:, None] == bins.index.to_numpy(), sample.penalised[:, [column]], np.nan)
    found = estimate_mean(terms(scores, sample.weights[:, [column] * len(bins)]), sample.groups)
    for k in np.flatnonzero(found.n) if len(bins) > 1 else []:
        mean, margin = found.mean[k], found.margin[k]
        span = dict(zip(("from", "centre", "to"), bins.iloc[k], strict=True))
        yield span | {"mean": mean, "low": mean - margin, "high": mean + margin, "mixtures": found.n[k]}


def _each(ranking: Ranking) -> Iterator[tuple[dict[str, Any], StageScores]]:
    for condition in ranking.conditions:
        for name, sample in ranking.columns[condition].items():
            if sample.is_scored(ranking.column):
                yield {"condition": condition or None, "method": name}, sample
