import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Anechoic, Room
from tests.material import agreement_db, mixtures


def recording(rate=16_000):
    return (
        mixtures(Anechoic(sample_rate=rate, duration=2.01, spacing=0.05, angles=[40, 120]), 1)
        .images[0]
        .numpy()
    )


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 8000, "PCM_U8"),
        ("é [1], b.WAV", 22_050, "PCM_24"),
        ("a.flac", 44_100, None),
        ("a.ogg", 16_000, None),
    ],
)
def test_separate_writes_each_talker_at_the_inputs_rate_and_length(cli, name, rate, subtype):
    images = recording(rate)
    soundfile.write(name, images.sum(0).T, rate, subtype)
    cli("separate --out talkers", name).ok()
    outputs = [audio.read(Path("talkers", f"{Path(name).stem}_{k}.wav")) for k in (1, 2)]
    assert {output_rate for _, output_rate in outputs} == {rate}
    assert gpusep.score(images[:, 0], np.vstack([signal for signal, _ in outputs]), rate)["sdr"].min() > 8


def test_separate_never_clips_or_overwrites(cli):
    x = recording().sum(0)
    audio.write(Path("a.wav"), 40 * x, 16_000)
    command = "separate a.wav --method auxiva --set iterations=5 --out ."
    cli(command).ok()
    y = np.vstack([audio.read(Path(f"a_{k}.wav"))[0] for k in (1, 2)])
    assert np.abs(y).max() < 1 and np.corrcoef(y.sum(0), x[0])[0, 1] > 0.999
    Path("a_2.wav").write_text("mine")
    cli(command).refused("exists")
    assert Path("a_2.wav").read_text() == "mine"
    cli(f"{command} --overwrite").ok()
    assert agreement_db(y[1], audio.read(Path("a_2.wav"))[0]) > 100

    audio.write(Path("other/a.wav"), x, 16_000)
    cli("separate a.wav other/a.wav --method auxiva --out new --overwrite").refused("just written")


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes = []

    def noted(x, *arguments, **options):
        sizes.append(len(x))
        return gpusep.separate(x, *arguments, **options)

    monkeypatch.setattr("gpusep.cli.separate.separate", noted)
    return sizes


def test_files_of_one_shape_are_separated_together_and_each_as_if_alone(cli, batch_sizes):
    images = recording()
    signals = {"two": images.sum(0), "one": images[0] + 0.003 * images[1], "short": images.sum(0)[:, :-9]}
    for name, signal in signals.items():
        audio.write(Path(f"{name}.wav"), signal, 16_000)
    together = cli("separate two.wav one.wav short.wav --out together").ok()
    alone = [cli(f"separate {name}.wav --out alone").ok() for name in signals]
    assert batch_sizes == [2, 1, 1, 1, 1] and together.replace("together", "alone") == "".join(alone)
    assert "found 1 talker;" in alone[1] and "found 2 talkers" in alone[0]
    for name, file in audio.by_name(Path("alone")).items():
        assert agreement_db(audio.read(file)[0], audio.read(Path("together", f"{name}.wav"))[0]) > 40


def test_a_warning_names_its_own_file_of_a_batch(cli, batch_sizes):
    x = np.vstack([recording().sum(0), recording()[0, :1]])
    audio.write(Path("good.wav"), x, 16_000)
    audio.write(Path("twins.wav"), x[[0, 1, 1]], 16_000)
    ended = cli("separate good.wav twins.wav --method auxiva --sources 3 --out y")
    assert ended.status == 0
    assert batch_sizes == [2, 1, 1] and "twins.wav: 1 mixture" in ended.err and "good.wav" not in ended.err


def test_a_warning_about_no_file_is_printed_and_the_batch_kept(cli, batch_sizes, monkeypatch):
    monkeypatch.setattr(
        "gpusep.runtime.iterate.compiled_result", lambda *_: warnings.warn("no compiler", stacklevel=1)
    )
    for name in "ab":
        audio.write(Path(f"{name}.wav"), recording().sum(0), 16_000)
    ended = cli("separate a.wav b.wav --method auxiva --sources 2 --out y")
    assert (ended.status, ended.err, batch_sizes) == (0, "gpusep: no compiler\n", [2])


def test_silence_is_heard_at_no_microphone(cli):
    audio.write(
        Path("a.wav"),
        mixtures(Room(sample_rate=8000, noise_db=-25, duration=0.6), 1).mixture[0].numpy(),
        8000,
    )
    ended = cli("separate a.wav --method pedersen --out y")
    assert "only silence" in ended.err and "microphone" not in ended.out


def test_bad_files_are_reported_and_the_others_done(cli):
    x = recording().sum(0)
    for name, signal in {
        "mono": x[:1],
        "twins": x[[0, 0]],
        "mute": 0 * x,
        "nan": x * np.nan,
        "good": x,
    }.items():
        audio.write(Path(f"{name}.wav"), signal, 16_000)
    Path("text.wav").write_text("hello")
    ended = cli(
        "separate mono.wav twins.wav mute.wav nan.wav text.wav gone.wav good.wav --method auxiva --out y"
    )
    causes = ["is mono", "identical", "silent", "NaN", "cannot read", "no file"]
    assert ended.status == 1
    assert all(cause in line for cause, line in zip(causes, ended.err.splitlines(), strict=True))
    assert sorted(file.name for file in Path("y").iterdir()) == ["good_1.wav", "good_2.wav"]


@pytest.mark.parametrize(
    ("names", "stem"),
    [(["talk_mic1", "talk_mic2"], "talk"), (["left", "right"], "left"), (["a/x", "b/x"], "x")],
)
def test_a_mono_file_for_each_microphone_is_one_recording(cli, names, stem):
    x = mixtures(Room(rt60=0.5, spacing=1, duration=2), 1).mixture[0].numpy()
    audio.write(Path("both.wav"), x, 10_000)
    for name, channel in zip(names, x, strict=True):
        audio.write(Path(f"{name}.wav"), channel, 10_000)
    cli("separate both.wav --method auxiva --out y").ok()
    assert "as one recording" in cli("separate --method auxiva --out y", *(f"{n}.wav" for n in names)).ok()
    for k in (1, 2):
        assert agreement_db(*(audio.read(Path(f"y/{name}_{k}.wav"))[0] for name in ("both", stem))) > 60


def test_unrelated_mono_files_are_joined_only_when_asked(cli):
    first, second = recording()[:, 0]
    audio.write(Path("1.wav"), first, 16_000)
    audio.write(Path("2.wav"), second[:-7], 16_000)
    ended = cli("separate 1.wav 2.wav --method auxiva --out y")
    ended.failed("mono", "--microphones")
    assert not Path("y").exists()
    ended = cli("separate 1.wav 2.wav --method auxiva --out y --microphones")
    assert ended.ok() and "7 sample(s): all were padded" in ended.err
    assert audio.inspect(Path("y/1_2.wav")).length == len(first)


def test_separate_counts_the_talkers_of_nine_channels_and_says_what_it_found(cli):
    x = mixtures(Room(sample_rate=8000, mics=8, spacing=0.04, noise_db=-30), 1).mixture[0].numpy()
    audio.write(Path("a.wav"), np.vstack([0 * x[:1], x]), 8000)
    said = cli("separate a.wav --method auxiva --out y").ok()
    assert "found 2 talkers; heard at microphone 1; silent or a copy: channel 0" in said
    assert sorted(file.name for file in Path("y").iterdir()) == ["a_1.wav", "a_2.wav"]
    assert "found" not in cli("separate a.wav --method auxiva --sources 3 --out z").ok()
    assert Path("z/a_3.wav").exists()


def test_separate_names_the_microphone_of_each_side_of_a_call(cli):
    audio.write(Path("call.wav"), recording()[:, 0], 16_000)
    assert (
        "found 2 talkers; heard at microphones 0, 1" in cli("separate call.wav --method auxiva --out y").ok()
    )


def test_separate_refuses_stereo_that_is_really_mono(cli):
    m = recording().sum(0)[0]
    soundfile.write("a.wav", np.stack([m, 0.8 * m]).T, 16_000, "PCM_16")
    cli("separate a.wav --out y").refused("really mono")


def test_score_matches_files_and_names_mismatches(cli):
    s = recording()[:, 0]
    y = (s + 0.1 * s[::-1])[::-1]
    for name, signal in {
        "r1": s[0],
        "r2": s[1],
        "=e1": y[0],
        "e2": y[1],
        "both": y,
        "short": y[0, 8000:],
    }.items():
        audio.write(Path(f"{name}.wav"), signal, 16_000)
    score = "score --reference r1.wav r2.wav --estimate"
    table = pd.read_csv(io.StringIO(cli(f"{score} =e1.wav e2.wav --csv --metrics sdr,stoi").ok()))
    assert table["estimate"].tolist() == ["e2.wav", "'=e1.wav"]
    np.testing.assert_allclose(table["sdr"], 20, atol=0.3)
    assert "both.wav[1]" in cli(f"{score} both.wav").ok()
    cli(f"{score} e2.wav short.wav").refused("lengths differ", "short.wav")
    cli(f"{score} e2.wav").refused("counts differ")
