"""The report's sentences, held against its tables, and its tables against the rows themselves."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpusep.analysis.listening.opinions import opinions_of
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.report.page import write_report
from gpusep.analysis.report.paper_table import PaperTable
from gpusep.analysis.report.tables import report_tables
from gpusep.analysis.stats.conditions import by_drawn
from gpusep.analysis.stats.design import Design
from gpusep.analysis.table import Table
from gpusep.store.folder import ResultFolder
from gpusep.store.table import Gathered
from tests.analysis.tables import random_study, simulated

NUMBER = r"([-+]?\d+(?:\.\d+)?(?:e-\d+)?)"
NAME = r"([a-z_]+(?: \+ mvdr)?(?: \([^)]*\))*)"
WHERE = r"(?:Averaged over \d+ conditions, |With (\S+(?: \S+=\S+)*), )?"
UNIT = r"(?: dB| %| percentage points)?"
INTERVAL = rf"95% interval {NUMBER} to {NUMBER}, p ([<=]) {NUMBER}(?:, both corrected for (\d+) comparisons)?"
VERDICTS = {
    "a real difference": "real",
    "is not established": "not established",
    "too small to tell": "too small to tell",
    "is not tested": "not tested",
}


def is_rounded(text, value):
    return abs(float(text) - value) <= 0.00501


def row_of(ranking, condition, who):
    """The longest name that it begins with, for its settings may follow."""
    there = ranking[ranking["condition"] == condition]
    rows = [row for row in there.itertuples() if who == row.method or who.startswith(f"{row.method} (")]
    return max(rows, key=lambda row: len(row.method))


def check_test(said, test, sign):
    """The verdict, interval, p and advice in some words are those of one row, and agree with each other."""
    assert {verdict for words, verdict in VERDICTS.items() if words in said} == {test.verdict}
    if not (found := re.search(INTERVAL, said)):
        assert pd.isna(test.p_holm)
        return
    low, high, relation, p, family = found.groups()
    assert all(map(is_rounded, (low, high), sorted([sign * test.low_holm, sign * test.high_holm])))
    assert test.p_holm < 0.001 if relation == "<" else abs(float(p) - test.p_holm) <= 0.001
    assert int(family or 1) == test.family
    assert (float(low) * float(high) > 0) == (float(p) < 0.05) == (test.verdict == "real")
    check_advice(said, test)


def check_advice(said, test):
    if found := re.search(rf"could still be that .*? is {NUMBER}.*? or that .*? is {NUMBER}", said):
        assert all(
            map(is_rounded, sorted(found.groups(), key=float), sorted([-test.low_holm, test.high_holm]))
        )
    for count, kind in re.findall(r"(\d[\d,]*) (\w+)", said.partition("takes about")[2]):
        assert int(count.replace(",", "")) == getattr(test, f"{kind.replace('listeners', 'mixtures')}_needed")


def check_standing(said, ranking, measure):
    where = re.match(rf"{WHERE}{NAME} (has|leads|trails|is|ties|shares)", said)
    condition = "average" if said.startswith("Averaged") else where[1] or ""
    if " has no " in said:
        assert not ranking.query("condition == @condition and against.isna()")["mean"].notna().any()
        return None
    own = row_of(ranking, condition, where[2])
    if score := re.search(rf"has (?:the|a) .*?(?:,| of) {NUMBER}", said):
        assert is_rounded(score[1], own.mean)
    rivals = ranking.query("condition == @condition and against == @own.method")
    if "has the best" in said:
        assert own.best and measure.higher_is_better is not None
    if "has the " in said:
        rivals = rivals[~rivals["method"].str.startswith("oracle")] if "blind" in said else rivals
        assert not (measure.sign * rivals["mean"] > measure.sign * own.mean + 1e-9).any()
        clear = (rivals["verdict"] == "real") & (measure.sign * rivals["difference"] > 0)
        assert ("is not shown to be" in said) == (not clear[rivals["mean"].notna()].all())
    for words, names in re.findall(
        r"(better|higher|worse|lower|differ) (?:than|from) ([^;]*)",
        said.partition(", which is ")[2] * ("has a mean" in said),
    ):
        for name in re.findall(NAME, re.sub(r" (and|or) ", ", ", names)):
            row = row_of(ranking, condition, name)
            side = np.sign(measure.sign * row.difference) if row.verdict == "real" else 0
            assert side == {"better": 1, "higher": 1, "worse": -1, "lower": -1, "differ": 0}[words]
    lead = re.search(rf"(?P<way>leads|trails) (?P<who>{NAME})(?:, the nearest,)? by (?P<size>{NUMBER})", said)
    lead = lead or re.search(
        rf" is (?P<size>{NUMBER}){UNIT} (?P<way>higher|lower) than (?P<who>{NAME})", said.partition(". ")[0]
    )
    if tie := re.search(f"ties with {NAME}", said):
        assert row_of(ranking, condition, tie[1]).difference == 0
    if not lead:
        return None
    rival = row_of(ranking, condition, lead["who"])
    assert rival.against == own.method and is_rounded(lead["size"], abs(rival.difference))
    assert (lead["way"] in ("leads", "higher")) == (measure.sign * rival.difference > 0)
    check_test(said, rival, np.sign(rival.difference))
    return rival


def check_trend(said, trends):
    method, factor = re.match(r"For (\w+)", said)[1], re.search(r"(?:at|change with) (\w+)[=.]", said)[1]
    (trend,) = trends[(trends["method"] == method) & (trends["between"] == factor)].itertuples()
    assert said.startswith(f"For {method} with {trend.where}," if trend.where else f"For {method},")
    if "does not change" in said:
        assert trend.difference == 0
        return
    found = re.search(
        rf"(\w+) from {NUMBER}{UNIT} at \w+=(\S+) to {NUMBER}{UNIT} at \w+=(\S+), by {NUMBER}", said
    )
    verb, mean_a, a, mean_b, b, size = found.groups()
    assert (a, b) == (trend.a, trend.b) and verb in ("ranges", "rises" if trend.difference > 0 else "falls")
    assert all(map(is_rounded, (mean_a, mean_b, size), (trend.mean_a, trend.mean_b, abs(trend.difference))))
    check_test(said, trend, np.sign(trend.difference))


def check_stages(said, tests):
    method, a, b = re.match(r"In (\w+), going from stage (\w+) to stage (\w+)", said).groups()
    tests = tests[(tests[["between", "method", "a", "b"]] == ["stage", method, a, b]).all(axis=1)]
    least, most = re.search(rf"by {NUMBER}{UNIT}(?: to {NUMBER})?", said).groups()
    assert all(map(is_rounded, (least, most or least), tests["difference"].agg(["min", "max"])))
    if len(tests) == 1:
        return check_test(said, next(tests.itertuples()), 1)
    ways = np.where(tests["difference"] > 0, "a real rise", "a real fall")
    counts = tests["verdict"].where(tests["verdict"] != "real", ways).value_counts()
    assert f"Of {len(tests)} " in said and all(f"{what} in {count}" in said for what, count in counts.items())
    return None


def check_tally(said, ranking, measure, against):
    contested = clear = 0
    for _, rows in ranking.query("condition != 'average'").dropna(subset="mean").groupby("condition"):
        blind = rows[~rows["method"].str.startswith("oracle")]
        rivals = (rows if against or len(blind) < 2 else blind).dropna(subset="against")
        if len(rivals) and rows["against"].isna().any():
            contested += 1
            clear += ((rivals["verdict"] == "real") & (measure.sign * rivals["difference"] > 0)).all()
    assert said.startswith(f"Of {contested} conditions") and said.endswith(f"real difference in {clear}.")


def check_findings(found, tables):
    """Every sentence is of a kind that is checked."""
    measure, last = found.measure, None
    own = {
        table.name: table.whole[table.whole["metric"] == measure.name]
        for table in tables
        if table.name in ("ranking", "trends", "anova", "repeated_measures")
    }
    for said in found.sentences():
        assert not re.search(r"\b(nan|inf|None|cells?)\b|<NA>", said), said
        if said.startswith("For "):
            check_trend(said, own["trends"])
        elif said.startswith("In "):
            check_stages(said, own["anova"])
        elif said.startswith("Of "):
            check_tally(said, own["ranking"], measure, found.ranking.against)
        elif said.startswith("The gaps"):
            p = own["repeated_measures"].query("effect.str.startswith('method ×')")["p"]
            stated = float(re.search(rf"p [<=] {NUMBER}", said)[1])
            assert (abs(p - stated) <= 0.001).any() and ("not shown" in said) == (stated >= 0.05)
        elif said.startswith(("It could", "Telling")):
            check_advice(said, last)
        else:
            last = check_standing(said, own["ranking"], measure)


def check_means(found, table):
    """The ranking's means are pandas' own, with failures as unprocessed, and those of the table of means."""
    ranking, name = found.ranking, found.measure.name
    scores = table[name].fillna(table.get(f"unprocessed_{name}", np.nan))
    means = scores.groupby([table["cell"], table["stage"]]).mean()
    for row in ranking.table.query("condition != 'average'").dropna(subset="mean").itertuples():
        sample = ranking.columns[row.condition][row.method]
        assert row.mean == pytest.approx(means[sample.cell, sample.stage])
        assert (table.loc[table["cell"] == sample.cell, "status"] == "ok").any()


def check_paper_table(found):
    paper, ranking = PaperTable(found.ranking, {}), found.ranking
    cells = {
        (row[0].text, condition): cell
        for row in paper.body
        for condition, cell in zip(ranking.columns, row[1:], strict=True)
    }
    for row in ranking.table.dropna(subset="mean").itertuples():
        cell = cells[row.method, row.condition]
        mean, _, margin = cell.text.replace("−", "-").partition("±")
        assert is_rounded(mean, row.mean) and (
            is_rounded(margin, row.high - row.mean) if margin else row.mixtures == 1
        )
        assert (cell.is_bold, bool(cell.mark)) == (row.best, row.verdict == "real")
    assert "nan" not in paper.latex() and len(paper.frame()) == len(paper.body)


def made_up_ratings(design, random):
    """Some listeners stop early."""
    clips = [(s.cell, s.stage, f"{s.cell} {s.stage} {k}") for s in design.samples[:8] for k in range(2)]
    rows = []
    for listener in range(random.choice([1, 2, 7])):
        rated = random.permutation(len(clips))[: random.choice([len(clips), random.integers(1, len(clips))])]
        rows += [(*clips[k], f"listener {listener}", random.integers(1, 4) + k % 3) for k in rated]
    return pd.DataFrame(rows, columns=["cell", "stage", "clip", "listener", "mos"])


def check_random_study(seed):
    random, table = np.random.default_rng(seed), random_study(seed)
    if not (design := Design(table)).metrics:
        return
    metric = str(random.choice(design.metrics))
    found = Findings(design, metric)
    if len(found.ranking.entries) > 1 and random.random() < 0.4:
        found = Findings(design, metric, str(random.choice(list(found.ranking.entries))))
    opinions = opinions_of(made_up_ratings(design, random), design, None, []) if seed % 3 == 0 else None
    tables = report_tables(found, by_drawn(found.ranking), opinions)
    check_findings(found, tables)
    check_means(found, table)
    check_paper_table(found)
    if opinions:
        check_findings(opinions.findings, tables)


@settings(max_examples=30)
@given(st.integers(0, 10_000))
@example(1155)  # a method of which only an early stage was rated
def test_every_number_and_verdict_in_the_findings_is_the_tables(seed):
    check_random_study(seed)


def report_of(table, folder, *arguments):
    return write_report(ResultFolder(folder), Gathered(table), *arguments)


def sweep_of(**effects):
    """Each method's effects are by its iterations."""
    parts = (
        simulated(40, effect, spread=(0, 0), seed=1)
        .query("method == 'b'")
        .assign(method=method, iterations=n, cell=f"{method}{n}")
        for method, by_iterations in effects.items()
        for n, effect in by_iterations.items()
    )
    return pd.concat(parts).astype({"iterations": "Int64"})


def test_each_method_is_taken_at_its_own_best_setting_which_is_named():
    found = Findings(Design(sweep_of(auxiva={1: 0, 5: 4, 20: 3}, ilrma={1: 0, 5: 1, 20: 3.41})), "sdr")
    assert "auxiva (iterations=5) has the best SDR" in found.sentences()[0]
    assert "leads ilrma (iterations=20) by 0.59 dB" in found.sentences()[0]
    assert list(found.ranking.edges()) == ["ilrma"]


def test_a_setting_that_ran_on_fewer_mixtures_is_passed_over_and_the_sentence_says_so():
    table = sweep_of(auxiva={1: 0, 5: 9}, ilrma={1: 3}).query("iterations == 1 or mixture < 2")
    found = Findings(Design(table), "sdr")
    assert "ilrma has the best SDR of the methods at the settings that ran throughout" in found.sentences()[0]
    assert found.ranking.passed_over == ["auxiva (iterations=5)"] and not found.ranking.edges()


def test_a_trend_along_the_scene_is_at_the_best_setting_as_the_table_is():
    table = pd.concat(sweep_of(auxiva={1: 0, 5: 9 - 10 * rt60}).assign(rt60=rt60) for rt60 in (0.1, 0.5))
    found = Findings(Design(table.assign(cell=table["cell"] + table["rt60"].astype(str))), "sdr")
    assert any(
        re.match("For auxiva with iterations=5, SDR falls .* by 4.00 dB", s) for s in found.sentences()
    )


def test_times_have_no_interval_and_no_verdict():
    found = Findings(Design(simulated(20).assign(seconds=np.repeat([0.1, 0.3], 40))), "seconds", "a")
    assert found.sentences()[0].endswith("which is not tested against b.")
    assert [row[1].text for row in PaperTable(found.ranking, {}).body] == ["0.1", "0.3"]


def test_the_best_must_beat_the_third_too():
    table = sweep_of(first={1: 1}, second={1: 0.9}, third={1: 0.8})
    table.loc[table["method"] == "third", "sdr"] += np.repeat([5, -5], 40)
    said = Findings(Design(table), "sdr").sentences()
    assert "first has the best mean SDR" in said[0] and "not shown to be better than third:" in said[0]
    assert "It could still be that first is" in said[1]


def test_a_method_that_always_fails_is_never_the_best():
    table = sweep_of(broken={1: 0, 2: 0}, poor={1: -9}, worse={1: -12}).assign(
        status="ok", unprocessed_sdr=0.0
    )
    table.loc[table["method"] == "broken", ["status", "sdr"]] = "failed", np.nan
    found = Findings(Design(table), "sdr")
    assert found.sentences()[0].startswith("poor has the best SDR") and "broken" not in str(found.sentences())
    assert [cell.text for cell in PaperTable(found.ranking, {}).body[-1]] == ["broken", "failed"]


@pytest.mark.usefixtures("unrendered")
def test_with_failures_the_findings_table_and_curve_give_one_mean(tmp_path):
    from gpusep.analysis.report.figures import overview

    table = sweep_of(fussy={1: 10, 5: 12}).assign(status="ok", unprocessed_sdr=0.0)
    table.loc[table["mixture"] < 10, ["status", "sdr"]] = "failed", np.nan
    rows = table.query("iterations == 5")["sdr"]
    report, counted = report_of(table, tmp_path), rows.fillna(0).mean()
    assert f"{counted:.2f} dB counting its failures" in report.findings[0]
    assert all(f"{counted:.2f}" in (tmp_path / name).read_text() for name in ("means.tex", "paper_table.tex"))
    means = pd.read_csv(tmp_path / "means.csv").iloc[-1]
    assert (means["mean"], means["penalised"]) == pytest.approx((rows.mean(), counted))
    curve = overview(Findings(report.design, "sdr").ranking).figure.axes[0].lines[0]
    assert curve.get_ydata()[-1] == pytest.approx(counted)


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({"mixtures": 1}, "only 1 mixture"),
        ({"layouts": 2}, "only 2 layouts"),
        ({"talkers": 4}, "only 4 talkers"),
    ],
)
@pytest.mark.usefixtures("unrendered")
def test_a_design_too_small_to_tell_says_so(tmp_path, design, cause):
    report = report_of(simulated(**{"mixtures": 50, "effect": 0.2} | design), tmp_path)
    assert "too small to tell" in report.findings[0] and cause in report.findings[0]
    assert any("too small to tell" in caution and cause in caution for caution in report.cautions)


def test_rounding_hides_neither_the_side_of_an_interval_nor_that_of_p():
    frame = pd.DataFrame({"mean": [-2e-10], "low_holm": [0.003], "p_holm": [0.0498]})
    assert Table("", "", "", frame).text.to_numpy().tolist() == [["0.00", "0.003", "0.049"]]
