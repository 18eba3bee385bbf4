"""Estimates that are late, short or at another rate, and gains over a mixture that holds noise."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mir_eval.separation import bss_eval_sources

import gpusep
from gpusep.dsp.alignment import find_delays
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from tests.material import mixtures

RATE = 16_000
BATCH = mixtures(Room(sample_rate=RATE, duration=2, rt60=0.3), 8)
S = BATCH.images[0, :, 0].numpy()
S = S / S.std(-1, keepdims=True) * 0.05
Y = S + 10 ** (-30 / 20) * S[::-1]
SCORE = "score --reference s1.wav s2.wav --estimate y1.wav y2.wav --csv"


def delayed(signal, samples):
    return audio.fitted(np.pad(signal, (max(0, samples), 0))[max(0, -samples) :], len(signal))


def scored(cli, estimates, more="", rate=RATE):
    for n, (s, y) in enumerate(zip(S, estimates, strict=True), 1):
        audio.write(Path(f"s{n}.wav"), s, RATE)
        audio.write(Path(f"y{n}.wav"), y, rate)
    ended = cli(f"{SCORE} {more}")
    return pd.read_csv(io.StringIO(ended.ok())), ended.err


def test_an_untouched_noisy_mixture_gains_nothing(cli):
    x = S.sum(0) + 0.07 * np.random.default_rng(0).standard_normal(S.shape[-1], np.float32)
    audio.write(Path("x.wav"), x, RATE)
    table, _ = scored(cli, [x, x], "--mixture x.wav --metrics sdr_gain")
    np.testing.assert_allclose(table["sdr_gain"], 0, atol=1e-3)
    table, _ = scored(cli, Y, "--mixture x.wav --metrics sdr_gain")
    expected = bss_eval_sources(S, Y)[0] - bss_eval_sources(S, np.stack([x, x]))[0]
    np.testing.assert_allclose(table["sdr_gain"], expected, atol=1e-3)
    cli(f"{SCORE} --metrics sdr,sdr_gain").refused("sdr_gain", "--mixture")


@pytest.mark.parametrize("metric", ["sdr_gain", "snr_out", "delta_snr", "pel", "pnr"])
def test_a_metric_that_needs_the_mixture_is_refused_without(metric):
    with pytest.raises(ValueError, match=f"{metric} cannot be scored without the mixture"):
        gpusep.score(S, Y, RATE, ["sdr", metric])


@pytest.mark.parametrize(
    ("samples", "said"), [(-1, "1 sample early"), (40, "40 samples late"), (600, "600 samples late")]
)
def test_a_delay_is_said_and_removed_when_asked(cli, samples, said):
    late = np.stack([delayed(y, samples) for y in Y])
    table, err = scored(cli, late)
    assert said in err and "--align" in err
    np.testing.assert_allclose(table["sdr"], bss_eval_sources(S, late)[0], atol=1e-3)
    table, err = scored(cli, late, "--align --metrics sdr si_sdr")
    assert said in err and "removed" in err
    np.testing.assert_allclose(table[["sdr", "si_sdr"]], 30, atol=0.3)


@given(
    st.integers(-4000, 4000), st.integers(-4000, 4000), st.sampled_from([0.01, 0.5]), st.sampled_from([1, -3])
)
def test_each_estimates_own_delay_is_found(first, second, leak, gain):
    y = gain * (S + leak * S[::-1])[::-1]
    late = torch.from_numpy(np.stack([delayed(y[0], first), delayed(y[1], second)]))
    assert find_delays(torch.from_numpy(S)[None], late[None], RATE).tolist() == [[first, second]]


def test_nothing_is_said_of_poor_or_unrelated_estimates_that_are_in_step():
    s, x = BATCH.images[:, :, 0], BATCH.mixture
    with warnings.catch_warnings(action="error"):
        for y in (gpusep.separate(x, RATE, "auxiva"), x[:, [0, 0]], s.roll(4, 0).flip(-1)):
            assert gpusep.score(s, y, RATE)["sdr"].isfinite().all()


def test_short_estimates_and_other_rates_are_scored_and_said(cli):
    table, err = scored(cli, [Y[0, :-300], Y[1, :-128]])
    assert "300 sample(s): all were cut" in err
    np.testing.assert_allclose(table["sdr"], bss_eval_sources(S[:, :-300], Y[:, :-300])[0], atol=1e-3)
    table, err = scored(cli, audio.resample(Y, RATE, 44_100), rate=44_100)
    assert "y2.wav was resampled from 44100 to 16000 Hz" in err
    np.testing.assert_allclose(table["sdr"], 30, atol=0.7)
    with pytest.warns(RuntimeWarning, match="cut to the shortest"):
        np.testing.assert_allclose(gpusep.score(S, Y[:, :-300], RATE)["sdr"], 30, atol=0.3)


def test_a_late_mixture_is_said_and_aligned_too():
    late = delayed(S.sum(0), 600)
    with pytest.warns(RuntimeWarning, match=r"mixture\(s\) are 600 samples late"):
        gain = gpusep.score(S, Y, RATE, "sdr_gain", mixture=late, align=True)["sdr_gain"]
    np.testing.assert_allclose(
        gain, gpusep.score(S, Y, RATE, "sdr_gain", mixture=S.sum(0))["sdr_gain"], atol=0.1
    )


def test_a_long_latency_that_makes_the_files_longer_is_aligned(cli):
    table, _ = scored(cli, np.pad(Y, [(0, 0), (6000, 0)]), "--align")
    assert table["sdr"].between(28, 32).all()


def test_a_list_of_estimates_may_differ_in_type_and_a_little_in_length():
    narrow = (Y[0] / np.abs(Y[0]).max() * 127 + 128).round().astype(np.uint8)
    with pytest.warns(RuntimeWarning, match="cut to the shortest"):
        assert gpusep.score(list(S), [narrow[:-9], Y[1, :-20]], RATE)["sdr"].min() > 27
    with pytest.raises(ValueError, match="signals in estimate must have one shape"):
        gpusep.score(S, [Y[0], Y[1, :9000]], RATE)
