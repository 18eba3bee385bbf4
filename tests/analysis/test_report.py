import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyloudnorm
import pytest
from scipy import stats

import gpusep
from gpusep.analysis.listening.ratings import read_ratings
from gpusep.analysis.report.charts import chart
from gpusep.analysis.stats.conditions import by_drawn
from gpusep.analysis.stats.design import Design
from gpusep.analysis.stats.ranking import Ranking
from gpusep.io import audio
from gpusep.metrics.declaration import Measure
from gpusep.scenes.speech.corpora import Demo
from gpusep.store.folder import ResultFolder
from tests.analysis.tables import HOSTILE, simulated


def ratings(key):
    """Made-up numbers, to test the arithmetic."""
    random = np.random.default_rng(0)
    rows = [
        (who, name, random.integers(1, 4) + 2 * (key[name]["stage"] == "smooth"))
        for who in ("Ann", "Bo", "Cy")
        for name in key
    ]
    return pd.DataFrame(rows, columns=["listener", "stimulus", "rating"])


def test_the_report_holds_the_papers_anova_for_each_cell_null_levels_too(out, cli):
    printed = cli("report out").ok()
    assert all(
        words in printed for words in ("noise_db=none", "one layout", "synthetic", "reference microphones")
    )
    table, tests = gpusep.load_results(out), pd.read_csv(out / "anova.csv")
    paper = tests.query("a == 'mask' and b == 'smooth' and metric == 'snr_out'")
    assert paper["noise_db"].isna().tolist() == [True, False]
    for test in paper.itertuples():
        units = table[table["cell"] == test.cell_a].groupby(["stage", "mixture"])["snr_out"].mean()
        assert (test.f, test.p) == pytest.approx(tuple(stats.f_oneway(units["mask"], units["smooth"])))
    assert set(tests["between"]) == {"stage", "method", "noise_db"}

    page = (out / "report.html").read_text()
    assert not re.search(r"https?://", page) and "gpusep run -m" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'href="([^"]*)"', page))


@pytest.mark.usefixtures("unrendered")
def test_the_report_says_what_has_not_finished(out, cli):
    next(out.glob("cells/*/*.parquet")).unlink()
    assert "has 0 of 6 mixtures" in cli("report out").ok()
    assert len(pd.read_csv(out / "results.csv")) < 96
    cli("report elsewhere").refused("holds no results")


def test_users_text_stays_text(sweep, cli):
    for name, left_out in ((HOSTILE, "low1*"), ("[plain]", "low2*")):
        shutil.copytree(Demo().folder(), name, ignore=shutil.ignore_patterns(left_out))
        sweep("", f"speech.path={name}").ok()
    cli("report out").ok()
    assert "<img src=x" not in Path("out/report.html").read_text()
    for table in ("results", "means"):
        assert set(pd.read_csv(f"out/{table}.csv")["speech"]) == {f"'{HOSTILE}", "[plain]"}
    assert r"\$\textbackslash{}frac\{ \& 50\%\_\#" in Path("out/means.tex").read_text()
    assert HOSTILE in set(gpusep.load_results("out")["speech"])


@pytest.mark.usefixtures("unrendered")
def test_reading_a_folder_executes_nothing_from_it(out, cli):
    class Trap:
        def __reduce__(self):
            return Path.touch, (out / "sprung",)

    first, second, *_ = out.glob("cells/*/example-0-*.npz")
    first.write_bytes(pickle.dumps(Trap()))
    np.savez(second, mixture=np.array([Trap()], object))
    cli("report out").ok()
    cli("listen out").ok()
    assert not (out / "sprung").exists()


def test_the_listening_test_is_blind_and_equally_loud(out, key, cli):
    files = list((out / "listen").iterdir())
    assert len(key) == 2 * (2 + 1) * 2 == len(files) - 1
    for secret in ("multistage", "auxiva", "smooth", "mask", *(entry["cell"] for entry in key.values())):
        assert not any(secret in file.name or secret.encode() in file.read_bytes() for file in files)
    loudness = [
        pyloudnorm.Meter(10_000).integrated_loudness(audio.read(out / "listen" / f"{name}.wav")[0][0])
        for name in key
    ]
    assert np.ptp(loudness) < 0.1
    cli("listen out").ok()
    assert json.loads((out / "listen-key.json").read_text()) == key


@pytest.mark.usefixtures("unrendered")
def test_mos_has_the_listener_as_its_unit_however_the_ratings_were_saved(out, key, cli):
    rated = ratings(key)
    rated.to_csv(out / "ratings-all.csv", index=False)
    text = rated.assign(
        listener=rated["listener"].str.upper(), rating=rated["rating"].map("{},0".format)
    ).to_csv(sep=";", index=False)
    (out / "again.CSV").write_text(
        "Our test;;\r\n;;\r\n" + text.upper().replace("\n", "\r\n;;\r\n"), "utf-8-sig"
    )
    (out / "notes.csv").write_text("something,else\n")
    cli("report out").ok()
    mos = pd.read_csv(out / "mos.csv")

    rated = rated.join(pd.DataFrame(key).T, "stimulus")
    noisy = gpusep.load_results(out).query("noise_db == -20 and stage == 'mask'")["cell"].iloc[0]
    units = rated[rated["cell"] == noisy].groupby(["stage", "listener"])["rating"].mean()
    (row,) = mos[mos["noise_db"] == -20].to_dict("records")
    assert row["MOS multistage (smooth)"] == pytest.approx(units["smooth"].mean()) and row["listeners"] == 3
    assert row["f"] == pytest.approx(stats.f_oneway(units["mask"], units["smooth"])[0])

    (out / "ratings-all.csv").unlink()
    cli("report out").ok()
    pd.testing.assert_frame_equal(pd.read_csv(out / "mos.csv"), mos)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("rating", "6", "1 to 5"),
        ("rating", "3.5", "1 to 5"),
        ("rating", "", "1 to 5"),
        ("stimulus", "x", "not in"),
        ("listener", "", "no name"),
    ],
)
def test_a_bad_rating_is_refused_with_its_file_and_row(out, key, cli, column, value, cause):
    rated = ratings(key).astype(str)
    rated.loc[2, column] = value
    rated.to_csv(out / "ratings.csv", index=False)
    cli("report out").refused("ratings.csv, row 4", cause)


def test_a_listeners_name_is_one_name_in_any_unicode_form(out, key):
    first, second, *_ = key
    text = f"listener,stimulus,rating\nZo\u00eb,{first},2\nZoe\u0308,{second},\uff14\n"
    (out / "ratings.csv").write_text(text, "utf-8")
    assert read_ratings(ResultFolder(out)) == {("zoë", first): 2, ("zoë", second): 4}


@pytest.mark.usefixtures("unrendered")
def test_a_listener_who_stopped_early_is_named_and_moves_no_mos(out, key, cli):
    rated = ratings(key)
    ann, early = rated[rated["listener"] == "Ann"], rated[rated["listener"] == "Bo"][:3].assign(rating=5)
    ann.to_csv(out / "ratings.csv", index=False)
    assert "too small to tell" in cli("report out").ok()
    alone = (out / "mos.csv").read_text()
    assert "multistage: mask against smooth" in alone
    early.to_csv(out / "ratings-bo.csv", index=False)
    assert "bo rated 3 of 12 clips, and is left out" in cli("report out").ok()
    assert (out / "mos.csv").read_text() == alone


@pytest.mark.usefixtures("unrendered")
def test_files_of_an_earlier_report_go_and_the_users_own_stay(out, key, cli):
    ratings(key).to_csv(out / "ratings.csv", index=False)
    assert "nan" not in cli("report out --metric pel").ok()
    earlier = [out / "mos.csv", out / "mos.tex", out / "figures/curves_noise_db_sdr.pdf"]
    assert all(path.exists() for path in earlier)
    own = [out / "figures/mine.png", out / "mine.tex"]
    for path in own:
        path.write_text("mine")
    (out / "ratings.csv").replace(out / "mos.csv")
    cli("report out").refused("mos.csv holds ratings")
    (out / "mos.csv").write_text('"MOS auxiva","listeners"\n')
    (out / "paper_table.tex").write_text("edited")
    assert "are now in" in cli("report out").ok()
    assert [path.read_text() for path in out.glob("superseded/report/paper_table*")] == ["edited"]
    assert not any(path.exists() for path in earlier) and all(path.exists() for path in own)


@pytest.mark.usefixtures("unrendered")
def test_against_tests_one_method_against_each_other_and_fills_the_papers_table(out, cli):
    cli("report out --against auxva").refused("did you mean auxiva")
    assert "auxiva has a mean SDR of" in cli("report out --against auxiva").ok()
    rows = gpusep.load_results(out).query("final")
    paper = pd.read_csv(out / "paper_table.csv", index_col="method")
    means = rows.query("noise_db == -20").groupby("method")["sdr"].mean()
    np.testing.assert_allclose(paper["SDR (dB), noise_db=-20"], means[paper.index])
    assert (
        paper["settings"]["auxiva"] == "iterations=20"
        and paper["SDR (dB), noise_db=-20: best"][means.idxmax()]
    )
    assert set(pd.read_csv(out / "ranking.csv")["against"].dropna()) == {"auxiva"}
    worst = rows.query("method == 'auxiva' and noise_db == -20").groupby("mixture")["sdr"].mean().idxmin()
    spread = pd.read_csv(out / "spread.csv").query("method == 'auxiva' and condition == 'noise_db=-20'")
    assert spread["worst mixtures"].item().startswith(f"no. {worst},")


@pytest.mark.usefixtures("unrendered")
def test_an_option_that_changed_along_with_a_factor_is_named(sweep, cli):
    sweep("scene.rt60=0.1 method.iterations=2").ok()
    sweep("scene.rt60=0.12 method.iterations=4 scene.spacing=0.1").ok()
    said = cli("report out").ok()
    assert re.search("For auxiva, SDR .*changed with it: iterations, spacing", said) and "told apart" in said
    assert all(
        words in Path("out/paper_table.tex").read_text() for words in ("spacing (m) &", "iterations=2 / 4")
    )


def test_scores_are_binned_by_what_each_mixture_drew():
    table = simulated(40, effect=1)
    table["rt60_drawn"] = 0.2 + table["mixture"] / 100
    bins = by_drawn(Ranking(Design(table.assign(overlap_drawn=1.0)), "sdr"))
    expected = table.groupby(["method", table["mixture"] // 8])[["rt60_drawn", "sdr"]].mean()
    assert set(bins["drawn"]) == {"rt60_drawn"}
    np.testing.assert_allclose(bins[["centre", "mean"]], expected)


def test_a_count_has_whole_ticks():
    points = [("", "auxiva", mics, mics / 2, 0.1) for mics in (2, 4, 6)]
    figure, _ = chart(points, Measure("mics", "microphones"), Measure("sdr", "SDR"))
    assert all(tick == round(tick) for tick in figure.axes[0].get_xticks())
