"""The training phase of EBS: the share of energy, p, that gives the best quality."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.stats.design import Design
from gpusep.analysis.stats.settings import Merit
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


def sqc_criterion(design: Design, cell: Mapping[str, Any]) -> tuple[str, Merit] | None:
    """For ``ebs``, whose p depends on the number of talkers, after a training phase like the paper's."""
    if cell["method"] != "ebs" or not has_training(design.table):
        return None
    curves, sources, mixing = quality_curves(design.table), cell["sources"], cell.get("mixing", "time")
    curve = curves[(curves["sources"] == sources) & (curves["mixing"] == mixing)].dropna(subset="sqc")
    if curve.empty:
        raise InputError(f"the training run has no cells with {sources} sources and mixing={mixing}")
    sqc = (
        design.cells["energy_percent"]
        .map(curve.set_index("energy_percent")["sqc"])
        .astype(float)
        .fillna(-np.inf)
    )
    return "SQC", lambda sample: sqc[sample.cell]
