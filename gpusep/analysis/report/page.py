"""Putting a result folder's findings, figures, tables and examples on one page."""

import shlex
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd

from gpusep import __version__
from gpusep.analysis.drawing import STYLE, Drawing
from gpusep.analysis.labels import counted
from gpusep.analysis.listening.opinions import read_opinions
from gpusep.analysis.pages import write_page
from gpusep.analysis.papers import paper_figures
from gpusep.analysis.report.cautions import cautions
from gpusep.analysis.report.downloads import Downloads
from gpusep.analysis.report.figures import other_scores, overview, under_which_conditions
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.report.floor_plans import floor_plans
from gpusep.analysis.report.gallery import gallery
from gpusep.analysis.report.paper_table import PaperTable
from gpusep.analysis.report.tables import report_tables
from gpusep.analysis.stats.conditions import by_drawn
from gpusep.analysis.stats.design import Design
from gpusep.errors import InputError
from gpusep.store.folder import ResultFolder
from gpusep.store.table import Gathered

OPTIONAL_TABLES = ("trends", "spread", "drawn")  # that have no files where they have no rows


@dataclass(frozen=True)
class Report:
    path: Path
    design: Design
    findings: list[str]
    cautions: list[str]
    opinions: pd.DataFrame | None
    set_aside: list[Path]  # files that it would have written over


def write_report(
    folder: ResultFolder, gathered: Gathered, metric: str | None = None, against: str | None = None
) -> Report:
    design = Design(gathered.table)
    if not any(sample.has_output for sample in design.samples) or not design.metrics:
        raise InputError(f"every mixture in {folder.path} failed: {design.table['error'].iloc[0]}")
    # Whatever can be refused comes first, so that a refusal changes nothing.
    found = Findings(design, design.metrics[design.columns_of(metric)[0]], against)
    opinions = read_opinions(folder, design, gathered.examples, against)
    heard = opinions and opinions.findings
    said = [*found.sentences(), *(f"Listeners: {one}" for one in (heard.sentences() if heard else []))]
    warned = [*cautions(found, gathered), *(opinions.cautions if opinions else [])]

    downloads, ranking = Downloads(folder.path), found.ranking
    paper, drawn = PaperTable(ranking, gathered.changed_options()), by_drawn(ranking)
    tables = [
        (
            table,
            downloads.table(table.name, table.shown if table.whole is None else table.whole, table.latex()),
        )
        for table in report_tables(found, drawn, opinions)
        if len(table.shown) or table.name not in OPTIONAL_TABLES
    ]

    def saved(drawings: Iterable[Drawing]) -> list[tuple[Drawing, Any]]:
        return [(drawing, downloads.figure(drawing)) for drawing in drawings]

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|constrained_layout not applied|Attempting to set identical"
        )
        examples = gallery(ranking, gathered.examples)
        figures = {
            "Under which conditions": saved(under_which_conditions(ranking, drawn)),
            "Other scores": saved(other_scores(ranking)),
            "Scenes and signals": saved(
                [
                    *paper_figures(design, gathered.examples),
                    *floor_plans(design, gathered.examples),
                    *examples.drawings,
                ]
            ),
        }
        (first_figure,) = saved([overview(ranking)])
    path = folder.path / "report.html"
    write_page(
        "report.html",
        path,
        title=folder.path.resolve().name,
        summary=_summary(design),
        findings=said,
        cautions=warned,
        first_figure=first_figure,
        paper=paper,
        paper_files=downloads.table("paper_table", paper.frame(), paper.latex()),
        figures=figures,
        tables=[(table, files) for table, files in tables if len(table.shown)],
        gallery=examples,
        commands=[shlex.join(command) for command in folder.commands()],
        results=downloads.held("results.csv"),
        version=__version__,
    )
    downloads.remove_stale()
    return Report(
        path, design, said, warned, opinions.table.shown if opinions and heard else None, downloads.set_aside
    )


def _summary(design: Design) -> str:
    table = design.table
    counts = {"method": len(design.method_factors)}
    counts |= {name: table[name].nunique() for name in ("mixture", "talker", "layout") if name in table}
    sizes = ", ".join(counted(count, name) for name, count in counts.items() if count)
    return f"{sizes}. Swept: {', '.join(design.factors) or 'no option'}."
