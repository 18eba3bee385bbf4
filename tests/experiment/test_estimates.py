"""``method=estimates`` scores only files that were made from the cell's own mixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpusep
from gpusep.io import audio

EXPORT, THEIRS = "export mixtures=3 scene.duration=1", "method=estimates,auxiva method.path=theirs"


@pytest.fixture(autouse=True)
def nothing_exported_before(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSEP_CACHE", str(tmp_path / ".cache"))


def outside_system(export, change=lambda y: y):
    for file in Path(export, "mix").iterdir():
        mixture, rate = audio.read(file)
        for n, talker in enumerate(gpusep.separate(mixture, rate, "auxiva"), 1):
            audio.write(Path(f"theirs/{file.stem}_{n}.wav"), change(talker), rate)


@pytest.mark.parametrize("other", ["scene.rt60=0.15", "seed=1", "speech.split=dev", "scene.noise_db=-20"])
@pytest.mark.parametrize("by_gpusep", [True, False])
def test_estimates_of_other_mixtures_are_refused_before_anything_is_stored(cli, sweep, other, by_gpusep):
    cli(f"{EXPORT} {other} out=deep/down/set").ok()
    if by_gpusep:
        cli("separate --method auxiva --out theirs", *Path("deep/down/set/mix").iterdir()).ok()
        shutil.rmtree("deep")
    else:
        outside_system("deep/down/set")
    sweep(THEIRS).refused("theirs was made from", "scene, speech and seed")
    assert not Path("out").exists()
    sweep(f"{THEIRS} {other}").ok()
    assert abs(gpusep.compare(gpusep.load_results("out"), "sdr")["difference"][0]) < 0.01


def test_of_two_exports_the_right_one_is_told(cli, sweep):
    for name, rt60 in (("dry", 0.1), ("wet", 0.15)):
        cli(f"{EXPORT} scene.rt60={rt60} out={name}").ok()
    outside_system("wet")
    sweep(THEIRS).refused("wet")
    cli(f"run -m scene=files scene.path=dry {THEIRS}").refused("wet")
    sweep(f"{THEIRS} scene.rt60=0.15").ok()


def test_scenes_that_part_only_at_a_later_mixture_are_told_apart(cli, sweep):
    cli(f"{EXPORT} mixtures=7 scene.layouts=5 out=set").ok()
    outside_system("set")
    sweep(f"{THEIRS} mixtures=7 scene.layouts=7").refused("set")


def test_with_the_export_gone_other_speech_is_still_refused(cli, sweep):
    cli(f"{EXPORT} seed=1 out=set").ok()
    outside_system("set")
    shutil.rmtree("set")
    sweep(THEIRS).refused("was not made from these mixtures")
    sweep(f"{THEIRS} seed=1").ok()


def test_a_system_that_distorts_is_scored_and_the_record_settles_any_doubt(cli, sweep):
    cli(f"{EXPORT} out=set").ok()
    outside_system("set", lambda y: np.roll(y, 600))
    sweep(THEIRS).ok()
    record = Path("set/gpusep-export.json").read_text()
    shutil.rmtree("set")
    sweep(THEIRS).refused("copy that export's gpusep-export.json")
    Path("theirs/gpusep-export.json").write_text(record)
    sweep(THEIRS).ok()


def test_an_export_at_another_rate_is_still_that_export(cli):
    cli(f"{EXPORT} out=set").ok()
    cli("separate --method auxiva --out theirs", *Path("set/mix").iterdir()).ok()
    cli(f"run -m scene=files scene.path=set scene.sample_rate=8000 {THEIRS} metrics=[sdr]").ok()
