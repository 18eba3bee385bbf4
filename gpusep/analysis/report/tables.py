"""Which tables a report has, and what it says of each."""

from dataclasses import replace

import pandas as pd

from gpusep.analysis.listening.opinions import Opinions
from gpusep.analysis.papers import paper_tables, paper_tests
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.stats.conditions import QUANTILES, spreads
from gpusep.analysis.stats.means import how_failures_count, summarise, wide_means
from gpusep.analysis.table import DIFFERENCES, Table

VERDICT = [*DIFFERENCES, "p_holm", "verdict"]
IN_THE_SCORES_UNIT = ("mean", "low", "high", "mean_a", "mean_b", *DIFFERENCES, *QUANTILES)
CORRECTED = (
    "Tests are paired by mixture and allow for shared talkers and layouts. low_holm to high_holm is the 95% "
    "interval, widened by the same correction as p_holm."
)


def report_tables(found: Findings, drawn: pd.DataFrame, opinions: Opinions | None) -> list[Table]:
    design, measure, label = found.design, found.measure, found.measure.label
    studies = [found, *([opinions.findings] if opinions and opinions.findings else [])]
    ranking = _joined([ranking.table for study in studies for ranking in study.rankings])
    tests, trends = _joined([s.tests for s in studies]), _joined([s.trends for s in studies])
    effects = _joined([study.effects for study in studies])
    compared = ["between", "a", "b", "method", *design.factors, "metric"]
    tables = [
        Table(
            "ranking",
            "Tests behind the table",
            f"The difference is the method under against, minus that of the row. {CORRECTED}",
            ranking[["condition", "method", "metric", "mean", "low", "high", "against", *VERDICT]],
            ranking,
        ),
        Table(
            "trends",
            "What each factor changes",
            f"Its levels with the lowest and the highest {label}, averaged over the factors not under where. "
            "The difference is b minus a, and is corrected for having been picked.",
            trends[["between", "a", "b", "method", "where", "metric", "mean_a", "mean_b", *VERDICT]],
            trends,
        ),
        Table("spread", "Spread and worst mixtures", f"{label} of single mixtures.", spreads(found.ranking)),
        Table(
            "drawn",
            "By what each mixture drew",
            f"Mean {label} and its 95% interval, in bins of about equally many mixtures.",
            drawn,
        ),
        _means(found),
        Table(
            "anova",
            "Every comparison",
            f"The difference is b minus a; methods are compared here at equal settings. {CORRECTED} "
            "f, f_crit and p are the one-way ANOVA of Jan, Wang and Wang (2011), which allows for none of "
            "that. The CSV file has every metric.",
            tests.loc[
                tests["metric"].isin([measure.name, "mos"]) | paper_tests(tests),
                [*compared, *VERDICT, "effect_size", "f", "f_crit", "p", "mixtures", "flags"],
            ],
            tests,
        ),
        Table(
            "repeated_measures",
            "Repeated-measures ANOVA",
            f"The swept factors' effects on the last stage's {label}. It needs every combination of them.",
            effects[effects["metric"].isin([measure.name, "mos"])],
            effects,
        ),
        *paper_tables(design),
        *([opinions.table] if opinions and opinions.findings else []),
    ]
    formats = {name: one.format for name, one in design.measures.items()}
    formats |= dict.fromkeys([*IN_THE_SCORES_UNIT, f"{measure.name} without failures"], measure.format)
    formats |= dict.fromkeys(design.factors, "g")  # as they were typed
    return [replace(table, formats=formats, factors=design.factors) for table in tables]


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _means(found: Findings) -> Table:
    design, metric = found.design, found.measure.name
    means, whole = wide_means(design), summarise(design)
    about = [*how_failures_count(design), "The CSV file adds 95% intervals.", *design.cautions()]
    own = whole[whole["metric"] == metric].set_index(["cell", "stage"])
    if len(differing := own.loc[own["mean"].ne(own["penalised"]), "mean"].dropna()):
        plain = [differing.get((sample.cell, sample.stage)) for sample in design.samples]
        means.insert(
            means.columns.get_loc(metric) + 1, f"{metric} without failures", pd.array(plain, "Float64")
        )
        about.append("In the CSV file, penalised is the mean shown here, and mean is without failures.")
    if "peak_memory_mb" in design.table:
        peaks = design.table.groupby("cell")["peak_memory_mb"].max()
        means["peak_memory_mb"] = [peaks[sample.cell] for sample in design.samples]
    return Table("means", "Means of every score", " ".join(about), means, whole)
