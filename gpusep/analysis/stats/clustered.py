"""The uncertainty of a mean over mixtures that share talkers and layouts.

The model is that a mixture's value is a common mean, plus the average effect of its talkers, plus
that of its layout, plus noise of its own. The three variances are estimated by the method of
moments (Rao's MINQUE with no prior weights), in time linear in the mixtures. With nothing shared,
this is Student's t. docs/statistics.md gives its false alarms and its power.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse, special

LEVEL = 0.05
KINDS = ("mixture", "talker", "layout")
# Of the variance that independent mixtures would give. In simulation, less lets false alarms pass 8%
# with six talkers, and more loses power with six layouts.
LEAST_SHARE = 0.8

Groups = Mapping[str, np.ndarray]  # the codes (mixture, source) of talkers and of layouts; -1 is unknown


@dataclass(frozen=True)
class Estimate:
    """Each field ends in an axis over the columns of the values."""

    n: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # between mixtures
    variance: np.ndarray  # of the mean
    df: np.ndarray
    parts: np.ndarray  # (kind, column): what each of KINDS adds to that variance, which may be negative
    part_df: np.ndarray  # (kind, column): infinite for a kind that cannot be told from the rest

    @property
    def margin(self) -> np.ndarray:
        return margin(self.variance, self.df)

    @property
    def p(self) -> np.ndarray:
        """Two-sided, against a true mean of zero."""
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where(self.mean == 0, 0, np.abs(self.mean) / np.sqrt(self.variance))
        return 2 * special.stdtr(self.df, -t)


def margin(variance: np.ndarray, df: np.ndarray, level: float | np.ndarray = LEVEL) -> np.ndarray:
    """Half the width of the interval."""
    return special.stdtrit(df, 1 - level / 2) * np.sqrt(variance)


def estimate_mean(values: np.ndarray, groups: Groups) -> Estimate:
    """For ``values`` ``(mixture, column)``, without their NaNs."""
    n, (mean, deviation) = np.isfinite(values).sum(0), np.full((2, values.shape[1]), np.nan)
    parts, part_df = np.full((2, len(KINDS), values.shape[1]), np.nan)
    columns_with: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(n).tolist():
        columns_with.setdefault(np.isfinite(values[:, column]).tobytes(), []).append(column)
    for pattern, columns in columns_with.items():
        present = np.frombuffer(pattern, bool)
        x = values[present][:, columns]
        mean[columns] = x.mean(0)
        if len(x) > 1:
            codes = ((kind, codes[present].astype(np.int64).tobytes()) for kind, codes in groups.items())
            sharing = _sharing(len(x), *codes)
            deviation[columns] = x.std(0, ddof=1)
            parts[:, columns], part_df[:, columns] = sharing.parts(x - x.mean(0)), sharing.df[:, None]
    return Estimate(n, mean, deviation, *combined(parts, part_df, deviation**2 / n), parts, part_df)


def combined(parts: np.ndarray, df: np.ndarray, independent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of a mean and its degrees of freedom, from those of each kind, ``(kind, ...)``.

    The parts are summed before any is clipped, since clipping each inflates the sum. The degrees of
    freedom are a harmonic mean of the groups', after Cochran and Cox, that leans to the group with the
    larger mean square and the fewer members. No interval is narrower than Student's.
    """
    noise = parts[0].clip(0)
    of_groups = np.maximum(parts[1:], -noise)  # a mean square is never negative
    variance = np.maximum(parts[0] + of_groups.sum(0), LEAST_SHARE * independent)
    mean_squares = of_groups + noise + np.finfo(float).eps * independent
    weights = mean_squares / df[1:]
    with np.errstate(invalid="ignore", divide="ignore"):
        pooled = weights.sum(0) / (weights / df[1:]).sum(0)
    pooled = np.where(df.min(0) < 2, 1, pooled)  # two layouts agree by chance too often to be believed
    is_wider = margin(variance, pooled) > margin(independent, df[0])
    return np.where(is_wider, variance, independent), np.where(is_wider, pooled, df[0])


class Sharing:
    """Who shares what among n mixtures: all that the estimate needs besides their values."""

    def __init__(self, n: int, groups: Groups) -> None:
        Z = [sparse.eye_array(n, format="csr"), *map(_membership, groups.values())]
        expected, told_apart = _expected_squares(Z), [0]
        for k in range(1, len(Z)):
            # A group that all mixtures share alike, or that none shares, cannot be told from the rest.
            with_it = [*told_apart, k]
            if np.linalg.matrix_rank(expected[np.ix_(with_it, with_it)], tol=1e-7 * n) == len(with_it):
                told_apart = with_it
        Z = [Z[k] for k in told_apart]
        self.kinds = [KINDS.index(("mixture", *groups)[k]) for k in told_apart]
        self.transposed = [one.T.tocsr() for one in Z]
        self.solver = np.linalg.inv(expected[np.ix_(told_apart, told_apart)])
        # What a unit of each variance adds to the mean's: one over the effective number of members.
        self.share = np.array([np.square(one.sum(0)).sum() / n**2 for one in Z])[:, None]
        # A talker is only ever heard among s, and so tells less. Simulation puts that at √s.
        self.df = np.full(len(KINDS), np.inf)
        self.df[self.kinds] = np.clip([(one.shape[1] - 1) / np.sqrt(one.nnz / n) for one in Z], 1, n - 1)

    def parts(self, residuals: np.ndarray) -> np.ndarray:
        squares = np.array([np.square(Zt @ residuals).sum(0) for Zt in self.transposed])
        parts = np.zeros((len(KINDS), residuals.shape[1]))
        parts[self.kinds] = self.share * (self.solver @ squares)
        return parts


@lru_cache(maxsize=64)
def _sharing(n: int, *groups: tuple[str, bytes]) -> Sharing:
    return Sharing(n, {kind: np.frombuffer(codes, np.int64).reshape(n, -1) for kind, codes in groups})


def _membership(codes: np.ndarray) -> sparse.csr_array:
    rows, places = np.nonzero(codes >= 0)
    members, columns = np.unique(codes[rows, places], return_inverse=True)
    weights = np.full(len(rows), 1 / codes.shape[1])
    return sparse.csr_array((weights, (rows, columns)), shape=(len(codes), len(members)))


def _expected_squares(Z: list[sparse.csr_array]) -> np.ndarray:
    """Entry i, j is what a unit of variance j adds to ``‖Z_iᵀ r‖²``: ``‖Z_iᵀ (I − 11ᵀ/n) Z_j‖²``."""
    n, sums = Z[0].shape[0], [one.sum(0) for one in Z]
    expected = np.empty((len(Z), len(Z)))
    for i, j in combinations_with_replacement(range(len(Z)), 2):
        a, b, gram = sums[i], sums[j], Z[i].T @ Z[j]
        entry = np.square(gram.data).sum() - 2 * a @ (gram @ b) / n + (a @ a) * (b @ b) / n**2
        expected[i, j] = expected[j, i] = entry
    return expected
