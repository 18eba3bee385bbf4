"""The training phase of EBS: the share of energy, p, that gives the best quality."""

import pandas as pd

from gpusep.errors import InputError

CONDITION = ["mixing", "sources"]


def has_training(table: pd.DataFrame) -> bool:
    if not {*CONDITION, "energy_percent", "sdr", "pesq"} <= set(table):
        return False
    ebs = table[(table["method"] == "ebs") & table["pesq"].notna()]
    return bool((ebs.groupby(CONDITION)["energy_percent"].nunique() > 1).any())


def quality_curves(table: pd.DataFrame) -> pd.DataFrame:
    """Mean SDR, PESQ and time against p, with eq. 6's single quality criterion, SQC.

    The paper takes absolute values, which would reward a negative SDR; here the sign is kept.
    """
    if not has_training(table):
        raise InputError("training must name a run of experiment=ebs_train, with sdr and pesq")
    ebs = table[table["method"] == "ebs"].groupby([*CONDITION, "energy_percent"])
    curves = ebs[["sdr", "pesq", "seconds", "selected_bins"]].mean().reset_index()
    best = curves.groupby(CONDITION)[["sdr", "pesq"]].transform("max").abs()
    curves["sqc"] = 0.5 * (curves["pesq"] / best["pesq"] + curves["sdr"] / best["sdr"])
    curves["best"] = curves.index.isin(curves.dropna().groupby(CONDITION)["sqc"].idxmax())
    return curves


def best_energy_percent(table: pd.DataFrame, sources: int, mixing: str) -> float:
    curves = quality_curves(table)
    best = curves[curves["best"] & (curves["sources"] == sources) & (curves["mixing"] == mixing)]
    if best.empty:
        raise InputError(f"the training run has no cells with {sources} sources and mixing={mixing}")
    return float(best["energy_percent"].iloc[0])
