"""Putting a result folder's findings, figures, tables and examples on one page."""

import io
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd

from gpusep import __version__
from gpusep.analysis.drawing import STYLE, Drawing
from gpusep.analysis.listening.ratings import mos_table, ratings_table
from gpusep.analysis.pages import data_uri, write_page
from gpusep.analysis.papers import paper_figures
from gpusep.analysis.report.figures import sweep_figures
from gpusep.analysis.report.findings import cautions, findings
from gpusep.analysis.report.floor_plans import floor_plans
from gpusep.analysis.report.gallery import gallery
from gpusep.analysis.report.tables import report_tables
from gpusep.analysis.stats.anova import repeated_measures_anova
from gpusep.analysis.stats.comparisons import compare
from gpusep.analysis.stats.design import Design
from gpusep.errors import InputError
from gpusep.io.files import atomically
from gpusep.store.folder import ResultFolder
from gpusep.store.table import Gathered

MOST_NAMED = 20


@dataclass(frozen=True)
class Report:
    path: Path
    design: Design
    findings: list[str]
    cautions: list[str]
    opinions: pd.DataFrame | None


def write_report(folder: ResultFolder, gathered: Gathered, metric: str | None = None) -> Report:
    design = Design(gathered.table)
    if not design.metrics:
        raise InputError(f"every mixture in {folder.path} failed: {design.table['error'].iloc[0]}")
    metric = design.metrics[design.columns_of(metric)[0]]
    ratings, outdated = ratings_table(
        folder, design, gathered.examples
    )  # first, so that a bad one changes nothing
    tests, effects = compare(design), repeated_measures_anova(design)
    said = findings(design, tests, effects, metric)
    warned = [*cautions(design, tests), *_left_out(gathered.unfinished, outdated)]

    opinions = None
    if len(ratings):
        rated = Design(ratings)
        opinion_tests = compare(rated)
        opinions = mos_table(rated, opinion_tests)
        heard = findings(rated, opinion_tests, repeated_measures_anova(rated), "mos")
        said += [f"Listeners: {sentence}" for sentence in heard]
        tests = pd.concat(
            [part for part in (tests, opinion_tests) if len(part)] or [tests], ignore_index=True
        )
    tables = report_tables(design, tests, effects, opinions, metric)
    for table in tables:
        table.save(folder.path)

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        examples = gallery(design, gathered.examples)
        drawings = [
            *sweep_figures(design, metric),
            *paper_figures(design, gathered.examples),
            *floor_plans(design, gathered.examples),
            *examples.drawings,
        ]
        figures = [(drawing, _saved(drawing, folder.path / "figures")) for drawing in drawings]
    path = folder.path / "report.html"
    write_page(
        "report.html",
        path,
        title=folder.path.resolve().name,
        summary=_summary(design),
        findings=said,
        cautions=warned,
        figures=figures,
        tables=tables,
        gallery=examples,
        commands=[shlex.join(command) for command in folder.commands()],
        version=__version__,
    )
    return Report(path, design, said, warned, opinions)


def _left_out(unfinished: list[str], outdated_ratings: int) -> Iterator[str]:
    yield from (f"Unfinished: {what}." for what in unfinished[:MOST_NAMED])
    if len(unfinished) > MOST_NAMED:
        yield f"{len(unfinished)} cells are unfinished in all."
    if outdated_ratings:
        yield f"{outdated_ratings} rating(s) are of audio that has since changed, and are left out."


def _summary(design: Design) -> str:
    table = design.table
    counts = {"cell": len(design.cells), "method": len(design.method_factors)}
    counts |= {name: table[name].nunique() for name in ("mixture", "talker", "layout") if name in table}
    counted = ", ".join(f"{n:,} {name}{'s' * (n > 1)}" for name, n in counts.items() if n)
    return f"{counted}. Swept: {', '.join(design.factors) or 'no option'}."


def _saved(drawing: Drawing, folder: Path) -> str:
    """Writes the PDF and the PNG, and returns the PNG for the page."""
    for kind in ("pdf", "png"):
        file = io.BytesIO()
        drawing.figure.savefig(file, format=kind, dpi=150)
        drawing.figure.set_layout_engine("none")  # laid out once is enough
        with atomically(folder / f"{drawing.name}.{kind}") as partial:
            partial.write_bytes(file.getvalue())
    return data_uri("image/png", file.getvalue())
