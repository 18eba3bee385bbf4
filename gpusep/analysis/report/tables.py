"""Which tables a report has, and what it says of each."""

from dataclasses import replace

import pandas as pd

from gpusep.analysis.papers import paper_tables, paper_tests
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
    lead = tests["metric"].isin([metric, "mos"]) | paper_tests(tests)
    tables = [
        Table(
            "means",
            "Means",
            "Failed mixtures and missing outputs are not in the means, and are counted beside them. "
            "The CSV file adds 95% intervals. " + " ".join(design.cautions()),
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
            f"The swept factors' effects on the last stage's {design.measures[metric].label}. "
            "It needs every combination of them.",
            effects[effects["metric"] == metric],
            effects,
        ),
        *paper_tables(design),
    ]
    if opinions is not None:
        about = (
            "Mean opinion scores, 1 (musical noise clearly audible) to 5 (not audible). "
            "The unit is the listener."
        )
        tables.append(Table("mos", "Listening test", about, opinions))
    formats = {name: measure.format for name, measure in design.measures.items()}
    formats |= dict.fromkeys(design.factors, "g")  # as they were typed
    return [replace(table, formats=formats) for table in tables]
