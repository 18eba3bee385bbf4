"""How large a study would have to be to establish a difference of the size that was seen."""

import numpy as np
from scipy import special

from gpusep.analysis.stats.clustered import combined, margin

POWER = 0.8
GROWTHS = np.array([1.5, 2, 3, 4, 6, 8, 12, 16, 25, 40, 60, 100])
# Which of mixtures, talkers and layouts grow, the easiest first: more talkers need another corpus.
PLANS = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], bool)
WORTH_THE_EASE = 2  # an easier plan may need this many times the mixtures of the smallest


def growth_needed(difference: np.ndarray, parts: np.ndarray, df: np.ndarray, level: np.ndarray) -> np.ndarray:
    """By what factor each kind must grow, ``(kind, test)``; NaN where a hundredfold would not do.

    ``parts`` and ``df`` are ``(kind, test)``, as an ``Estimate`` has them.
    """
    factors = np.where(PLANS.T[..., None], GROWTHS, 1)  # (kind, plan, growth)
    clipped = parts.clip(0)
    then = clipped[:, None, None] / factors[..., None]  # (kind, plan, growth, test)
    then_df = (df[:, None, None] + 1) * factors[..., None] - 1
    variance, pooled_df = combined(then, then_df, then[0])
    detectable = margin(variance, pooled_df, level) + special.stdtrit(pooled_df, POWER) * np.sqrt(variance)

    least = np.where(detectable <= np.abs(difference), GROWTHS[:, None], np.inf).min(1)  # (plan, test)
    plan = (least <= WORTH_THE_EASE * least.min(0)).argmax(0)
    growth = np.take_along_axis(least, plan[None], 0)
    return np.where(np.isfinite(growth), np.where(PLANS[plan].T, growth, 1), np.nan)
