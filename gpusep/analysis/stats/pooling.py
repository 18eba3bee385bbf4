"""Means in which values weigh unequally, as the error rates of utterances do by their words."""

import numpy as np


def weighted_mean(values: np.ndarray, weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """NaNs are left out."""
    weights = np.where(np.isfinite(values), weights, 0)
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(axis) / weights.sum(axis)


def terms(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values ``(mixture, metric)`` whose plain mean is the weighted mean, and varies as that does.

    This is the linearisation of a ratio estimator, so intervals and tests of
    plain means hold for it. With equal weights, they are the values themselves.
    """
    relative = weights / weighted_mean(np.where(np.isfinite(values), weights, np.nan), np.ones_like(weights))
    return values + (relative - 1) * (values - weighted_mean(values, weights))
