"""Which tables a report has, and what it says of each."""

from dataclasses import replace

import pandas as pd

from gpusep.analysis.labels import label
from gpusep.analysis.papers.ebs_training import has_training, quality_curves
from gpusep.analysis.stats.design import Design
from gpusep.analysis.stats.means import summarise, wide_means
from gpusep.analysis.table import Table

TEST_COLUMNS = ["difference", "low", "high", "effect_size", "p_holm", "f", "f_crit", "p", "mixtures", "flags"]


def report_tables(
    design: Design, tests: pd.DataFrame, effects: pd.DataFrame, opinions: pd.DataFrame | None, metric: str
) -> list[Table]:
    means = wide_means(design)
    if "peak_memory_mb" in design.table:
        peaks = design.table.groupby("cell")["peak_memory_mb"].max()
        means["peak_memory_mb"] = [peaks[sample.cell] for sample in design.samples]
    lead = tests["metric"].isin([metric, "mos"]) | (tests["metric"].eq("snr_out") & tests["a"].eq("mask"))
    tables = [
        Table(
            "means",
            "Means",
            "Failed mixtures and missing outputs are not in the means, and are counted beside them. "
            "The CSV file adds 95% intervals.",
            means,
            summarise(design),
        ),
        Table(
            "anova",
            "Comparisons",
            "The difference is b minus a, paired by mixture. Its 95% interval and p_holm allow for shared "
            "talkers and layouts; f, f_crit and p are the one-way ANOVA of Jan, Wang and Wang (2011), "
            "which does not. The CSV file has every metric.",
            tests.loc[lead, ["between", "a", "b", "method", *design.factors, "metric", *TEST_COLUMNS]],
            tests,
        ),
        Table(
            "repeated_measures",
            "Repeated-measures ANOVA",
            f"The swept factors' effects on the last stage's {label(metric)}. "
            "It needs every combination of them.",
            effects[effects["metric"] == metric],
            effects,
        ),
    ]
    if has_training(design.table):
        curves = quality_curves(design.table)
        about = "The p with the best SQC for each number of talkers (the EBS paper's Table 1)."
        tables.append(
            Table("ebs_training", "EBS training", about, curves[curves["best"]].drop(columns="best"), curves)
        )
    if opinions is not None:
        about = (
            "Mean opinion scores, 1 (musical noise clearly audible) to 5 (not audible). "
            "The unit is the listener."
        )
        tables.append(Table("mos", "Listening test", about, opinions))
    return [replace(table, levels=tuple(design.factors)) for table in tables]
