"""The uncertainty of a mean over mixtures that share talkers and layouts.

The model is that a mixture's value is a common mean, plus the average effect of its talkers, plus
that of its layout, plus noise of its own. The three variances are estimated by the method of
moments (Rao's MINQUE with no prior weights), in time linear in the mixtures, and the degrees of
freedom by Satterthwaite's rule. With nothing shared, this is Student's t.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse, special

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """Each field has an entry for each column of the values."""

    n: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # between mixtures
    variance: np.ndarray  # of the mean
    df: np.ndarray

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return special.stdtrit(self.df, 1 - LEVEL / 2) * np.sqrt(self.variance)

    @property
    def p(self) -> np.ndarray:
        """Two-sided, against a true mean of zero."""
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where(self.mean == 0, 0, np.abs(self.mean) / np.sqrt(self.variance))
        return 2 * special.stdtr(self.df, -t)


def estimate_mean(values: np.ndarray, groups: list[np.ndarray]) -> Estimate:
    """For ``values`` ``(mixture, column)``; each group holds codes ``(mixture, member)``, or -1."""
    fields = np.full((5, values.shape[1]), np.nan)
    columns_with: dict[bytes, list[int]] = {}
    for column, present in enumerate(np.isfinite(values).T):
        columns_with.setdefault(present.tobytes(), []).append(column)
    for pattern, columns in columns_with.items():
        present = np.frombuffer(pattern, bool)
        x, n = values[present][:, columns], int(present.sum())
        fields[0, columns] = n
        if n > 0:
            fields[1, columns] = x.mean(0)
        if n > 1:
            sharing = _sharing(n, *(codes[present].astype(np.int64).tobytes() for codes in groups))
            fields[2:, columns] = x.std(0, ddof=1), *sharing.variance_and_df(x - x.mean(0))
    return Estimate(*fields)


class Sharing:
    """Who shares what among n mixtures: all that the estimate needs besides their values."""

    def __init__(self, n: int, groups: list[np.ndarray]) -> None:
        self.n = n
        self.Z = [sparse.eye_array(n, format="csr")]
        for codes in groups:
            candidates = [*self.Z, _membership(codes)]
            # A group that all mixtures share alike, or that none shares, cannot be told from the rest.
            if np.linalg.matrix_rank(_expected_squares(candidates), tol=1e-7 * n) == len(candidates):
                self.Z = candidates
        self.solver = np.linalg.inv(_expected_squares(self.Z))
        # What a unit of each variance adds to the mean's: one over the effective number of members.
        self.share = np.array([np.square(Z.sum(0)).sum() / n**2 for Z in self.Z])[:, None]
        self.df = np.array([Z.shape[1] - 1 for Z in self.Z])[:, None]

    def variance_and_df(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.array([np.square(Z.T @ residuals).sum(0) for Z in self.Z])
        parts = self.share * (self.solver @ squares).clip(0)
        independent = squares[0] / (self.n * (self.n - 1))
        variance = np.maximum(parts.sum(0), independent)
        # A group's part is known only through its mean square, which holds the noise too.
        mean_squares = np.vstack([parts[:1], parts[1:] + parts[0]])
        with np.errstate(invalid="ignore", divide="ignore"):
            df = variance**2 / (mean_squares**2 / self.df).sum(0)
        return variance, np.nan_to_num(df, nan=self.n).clip(min(self.df.min(), self.n - 1), self.n - 1)


@lru_cache(maxsize=16)
def _sharing(n: int, *codes: bytes) -> Sharing:
    return Sharing(n, [np.frombuffer(group, np.int64).reshape(n, -1) for group in codes])


def _membership(codes: np.ndarray) -> sparse.csr_array:
    rows, places = np.nonzero(codes >= 0)
    members, columns = np.unique(codes[rows, places], return_inverse=True)
    weights = np.full(len(rows), 1 / codes.shape[1])
    return sparse.csr_array((weights, (rows, columns)), shape=(len(codes), len(members)))


def _expected_squares(Z: list[sparse.csr_array]) -> np.ndarray:
    """Entry i, j is what a unit of variance j adds to ``‖Z_iᵀ r‖²``: ``‖Z_iᵀ (I − 11ᵀ/n) Z_j‖²``."""

    def entry(A: sparse.csr_array, B: sparse.csr_array) -> float:
        a, b, gram, n = A.sum(0), B.sum(0), A.T @ B, A.shape[0]
        return np.square(gram.data).sum() - 2 * a @ (gram @ b) / n + (a @ a) * (b @ b) / n**2

    return np.array([[entry(A, B) for B in Z] for A in Z])
