import re
import shutil
import subprocess

import pandas as pd
import pytest

from gpusep.analysis.report.findings import Findings
from gpusep.analysis.report.paper_table import PaperTable
from gpusep.analysis.report.tables import report_tables
from gpusep.analysis.stats.conditions import by_drawn
from gpusep.analysis.stats.design import Design
from tests.analysis.tables import HOSTILE, random_study, simulated

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
NAMES = [HOSTILE, "[réunion]~^|*", "WWWWMMMM" * 9, "a/long/path/to/my_method.py:separate_everything", "ΔSNR"]


def assert_fits(folder, tables, options):
    for number, table in enumerate(tables):
        (folder / f"{number}.tex").write_text(table, "utf-8")
    body = "\n".join(rf"\input{{{number}}}" for number in range(len(tables)))
    preamble = rf"\documentclass[a4paper,{options}]{{article}}\usepackage{{booktabs}}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "paper.tex"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert not re.findall(r"(?m)^(?:!|Overfull).*\n.*", ended.stdout) and ended.returncode == 0


@pytest.fixture(scope="module")
def latex():
    """The paper's tables and all others, of awkward names, many conditions, and ragged studies."""
    awkward = pd.concat(
        simulated(8, effect=-100 * k, seed=k)
        .query("method == 'b'")
        .assign(method=name, rt60=rt60, speech=speech)
        for k, name in enumerate(NAMES)
        for rt60 in (0.1, 0.2, 0.35)
        for speech in NAMES[2:4]
    )
    studies = [
        Findings(Design(table), "sdr") for table in (awkward.drop(columns="cell"), *map(random_study, (1, 2)))
    ]
    papers = [PaperTable(found.ranking, {}).latex() for found in studies]
    return papers, [
        t.latex() for found in studies for t in report_tables(found, by_drawn(found.ranking), None)
    ]


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_every_table_fits_an_a4_page(tmp_path, latex, size):
    assert_fits(tmp_path, [*latex[0], *latex[1]], size)


def test_the_papers_table_fits_a_column_too(tmp_path, latex):
    assert_fits(tmp_path, latex[0], "twocolumn")
    with pytest.raises(AssertionError, match="Overfull"):
        assert_fits(tmp_path, latex[1], "twocolumn")
