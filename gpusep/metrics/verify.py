"""Scoring a mixture again with mir_eval, as a check on our own BSS Eval."""

import warnings

import numpy as np

from gpusep.metrics.bss_eval import CEILING_DB
from gpusep.metrics.scorer import Match

TOLERANCE_DB = 1e-4  # up to 50 dB; above that, a fixed share of the energy


def disagreement(match: Match, item: int) -> str | None:
    """What differs, if anything. mir_eval has no score for a silent signal, so none can differ."""
    from mir_eval.separation import bss_eval_sources

    if (match.silent_estimate | match.silent_reference)[item].any():
        return None
    estimate, mics = match.estimate[item].double().cpu().numpy(), match.mic[item].cpu().numpy()
    ours = np.array([values[item].tolist() for values in match.ratios().values()])
    for mic in set(mics):
        reference = match.truth.images[item, :, mic].double().cpu().numpy()
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            *ratios, _ = bss_eval_sources(reference, estimate, compute_permutation=False)
        theirs = np.clip(ratios, -CEILING_DB, CEILING_DB)
        agree = np.abs(ours - theirs) <= TOLERANCE_DB * np.maximum(1, 10 ** (theirs / 10 - 5))
        for ratio, source in np.argwhere(~agree & (mics == mic)):
            name, where = list(match.ratios())[ratio], (ratio, source)
            return f"verify: {name} is {ours[where]:.5f} dB here and {theirs[where]:.5f} dB in mir_eval"
    return None
