"""The training phase of EBS: the share of energy, p, that gives the best quality."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from gpusep.analysis.table import Table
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


def training_tables(table: pd.DataFrame) -> Iterator[Table]:
    if has_training(table):
        curves = quality_curves(table)
        about = "The p with the best SQC for each number of talkers (the EBS paper's Table 1)."
        yield Table(
            "ebs_training", "EBS training", about, curves[curves["best"]].drop(columns="best"), curves
        )


def trained_percent(training: pd.DataFrame, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The test phase: ``ebs`` takes the p that training chose, unless it is given one."""
    if spec["method"] != "ebs" or spec.get("method.energy_percent") is not None:
        return {}
    curves, sources, mixing = (
        quality_curves(training),
        spec["scene.sources"],
        spec.get("scene.mixing", "time"),
    )
    best = curves[curves["best"] & (curves["sources"] == sources) & (curves["mixing"] == mixing)]
    if best.empty:
        raise InputError(f"the training run has no cells with {sources} sources and mixing={mixing}")
    return {"method.energy_percent": float(best["energy_percent"].iloc[0])}
