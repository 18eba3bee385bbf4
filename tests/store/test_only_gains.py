"""A result folder only gains, and never mixes what was made from different versions or inputs."""

import errno
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpusep
from gpusep.experiment import shard_writer
from gpusep.io import audio
from gpusep.methods.iva.auxiva import AuxIva
from gpusep.methods.registry import method_classes
from gpusep.metrics import bss_eval
from gpusep.metrics.registry import built_in_metrics
from gpusep.options import Options
from gpusep.scenes.kinds import SCENES, Room
from gpusep.scenes.speech.corpora import Demo

KEYS = ["cell", "mixture", "stage", "source"]


def results(folder="out"):
    return gpusep.load_results(folder).sort_values(KEYS, ignore_index=True)


def assert_still_there(before, after):
    pd.testing.assert_frame_equal(before[KEYS].merge(after)[before.columns], before)


@pytest.fixture
def speech(cli):
    return Path(shutil.copytree(Demo().folder(), "speech"))


@pytest.fixture
def separated(monkeypatch):
    """The size of each batch that auxiva is given."""
    stages, sizes = AuxIva.stages, []
    monkeypatch.setattr(AuxIva, "stages", lambda self, x: sizes.append(len(x.level)) or stages(self, x))
    return sizes


def interrupt(monkeypatch, after_shards=0):
    write, calls = shard_writer.write_shard, iter(range(1000))

    def interrupted(shard):
        if next(calls) >= after_shards:
            raise KeyboardInterrupt
        write(shard)

    monkeypatch.setattr(shard_writer, "write_shard", interrupted)


def test_another_metric_on_fewer_mixtures_keeps_every_row(sweep, cli):
    sweep("mixtures=7 shard_size=4").ok()
    before = results()
    assert "3 computed" in sweep("mixtures=3 metrics=[stoi]").ok()
    after = results()
    assert_still_there(before, after)
    sweep("mixtures=3 metrics=[stoi] out=fresh").ok()
    np.testing.assert_allclose(after["stoi"], [*results("fresh")["stoi"], *[np.nan] * 8], atol=1e-4)
    assert "0 computed" in sweep("mixtures=3 metrics=[sdr,stoi]").ok()
    assert "without some score" not in cli("report out").ok()


@pytest.mark.parametrize("more", ["verify=2", "examples=2", "keep_audio=true"])
def test_asking_more_of_the_first_mixtures_keeps_every_row(sweep, more):
    sweep("mixtures=6").ok()
    before = results()
    assert "2 computed" in sweep(f"mixtures=2 {more}").ok()
    assert "0 computed" in sweep(f"mixtures=2 {more}").ok()
    pd.testing.assert_frame_equal(results(), before)


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_pass_that_fails_takes_nothing_away_and_fails_the_run(sweep, monkeypatch):
    sweep().ok()
    before = results()
    monkeypatch.setattr(bss_eval, "LOADING", 1e-4)
    ended = sweep("verify=1")
    ended.failed("1 mixture(s) failed this time")
    assert "mir_eval" in ended.err
    pd.testing.assert_frame_equal(results(), before)


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize("shards", [0, 1])
@pytest.mark.parametrize("change", ["metric", "version"])
def test_ctrl_c_in_a_rerun_leaves_the_table_whole(sweep, monkeypatch, change, shards):
    sweep("mixtures=6").ok()
    before = results()
    monkeypatch.setattr(AuxIva, "version", 1 + (change == "version"))
    interrupt(monkeypatch, shards)
    assert sweep("mixtures=6 shard_size=2 metrics=[sdr,sir,sar]").status == 130
    assert_still_there(before, results())
    assert_still_there(before, pd.read_parquet("out/results.parquet"))


def test_kept_audio_gives_any_later_metric_without_separating(sweep, separated):
    line = "method=multistage,auxiva method.first_stage=auxiva method.iterations=5 method.window_length=256"
    later = "metrics=[sdr,stoi,pel,pnr,snr_out]"
    sweep(f"{line} keep_audio=true metrics=[sir]").ok()
    separated.clear()
    assert "6 computed" in sweep(f"{line} {later}").ok()
    assert not separated
    sweep(f"{line} {later} out=fresh").ok()
    scores = ["mic", "sdr", "stoi", "pel", "pnr", "snr_out"]
    pd.testing.assert_frame_equal(results()[scores], results("fresh")[scores], atol=1e-6)
    assert results()["pel"].notna().any() and (results()["seconds"] > 0).all()


def test_damaged_kept_audio_is_separated_again(sweep, separated):
    sweep("keep_audio=true").ok()
    next(Path("out/cells").glob("*/estimates-1-*")).write_bytes(b"PK")
    separated.clear()
    sweep("metrics=[sar]").ok()
    assert separated == [3] and results()["sar"].notna().all()


@pytest.mark.usefixtures("unrendered")
def test_a_new_version_replaces_rows_only_when_it_has_them_all(sweep, monkeypatch, cli):
    sweep("mixtures=4 scene.rt60=0.05,0.1").ok()
    old = results()
    monkeypatch.setattr(AuxIva, "version", 2)
    assert "keeps auxiva@" in sweep("mixtures=2 scene.rt60=0.1").ok()
    sizes = results().groupby(["method", "rt60"]).size()
    (earlier,) = set(results()["method"]) - {"auxiva"}
    assert sizes.to_dict() == {("auxiva", 0.1): 4, (earlier, 0.05): 8, (earlier, 0.1): 8}
    along_rt60 = gpusep.compare(results()).query("between == 'rt60'")
    assert set(along_rt60["method"]) == {earlier} and f"keeps {earlier}" in cli("report out").ok()

    sweep("mixtures=4 scene.rt60=0.05,0.1 metrics=[sdr]").ok()
    assert results().groupby("method")["sir"].count().to_dict() == {"auxiva": 4, earlier: 16}
    sweep("mixtures=4 scene.rt60=0.05,0.1").ok()
    assert set(results()["method"]) == {"auxiva"} and results()[KEYS].equals(old[KEYS])

    monkeypatch.setattr(AuxIva, "version", 1)
    assert "0 computed" in sweep("mixtures=4 scene.rt60=0.05,0.1").ok()
    pd.testing.assert_frame_equal(results(), old)


def test_a_version_renews_the_cells_that_use_it_and_no_others(sweep, monkeypatch):
    line = "method=auxiva,multistage,unprocessed method.first_stage=auxiva method.iterations=2"
    sweep(line).ok()
    monkeypatch.setattr(AuxIva, "version", 2)
    assert "6 computed" in sweep(line).ok()
    monkeypatch.setattr(Room, "version", Room.version + 1)
    assert "9 computed" in sweep(line).ok()
    assert results()["cell"].nunique() == 3


def test_a_new_version_of_a_metric_renews_that_metric_alone(sweep, monkeypatch):
    sweep("method=auxiva,unprocessed").ok()
    before, sir = results(), built_in_metrics()["sir"]
    doubled = replace(sir, version=2, compute=lambda match, taps: 2 * sir.compute(match, taps))
    monkeypatch.setitem(built_in_metrics(), "sir", doubled)
    sweep().ok()
    after, renewed = results(), before["method"] == "auxiva"
    (earlier,) = after.filter(like="sir@")
    np.testing.assert_allclose(after["sir"], (2 * before["sir"]).where(renewed), atol=1e-4)
    assert after[earlier].equals(before["sir"].mask(renewed))
    assert_still_there(before.drop(columns="sir"), after)
    assert set(gpusep.compare(after)["metric"]) == {"sdr", "seconds"}
    sweep("method=unprocessed").ok()
    assert results().filter(like="sir@").empty


def test_new_options_with_defaults_leave_cells_and_rows_as_they_were(sweep, monkeypatch):
    sweep("method.nfft=512").ok()
    before = results()

    @dataclass(frozen=True, kw_only=True)
    class GrownAuxIva(AuxIva):
        update: str = "ip"
        lead: int = None

        def resolve(self, setup):
            method = super().resolve(setup)
            return method.defaulting(lead=method.nfft // 2)

    @dataclass(frozen=True, kw_only=True)
    class Weather(Options):
        humidity: float = 1.0

    @dataclass(frozen=True, init=False)
    class GrownRoom(Room):
        weather: Weather

    monkeypatch.setitem(method_classes(), "auxiva", GrownAuxIva)
    monkeypatch.setitem(SCENES, "room", GrownRoom)
    sweep("method=unprocessed").ok()
    tests = gpusep.compare(results(), "sdr")
    assert tests["between"].tolist() == ["method"] and "humidity" not in tests
    assert "0 computed" in sweep("method.nfft=512").ok()
    assert_still_there(before, results())
    assert "6 computed" in sweep("method.nfft=512 scene.humidity=0.5,1 method.update=iss").ok()


def test_a_changed_default_is_another_cell_and_the_first_is_still_found(sweep, monkeypatch):
    sweep().ok()

    @dataclass(frozen=True, kw_only=True)
    class Hastier(AuxIva):
        first_defaults = {"iterations": 30}
        iterations: int = 5

    monkeypatch.setitem(method_classes(), "auxiva", Hastier)
    assert "3 computed" in sweep().ok() and "0 computed" in sweep("method.iterations=30").ok()


@pytest.mark.parametrize(
    ("first", "same"),
    [
        ("", "method.nfft=1024 scene.mics=2 scene.angles=[130,50]"),
        ("method.nfft=512", "method.window_length=512"),
        ("method.nfft=512", "method.nfft=512 method.hop=128"),
    ],
)
def test_an_option_set_to_what_it_would_be_is_the_same_cell(sweep, first, same):
    sweep(first).ok()
    assert "0 computed" in sweep(same).ok()


@pytest.mark.parametrize(
    ("base", "idle"),
    [
        ("", "method.wpe_taps=4,5"),
        ("", "scene.min_separation=10,20"),
        ("scene=anechoic scene.angles=[40,120]", "scene.angle_step=10,20"),
        ("method=multistage method.first_stage=auxiva", "method.penalty=0.01,0.02"),
    ],
)
def test_an_option_with_no_effect_makes_no_cell_and_is_pointed_out(sweep, base, idle):
    assert "no effect" not in sweep(base).ok()
    printed = sweep(f"{base} {idle}").ok()
    assert "1 cell(s), 3 mixtures: 0 computed" in printed
    assert f"{idle.partition('=')[0]} has no effect" in printed


def test_wpe_off_is_compared_with_each_setting_of_wpe_on(sweep):
    printed = sweep("method=unprocessed method.wpe=false,true method.wpe_taps=3,5").ok()
    assert "3 cell(s)" in printed and "no effect" not in printed
    tests = gpusep.compare(results(), "sdr")[["between", "a", "b"]]
    assert tests.to_numpy().tolist() == [["wpe", "False", "True"]] * 2 + [["wpe_taps", "3", "5"]]


def test_moved_speech_is_the_same_speech(sweep, speech):
    sweep("speech.path=speech method=auxiva,unprocessed").ok()
    before = results()
    speech.rename("elsewhere")
    assert "0 computed" in sweep("speech.path=elsewhere").ok()
    assert_still_there(before.drop(columns=["speech", "speech_path"]), results())
    assert set(results()["speech"]) == {"elsewhere"} and len(gpusep.compare(results(), "sdr")) == 1


def test_a_moved_data_set_is_the_same_scene(cli, sweep):
    cli("export mixtures=2 scene.duration=1 out=set").ok()
    cli("run scene=files scene.path=set method=unprocessed out=out").ok()
    Path("set").rename("moved")
    printed = cli("run scene=files scene.path=moved method=unprocessed seed=3 out=out").ok()
    assert "0 computed" in printed and "seed has no effect" in printed


def test_a_new_file_is_other_speech_and_evicts_nothing(sweep, speech):
    sweep("speech.path=speech method=auxiva,unprocessed").ok()
    before = results()
    shutil.copy(speech / "low1.ogg", speech / "new.ogg")
    assert "3 computed" in sweep("speech.path=speech").ok()
    assert_still_there(before.drop(columns="speech"), results())
    tests = gpusep.compare(results(), "sdr").set_index("between")
    assert sorted(tests.index) == ["method", "speech"] and "different speech" in tests["flags"]["speech"]


def test_a_few_changed_samples_are_noticed_and_so_is_their_return(sweep, speech):
    for file in speech.glob("*.ogg"):
        audio.write(file.with_suffix(".wav"), *audio.read(file))
        file.unlink()
    sweep("speech.path=speech method=auxiva,unprocessed").ok()
    before = results()
    used = speech / f"{before['talker'][0]}.wav"
    used.touch()
    assert "0 computed" in sweep("speech.path=speech").ok()
    original = used.read_bytes()
    used.write_bytes(original[:8000] + bytes(400) + original[8400:])
    assert "3 computed" in sweep("speech.path=speech").ok()
    assert results().groupby("speech")["method"].nunique().tolist() == [1, 2]
    used.write_bytes(original)
    assert "0 computed" in sweep("speech.path=speech").ok()
    assert_still_there(before, results())


@pytest.mark.parametrize("out", ["speech/runs/first", "speech"])
def test_what_gpusep_writes_into_the_speech_folder_is_no_talker(sweep, cli, speech, out):
    line = f"speech.path=speech examples=1 out={out}"
    sweep(line).ok()
    cli(f"listen {out}").ok()
    cli("export mixtures=1 scene.duration=1 out=speech/set").ok()
    printed = sweep(line).ok()
    assert "12 talkers" in printed and "0 computed" in printed


@pytest.mark.usefixtures("unrendered")
def test_folders_from_two_machines_merge_by_copying(sweep, cli, speech):
    sweep("speech.path=speech mixtures=4 metrics=[sdr]").ok()
    speech.rename("theirs")
    sweep("speech.path=theirs mixtures=2 metrics=[sir] method=auxiva,unprocessed out=other").ok()
    shutil.copytree("other", "out", dirs_exist_ok=True)
    assert results().groupby("method")[["sdr", "sir"]].count().to_numpy().tolist() == [[8, 4], [0, 4]]
    assert gpusep.compare(results(), "sir")["between"].tolist() == ["method"]
    cli("report out").ok()
    assert len(pd.read_csv("out/results.csv")) == 12
    assert Path("out/report.html").read_text().count("gpusep run -m") == 2
    assert "0 computed" in sweep("speech.path=theirs mixtures=2").ok()


def test_other_speech_at_the_same_path_is_not_paired(sweep, speech):
    sweep("speech.path=speech").ok()
    for file in speech.glob("*.ogg"):
        signal, rate = audio.read(file)
        audio.write(file, signal[:, ::-1], rate)
    sweep("speech.path=speech method=unprocessed out=other").ok()
    side_by_side = pd.concat([results(), results("other")])
    shutil.copytree("other", "out", dirs_exist_ok=True)
    for table in (results(), side_by_side):
        assert len(table) == 12 and gpusep.compare(table).empty


def test_the_summary_says_when_a_metric_covers_fewer_mixtures(sweep):
    assert "Only some" not in sweep().ok()
    assert "Only some of these mixtures were scored by sar." in sweep("mixtures=2 metrics=[sar]").ok()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_used_all_the_same(sweep, cli, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    sweep().ok()
    assert "1 computed" in sweep("mixtures=4").ok()
    Path("out/results.csv").unlink()
    cli("report out").ok()
    assert len(pd.read_csv("out/results.csv")) == 8
