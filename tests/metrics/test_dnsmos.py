from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Anechoic
from tests.material import mixtures

SPEECH = mixtures(Anechoic(sample_rate=16_000, duration=5), 1).images[0, :, 0].numpy()
SCALES = {"dnsmos": "ovrl_mos", "dnsmos_sig": "sig_mos", "dnsmos_bak": "bak_mos"}


@pytest.fixture
def package(monkeypatch):
    """speechmos, with the features of its other network left out: they take 20 s to compile."""
    from speechmos import dnsmos

    monkeypatch.setattr(dnsmos.DNSMOS, "audio_melspec", lambda self, audio: np.zeros((900, 120)))
    return lambda signal: dnsmos.run(signal, 16_000)


def test_it_equals_its_package_with_no_reference(package):
    y = SPEECH * np.float32([[1], [0.1]])
    scores = gpusep.score(None, y, 16_000, list(SCALES))
    expected = [[one[scale] for scale in SCALES.values()] for one in map(package, y)]
    np.testing.assert_allclose(np.transpose(list(scores.values())), expected, atol=1e-3)
    assert abs(expected[0][0] - expected[1][0]) > 0.01
    as_stored = np.round(y[:1] * 2**31).astype(np.int32)
    assert gpusep.score(None, as_stored, 16_000, "dnsmos")["dnsmos"] == pytest.approx(
        expected[0][0], abs=1e-3
    )


def test_the_command_judges_recordings_of_any_length_rate_and_level_alone(cli, package):
    short = SPEECH[:1, :75_000]
    audio.write(Path("a.wav"), audio.resample(short, 16_000, 48_000), 48_000)
    audio.write(Path("loud.wav"), 1000 * short[:, :74_000], 16_000)
    audio.write(Path("silent.wav"), 0 * short, 16_000)
    ended = cli("score --estimate a.wav loud.wav silent.wav --csv")
    Path("found.csv").write_text(ended.ok())
    expected = [
        package(x[0])["ovrl_mos"] for x in (short, short[:, :74_000] / np.abs(short[:, :74_000]).max())
    ]
    np.testing.assert_allclose(pd.read_csv("found.csv")["dnsmos"], [*expected, np.nan], atol=0.03)
    assert "a model's prediction" in ended.err and "the estimate is silent" in ended.err
    cli("score --estimate a.wav --metrics sdr").refused("sdr", "--reference")


def test_a_study_gives_no_method_an_edge_by_its_gain_and_calls_it_a_prediction(sweep, cli):
    Path("m.py").write_text("def scaled(x, gain=1.0):\n    return gain * x[[0, 0]]")
    printed = sweep(
        "method=m.py:scaled method.gain=0.001,50 metrics=[dnsmos] mixtures=1 scene.duration=5"
    ).ok()
    table = gpusep.load_results("out")
    assert np.ptp(table["dnsmos"]) < 1e-3 and table["dnsmos_model"].str.startswith("speechmos@").all()
    assert "a model's prediction" in printed
