"""``format1/out`` was written by commit c60ea23, which also gathered its ``results.parquet`` and ``mos.csv``.

Its ratings are made-up numbers. Its ``speech`` folder held four of the demo voices.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from gpusep.scenes.speech.corpora import Demo

KEPT = Path(__file__).with_name("format1")
RATINGS_LEFT_OUT = "are left out|left out of MOS"
KEYS = ["cell", "mixture", "stage", "source"]
THEN = pd.read_parquet(KEPT / "out/results.parquet")
RUN = "run -m scene.duration=0.6 scene.sample_rate=8000 mixtures=4 out=out"
FIRST = f"{RUN} method=auxiva,multistage method.iterations=10 examples=1 metrics=[sdr,sir,pel]"


@pytest.fixture
def old(cli, request):
    if "opens_whole" not in request.node.name:
        request.getfixturevalue("unrendered")
    shutil.copytree(KEPT, ".", dirs_exist_ok=True)
    shutil.copytree(Demo().folder(), "speech", ignore=shutil.ignore_patterns("*[3-6].ogg"))


@pytest.fixture
def same_rooms(monkeypatch):
    """As if the room had not had a new version since, so that its rows can be reused."""
    monkeypatch.setattr(Room, "version", 1)


def assert_whole(cli, without=(), rows=THEN):
    now = rows[KEYS].merge(gpusep.load_results("out"))
    columns = THEN.columns.drop(list(without))
    pd.testing.assert_frame_equal(now[columns], rows[columns].reset_index(drop=True), check_dtype=False)
    assert not re.search(RATINGS_LEFT_OUT, cli("report out").ok())
    then = pd.read_csv("mos.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out/mos.csv")[then.columns], then)
    assert {"auxiva", "multistage"} <= set(re.findall(r"<h4>(\w+)", Path("out/report.html").read_text()))


def test_it_opens_whole_and_unchanged(old, cli):
    def contents():
        return {file: file.read_bytes() for file in Path("out/cells").glob("*/*")}

    before, key = contents(), Path("out/listen-key.json").read_text()
    pd.testing.assert_frame_equal(gpusep.load_results("out")[THEN.columns], THEN)
    assert_whole(cli)
    cli("listen out").ok()
    assert contents() == before and json.loads(Path("out/listen-key.json").read_text()) == json.loads(key)
    assert "method.leak=0.9" in Path("out/report.html").read_text()


def test_a_run_into_it_reuses_its_rows_and_adds_to_them(old, same_rooms, cli):
    assert "0 computed" in cli(FIRST).ok()
    assert "4 computed" in cli(f"{FIRST} mixtures=6").ok()
    assert "12 computed" in cli(f"{FIRST} mixtures=6 metrics=[sar]").ok()
    assert_whole(cli)
    table = gpusep.load_results("out")
    assert set(table["cell"]) == set(THEN["cell"]) and table["sar"].count() == 6 * 4 * 2
    assert {json.loads(file.read_text())["format"] for file in Path("out/cells").glob("*/cell.json")} == {
        1,
        2,
    }


def test_rows_of_the_earlier_simulator_stay_apart_until_they_are_renewed(old, cli):
    cli(f"{RUN} method=unprocessed metrics=[sdr]").ok()
    assert (
        gpusep.compare(gpusep.load_results("out"), "sdr")
        .query("between == 'method' and b == 'unprocessed'")
        .empty
    )
    assert_whole(cli, without=["scene"])
    assert "8 computed" in cli(FIRST).ok()
    now = THEN[KEYS].merge(gpusep.load_results("out"))
    assert set(now["scene"].str[:5]) == {"room", "room@"}
    np.testing.assert_allclose(now["sdr"], THEN["sdr"], atol=0.3)
    assert not re.search(RATINGS_LEFT_OUT, cli("report out").ok())
    then = pd.read_csv("mos.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out/mos.csv")[then.columns], then)
    Path("out/listen-key.json").unlink()  # which is all that kept the rated rows
    assert len(gpusep.load_results("out")) == len(THEN) + 4 * 2


def test_new_cells_pair_with_its_cells_although_the_speech_has_moved(old, same_rooms, cli):
    cli(f"{RUN} speech.path=speech method=unprocessed metrics=[sdr]").ok()
    tests = gpusep.compare(gpusep.load_results("out"), "sdr")
    assert tests.query("b == 'unprocessed'")["a"].tolist() == ["auxiva", "blend"]
    assert "0 computed" in cli(f"{RUN} speech.path=speech method=auxiva metrics=[sdr] examples=0").ok()
    assert_whole(cli, without=["speech_path"])


def test_its_cells_do_not_pair_with_other_speech(old, same_rooms, cli):
    Path("speech/low1.ogg").write_bytes(Path("speech/high1.ogg").read_bytes())
    assert "8 computed" in cli(f"{RUN} speech.path=speech method=auxiva,unprocessed metrics=[sdr]").ok()
    assert len(gpusep.compare(gpusep.load_results("out"), "sdr").query("b == 'unprocessed'")) == 1
    assert_whole(cli, without=["speech"])


def test_a_users_rows_are_renewed_since_their_imports_were_not_watched(old, same_rooms, cli):
    line = f"{RUN} speech.path=speech method=mine.py:blend method.leak=0.9 metrics=[sdr,mine.py:peak_error]"
    ended = cli(line)
    assert "4 computed" in ended.out
    table = gpusep.load_results("out")
    now, then = (t[t["method"] == "blend"].reset_index()[[*KEYS, "sdr", "peak_error"]] for t in (table, THEN))
    pd.testing.assert_frame_equal(now, then, atol=0.01)
    assert len(table) == len(THEN)


def test_a_copy_of_it_merges_with_the_same_cells_of_today(old, same_rooms, cli):
    cli(f"{FIRST} mixtures=5 out=today").ok()
    shutil.copytree("today/cells", "out/cells", dirs_exist_ok=True)
    assert len(gpusep.load_results("out")) == len(THEN) + 4 * 2
    assert "0 computed" in cli(f"{FIRST} mixtures=5").ok()
    assert_whole(cli)


@pytest.mark.parametrize("other", ["speech.split=dev", "scene=measured scene.path=room"])
def test_its_speech_is_still_the_same_beside_another_split_or_room(old, cli, other):
    for name, taps in (("a", [[1, 0], [0, 0.5]]), ("b", [[0, 0.5], [1, 0]])):
        audio.write(Path(f"room/{name}.wav"), np.pad(taps, [(0, 0), (0, 99)], constant_values=0.01), 8000)
    cli(f"{RUN} method=unprocessed {other}").ok()
    table = gpusep.load_results("out")
    assert set(table["speech"]) == set(THEN["speech"])
    assert table.query("speech == 'demo'")["speech_id"].nunique() == 1
