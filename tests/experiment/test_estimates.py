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
    outside_system("set", lambda y: y[::-1])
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


def near_perfect(name, change=lambda y: y, first=1, rate=10_000):
    """Estimates that are 30 dB from their references, and come in the other order."""
    for k in range(3):
        s = np.stack([audio.read(Path(f"set/s{n}/{k:06d}.wav"))[0] for n in (2, 1)])
        y = s + 10 ** (-30 / 20) * s[::-1] * s[:, :1].std((1, 2), keepdims=True) / s[::-1, :1].std(
            (1, 2), keepdims=True
        )
        files = {"": y[:, 0]} if "{n}" not in name else dict(enumerate(y, first))
        for n, signal in files.items():
            audio.write(
                Path("theirs", name.format(clip=f"{k:06d}", k=k, other=(k + 1) % 3, n=n)),
                change(signal),
                rate,
            )


def si_sdr(sweep, more=""):
    printed = sweep(f"method=estimates method.path=theirs metrics=[si_sdr] {more}").ok()
    return gpusep.load_results("out")["si_sdr"], printed


@pytest.mark.parametrize(
    ("name", "first"),
    [
        *((name, 1) for name in ("{clip}_{n}.wav", "s{n}/{clip}.wav", "{clip}.wav", "{clip}_est{n}.wav")),
        *(
            (name, 1)
            for name in ("ex_{k}/s{n}_estimate.wav", "item{k}_source{n}hat.wav", "{clip}/source{n}hat.wav")
        ),
        *((name, 0) for name in ("ex_{k}/s{n}_estimate.wav", "{clip}_{n}.wav")),
    ],
)
def test_estimates_are_found_as_systems_name_them_and_may_be_stereo(cli, sweep, name, first):
    cli(f"{EXPORT} out=set").ok()
    near_perfect(name, first=first)
    scores, printed = si_sdr(sweep)
    np.testing.assert_allclose(scores, 30, atol=0.1)
    assert "estimate(s)" not in printed


@pytest.mark.parametrize(
    ("name", "mixture"),
    [
        ("ex_{other}/s{n}_estimate.wav", "ex_{}/mixture.wav"),
        ("item{other}_source{n}hat.wav", "item{}_mix.wav"),
    ],
)
def test_a_recipes_own_numbers_are_matched_by_the_mixtures_that_it_saved(cli, name, mixture):
    cli(f"{EXPORT} seed=1 out=set").ok()  # the first three of seed 0 share a talker's words
    near_perfect(name)
    line = "run scene=files scene.path=set method=estimates method.path=theirs metrics=[si_sdr] out=out"
    cli(line).refused("name each file after its clip")
    for k in range(3):
        audio.write(
            Path("theirs", mixture.format((k + 1) % 3)),
            3 * audio.read(Path(f"set/mix/{k:06d}.wav"))[0][0],
            10_000,
        )
    cli(line).ok()
    np.testing.assert_allclose(gpusep.load_results("out")["si_sdr"], 30, atol=0.1)


def test_late_estimates_are_pointed_out_and_aligned_when_asked(cli, sweep):
    cli(f"{EXPORT} out=set").ok()
    near_perfect("{clip}_{n}.wav", lambda y: np.pad(y, [(0, 0), (600, 0)]))
    shutil.rmtree("set")
    scores, printed = si_sdr(sweep)
    assert scores.max() < 0 and "600 samples late" in printed and "method.align=true" in printed
    shutil.rmtree("out")
    scores, printed = si_sdr(sweep, "method.align=true")
    np.testing.assert_allclose(scores, 30, atol=0.1)
    assert "delay was removed" in printed and set(gpusep.load_results("out")["estimate_delay"]) == {600}


def test_short_estimates_and_other_rates_are_scored_and_said(cli, sweep):
    cli(f"{EXPORT} out=set").ok()
    near_perfect("{clip}_{n}.wav", lambda y: audio.resample(y[:, :-20], 10_000, 16_000), rate=16_000)
    scores, printed = si_sdr(sweep)
    assert scores.mean() > 20 and "up to 20 samples short" in printed and "from 16000 to 10000 Hz" in printed


def test_an_export_that_shares_no_clip_vouches_for_nothing(cli, sweep):
    cli(f"{EXPORT} seed=1 out=set").ok()
    outside_system("set")
    record = Path("set/gpusep-export.json")
    record.write_text(record.read_text().replace('"00000', '"other'))
    sweep(THEIRS).refused("was not made from these mixtures")
    shutil.copy(record, "theirs")
    sweep(THEIRS).refused("was not made from these mixtures")
