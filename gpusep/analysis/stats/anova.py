"""The paper's one-way ANOVA, and a repeated-measures ANOVA over the swept factors."""

import warnings
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from gpusep.analysis.stats.clustered import LEVEL, estimate_mean
from gpusep.analysis.stats.design import Design, StageScores, aligned, design_of

COLUMNS = ["method", "effect", "metric", "f", "df_effect", "df_error", "epsilon", "p", "mixtures"]


class OneWay(NamedTuple):
    f: np.ndarray
    f_crit: np.ndarray
    p: np.ndarray


def one_way_anova(*groups: np.ndarray) -> OneWay:
    """F, its critical value at 5% and p, for groups ``(unit, ...)``. NaNs are left out."""
    values = [np.asarray(group, float) for group in groups]
    df_within = sum(np.isfinite(group).sum(0) for group in values) - len(values)
    with warnings.catch_warnings(action="ignore"):  # constant or tiny groups give NaN, and say so
        f, p = stats.f_oneway(*values, nan_policy="omit")
    found = np.where(np.isinf(f), np.nan, f), special.fdtri(len(values) - 1, df_within, 1 - LEVEL), p
    return OneWay(*(part[()] for part in np.broadcast_arrays(*found)))  # of one unit, SciPy gives one NaN


def repeated_measures_anova(
    table: pd.DataFrame | Design, metrics: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Main effects and two-way interactions on the last stage, with the mixture as the subject.

    Where methods share one full grid of factors, the method is a factor too; otherwise each method
    with a full grid is analysed alone. The error terms allow for shared talkers and layouts, and the
    degrees of freedom carry Greenhouse and Geisser's correction, ``epsilon``.
    """
    design = design_of(table)
    columns = design.columns_of(metrics or [name for name in design.metrics if name != "seconds"])
    finals = [sample for sample in design.samples if sample.final]
    by_method = {method: [s for s in finals if s.method == method] for method in design.method_factors}
    rows = []
    for method, samples in ({"all": finals} if len(by_method) > 1 and _grid(finals) else by_method).items():
        if grid := _grid(samples):
            for column in columns:
                described = {"method": method, "metric": design.metrics[column]}
                rows += [described | effect for effect in _effects(*grid, column)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _grid(samples: list[StageScores]) -> tuple[dict[str, int], list[StageScores]] | None:
    """The size of each factor, and the samples in row-major order, if every combination is there."""
    where = [{"method": sample.method, **sample.levels} for sample in samples]
    if not where or any(place.keys() != where[0].keys() for place in where):
        return None
    levels = {name: list(dict.fromkeys(place[name] for place in where)) for name in where[0]}
    levels = {name: values for name, values in levels.items() if len(values) > 1}
    at = {tuple(place[name] for name in levels): s for place, s in zip(where, samples, strict=True)}
    sizes = {name: len(values) for name, values in levels.items()}
    if not levels or len(at) != np.prod(list(sizes.values()), dtype=float):
        return None
    return sizes, [at[place] for place in product(*levels.values())]


def _effects(sizes: dict[str, int], samples: list[StageScores], column: int) -> Iterator[dict[str, Any]]:
    scores, groups = aligned(samples, [column])
    complete = np.isfinite(scores).all((0, 2))
    y, groups = scores[:, complete, 0].T, {k: codes[complete] for k, codes in groups.items()}
    for effect in [*combinations(sizes, 1), *combinations(sizes, 2)] if len(y) > 2 else []:
        bases = (linalg.helmert(size, full=True) for size in sizes.values())
        parts = (basis[1:] if name in effect else basis[:1] for name, basis in zip(sizes, bases, strict=True))
        contrasts = y @ reduce(np.kron, parts).T
        found = estimate_mean(contrasts, groups)
        spread, q = np.atleast_2d(np.cov(contrasts.T)), contrasts.shape[1]
        if np.trace(spread) < 1e-20 * np.square(y).mean() or not y.any():
            continue  # the factor does not touch this score
        epsilon = np.trace(spread) ** 2 / (q * np.square(spread).sum())
        f = np.square(found.mean).sum() / found.variance.sum()
        df_effect, df_error = (q * epsilon, q * epsilon * np.average(found.df, weights=found.variance))
        yield {
            "effect": " × ".join(effect),
            "f": f,
            "df_effect": df_effect,
            "df_error": df_error,
            "epsilon": epsilon,
            "p": special.fdtrc(df_effect, df_error, f),
            "mixtures": len(y),
        }
