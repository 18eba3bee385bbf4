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
    """The plain one-way ANOVA, as the multistage paper uses it.

    It takes all values for independent, which the mixtures of a study are not. For those, use ``compare``.

    Args:
        groups: Two or more arrays ``(unit, ...)``, with a row for each mixture or listener. Each place
            along the other axes is tested by itself. NaNs are left out.

    Returns:
        A named tuple of ``f``, ``f_crit`` (F's critical value at 5%) and ``p``, each ``(...)``.

    Example:
        >>> f, f_crit, p = gpusep.one_way_anova([1, 2, 3], [4, 5, 6])
        >>> print(f"F = {f:.1f}, critical value {f_crit:.1f}, p = {p:.3f}")
        F = 13.5, critical value 7.7, p = 0.021
    """
    values = [np.asarray(group, float) for group in groups]
    df_within = sum(np.isfinite(group).sum(0) for group in values) - len(values)
    with warnings.catch_warnings(action="ignore"):  # constant or tiny groups give NaN, and say so
        f, p = stats.f_oneway(*values, nan_policy="omit")
    found = np.where(np.isinf(f), np.nan, f), special.fdtri(len(values) - 1, df_within, 1 - LEVEL), p
    return OneWay(*(part[()] for part in np.broadcast_arrays(*found)))  # of one unit, SciPy gives one NaN


def repeated_measures_anova(
    table: pd.DataFrame | Design, metrics: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Test which swept options affect a score, and which two interact, with the mixture as the subject.

    It uses each method's last stage. If all methods ran on one full grid of the swept options, the method
    is a factor too; otherwise each method with a full grid is analysed alone. The error terms allow for
    shared talkers and layouts.

    Args:
        table: A result table, from ``study`` or ``load_results``, or some of its rows.
        metrics: A score's name, or several; by default all but ``seconds``.

    Returns:
        A DataFrame with a row for each ``method`` (``"all"`` where it is a factor), ``effect`` and
        ``metric``, with ``f``, ``p`` and the number of ``mixtures``. ``df_effect`` and ``df_error`` carry
        Greenhouse and Geisser's correction, ``epsilon``.

    Example:
        >>> sweep = {"method": ["unprocessed", "oracle_wiener"], "scene.noise_db": [-20, 0]}
        >>> table = gpusep.study(sweep, {"scene.duration": 1}, mixtures=8)
        >>> gpusep.repeated_measures_anova(table, "sdr")["effect"].tolist()
        ['method', 'noise_db', 'method × noise_db']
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
