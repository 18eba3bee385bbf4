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
from gpusep.cli.main import run_command
from gpusep.io import audio
from gpusep.scenes.speech.corpora import Demo
from gpusep.store.folder import ResultFolder

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $\\frac{ & 50%_#"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "out"
    line = "run -m scene.noise_db=null,-20 method=multistage,auxiva scene.duration=1 mixtures=6 examples=1"
    assert run_command([*line.split(), "method.iterations=20", f"out={out}"]) == 0
    return out


@pytest.fixture
def out(finished, cli):
    return Path(shutil.copytree(finished, "out")).resolve()


@pytest.fixture
def key(out, cli):
    cli("listen out").ok()
    return json.loads((out / "listen-key.json").read_text())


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
    assert all((out / link).exists() for link in re.findall(r'href="([\w/]+\.\w+)"', page))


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


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_in_a_browser_from_the_report_through_the_listening_test_to_mos(out, key, cli):
    from playwright.sync_api import sync_playwright

    cli("report out").ok()
    problems, orders = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or problems.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert "SDR" in page.inner_text("#findings")
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.eval_on_selector(
            "audio", "async (clip) => (await clip.play(), clip.duration)"
        ) == pytest.approx(1)

        page.goto((out / "listen" / "index.html").as_uri())
        for listener, bonus in (('=Ann "A", <b>', 1), ("Bo", 2)):
            page.fill("#listener", listener)
            page.click("#start button")
            orders.append([])
            for number in range(len(key)):
                if number == 3:
                    page.reload()
                assert f"Clip {number + 1} of" in page.inner_text("#place")
                assert page.is_disabled("#scale button")
                orders[-1].append(page.get_attribute("audio", "src").removesuffix(".wav"))
                page.eval_on_selector("audio", "(clip) => clip.play()")
                page.click(f"#scale button[value='{bonus + 2 * (key[orders[-1][-1]]['stage'] == 'smooth')}']")
            with page.expect_download() as download:
                page.click("#save")
            download.value.save_as(out / download.value.suggested_filename)
            with page.expect_navigation():
                page.click("#leave")
        assert orders[0] != orders[1] and sorted(orders[0]) == sorted(key)

        cli("report out").ok()
        page.goto((out / "report.html").as_uri())
        assert "3.50" in page.inner_text("#mos ~ .scroll")
    assert not problems
    assert pd.read_csv(out / "mos.csv")["MOS multistage (mask)"].tolist() == [1.5, 1.5]
