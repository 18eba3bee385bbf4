import os
import warnings

import numpy as np
import pesq
import pystoi
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mir_eval.separation import bss_eval_sources
from scipy.linalg import lstsq, toeplitz
from scipy.signal import butter, resample_poly, sosfilt

import gpusep
from gpusep.dsp.stft import mask_stft
from gpusep.metrics.registry import built_in_metrics
from gpusep.metrics.scorer import Match
from gpusep.metrics.truth import Truth
from gpusep.scenes.kinds import Anechoic
from tests.material import mixtures
from tests.oracles import multistage as oracle

RATIOS = ("sdr", "sir", "sar")
FORMULAS = [name for name, metric in built_in_metrics().items() if not metric.model]


def talkers(sources=2, rate=16_000, seconds=2):
    scene = Anechoic(sources=sources, sample_rate=rate, duration=seconds)
    return mixtures(scene, 1).images[0, :, 0].numpy()


def degraded(s, leak, seed=0):
    random = np.random.default_rng(seed)
    mixing = np.eye(len(s)) + leak * random.normal(size=(len(s), len(s)))
    return (mixing @ s + leak * s.std() * random.normal(size=s.shape)).astype(np.float32)


@pytest.mark.parametrize("sources", [2, 3, 4])
@pytest.mark.parametrize("leak", [0.3, 0.004])
def test_bss_eval_matches_mir_eval(sources, leak):
    s = talkers(sources)
    y = np.roll(degraded(s, leak), 1, 0)
    *theirs, order = bss_eval_sources(s.astype(float), y.astype(float))
    assert leak > 0.1 or 40 < theirs[0].mean() < 50
    for copies in (1, 13):  # the size of the batch sets the size of Schur's blocks
        ours = gpusep.score(np.stack([s] * copies), np.stack([y] * copies), 16_000, order=True)
        np.testing.assert_allclose([ours[name][-1] for name in RATIOS], theirs, atol=1e-4)
        assert ours["order"][-1].tolist() == order.tolist()


@pytest.mark.parametrize(
    "change", [lambda s: s + 0.3, lambda s: s[:, 3000:3700], lambda s: resample_poly(s, 2, 1, axis=1)]
)
def test_offset_short_and_upsampled_references_match_mir_eval(change):
    s = change(talkers()).astype(np.float32)
    y = degraded(s, 0.05)
    ours = gpusep.score(s, y, 16_000)
    np.testing.assert_allclose(
        list(ours.values()), bss_eval_sources(s.astype(float), y.astype(float))[:3], atol=1e-4
    )


def test_band_limited_references_match_a_regularised_least_squares_fit():
    """Their Gram matrix is singular, and mir_eval's answer is rounding noise."""
    s = sosfilt(butter(16, 0.25, output="sos"), talkers(seconds=0.5) * np.hanning(8000))
    y = degraded(s, 0.05).astype(float)
    delayed = toeplitz(np.pad(s[0], (0, 511)), np.zeros(512))
    stacked = np.vstack([delayed, np.sqrt(1e-13 * s[0] @ s[0]) * np.eye(512)])
    target = (delayed @ lstsq(stacked, np.pad(y[0], (0, 1023)))[0])[:8000] @ y[0]
    scores = gpusep.score(s, y, 16_000)
    assert scores["sdr"][0] == pytest.approx(10 * np.log10(target / (y[0] @ y[0] - target)), abs=0.01)
    assert (scores["sdr"] < np.minimum(scores["sir"], scores["sar"] + 0.1)).all()


@pytest.mark.filterwarnings("ignore:.*samples early")  # a cosine is a delay to a sine
def test_si_sdr_of_orthogonal_noise():
    t = np.arange(8000) * 2 * np.pi / 100
    assert gpusep.score([np.sin(t)], [3 * (np.sin(t) + 0.1 * np.cos(t))], 8000, "si_sdr")[
        "si_sdr"
    ] == pytest.approx(20)


def test_mask_scores_follow_their_definitions():
    s, settings = talkers(rate=10_000).astype(float), (512, 2048, 128, "hamming")
    S = oracle.stft(s, *settings)
    ideal, mask = np.abs(S) > np.abs(S[::-1]), np.abs(S) * [[[0.5]], [[2]]] > np.abs(S[::-1])
    I, y, e1, e2 = (
        oracle.istft(M * S.sum(0), 20_000, *settings) for M in (ideal, mask, ideal & ~mask, mask & ~ideal)
    )
    I2, y2, e12, e22, error, own = (np.square(v).sum(-1) for v in (I, y, e1, e2, I - y, s))
    expected = {"pel": 100 * e12 / I2, "pnr": 100 * e22 / y2}
    expected |= {"snr_in": 10 * np.log10(own / own[::-1]), "snr_out": 10 * np.log10(I2 / error)}
    expected["delta_snr"] = expected["snr_out"] - expected["snr_in"]

    truth = Truth(torch.tensor(s)[None, :, None], torch.tensor(s.sum(0))[None, None], 10_000)
    match = Match(
        truth, torch.tensor(y).flip(0)[None], None, mask_stft(10_000), torch.tensor(mask).flip(0)[None]
    )
    for name, found in match.scores([built_in_metrics()[name] for name in expected]).items():
        np.testing.assert_allclose(found[0], expected[name], atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 10_000, 16_000, 44_100])
@pytest.mark.parametrize("name", ["stoi", "estoi"])
def test_stoi_matches_pystoi(rate, name):
    s = talkers(rate=rate).copy()
    s[0, rate // 2 : rate] = 0
    y = degraded(s, 0.4)
    theirs = [pystoi.stoi(a, b, rate, extended=name == "estoi") for a, b in zip(s, y, strict=True)]
    np.testing.assert_allclose(gpusep.score(s, y, rate, name)[name], theirs, atol=1e-3)


@pytest.mark.parametrize(("rate", "mode"), [(16_000, "wb"), (8000, "nb")])
def test_pesq_is_the_packages(rate, mode):
    s = talkers(rate=rate)
    y = degraded(s, 0.05)
    theirs = [pesq.pesq(rate, a, b, mode) for a, b in zip(s, y, strict=True)]
    np.testing.assert_allclose(gpusep.score(s, y, rate, "pesq")["pesq"], theirs, atol=0.02)


def test_a_crash_in_pesq_costs_only_its_own_score(monkeypatch):
    monkeypatch.setattr(pesq, "pesq", lambda rate, x, *_: os._exit(1) if x[0] == 1 else 3.0)
    s = talkers(4).copy()
    s[1, 0] = 10
    with pytest.warns(RuntimeWarning, match="crashed"):
        np.testing.assert_equal(gpusep.score(s, s, 16_000, "pesq")["pesq"], [3, np.nan, 3, 3])


def test_a_missing_pesq_package_is_named(monkeypatch):
    monkeypatch.setattr("gpusep.errors.find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pesq extra"):
        gpusep.score(talkers(), talkers(), 16_000, "pesq")


def test_musical_noise_grows_with_isolated_peaks():
    s, stft = torch.from_numpy(talkers()), mask_stft(16_000, 256, 256)
    S = stft.forward(s)
    inputs = torch.rand(S.shape, generator=torch.Generator().manual_seed(0))
    outputs = [3 * s, *(stft.inverse(S + 0.5 * (inputs < share), 32_000) for share in (0.001, 0.02))]
    none, few, many = (gpusep.score(s, y, 16_000, "musical_noise")["musical_noise"].mean() for y in outputs)
    assert none < 1e-3 < few < many <= 0.5


def test_perfect_estimates_reach_the_ceiling():
    s = talkers()
    scores = gpusep.score(s, s[::-1], 16_000, [*RATIOS, "si_sdr"])
    assert all((values == 100).all() for values in scores.values())
    assert gpusep.score(s[:1], degraded(s, 0.1)[:1], 16_000)["sir"] == 100


@pytest.mark.parametrize("metric", [name for name in FORMULAS if name not in ("pel", "pnr")])
@pytest.mark.parametrize("side", ["reference", "estimate"])
def test_silence_is_nan_with_a_reason_and_leaves_the_rest_alone(metric, side):
    s = talkers(seconds=1)
    y = degraded(s, 0.1)
    signals = {"reference": np.stack([s, s]), "estimate": np.stack([y, y])}
    signals[side][0, 0] = 0
    with pytest.warns(RuntimeWarning, match=f"the {side} is silent"):
        values = gpusep.score(*signals.values(), 16_000, metric, mixture=np.stack([s.sum(0)] * 2))[metric]
    assert np.isnan(values[0, 0]) and np.isfinite(values[0, 1])
    np.testing.assert_allclose(
        values[1], gpusep.score(s, y, 16_000, metric, mixture=s.sum(0))[metric], atol=1e-5
    )


@pytest.mark.parametrize(
    ("metric", "why"), [("stoi", "0.4 s"), ("estoi", "0.4 s"), ("pesq", "0.25"), ("pel", "binary")]
)
def test_a_score_that_does_not_exist_says_why(metric, why):
    s = talkers(seconds=0.1)
    with pytest.warns(RuntimeWarning, match=why):
        assert np.isnan(gpusep.score(s, s, 16_000, metric, mixture=s.sum(0))[metric]).all()


@given(st.integers(2, 3000), st.integers(-12, 12), st.sampled_from(["plain", "offset", "clipped", "twins"]))
def test_every_score_is_finite_or_explained_whatever_the_gain(length, exponent, kind):
    s = np.random.default_rng(length).laplace(size=(2, length)).astype(np.float32)
    s = {"plain": s, "offset": s + 50, "clipped": s.clip(-0.1, 0.1), "twins": s[[0, 0]]}[kind]
    y, names, gain = degraded(s, 0.1), [name for name in FORMULAS if name != "pesq"], 10.0**exponent
    with warnings.catch_warnings(record=True, action="always") as caught:
        plain, scaled = (gpusep.score(g * s, g * y, 8000, names, mixture=g * s.sum(0)) for g in (1, gain))
    for name, values in scaled.items():
        assert np.isfinite(values).all() or (
            not np.isinf(values).any() and any(name in str(w.message) for w in caught)
        )
        if kind == "plain" and length > 1100:
            np.testing.assert_allclose(values, plain[name], atol=0.01, err_msg=name)


AWKWARD = {
    "a silent gap": lambda s: s * (np.arange(s.shape[-1]) // 4000 != 1),
    "a DC offset": lambda s: s + 1,
    "clipping": lambda s: s.clip(-0.02, 0.02),
    "integers": lambda s: (s * 10_000).astype(np.int16),
    "very quiet": lambda s: s * 1e-15,
    "very loud": lambda s: s * 1e15,
    "an odd length": lambda s: s[:, :20_011],
    "a narrow band": lambda s: sosfilt(butter(16, 0.4, output="sos"), s),
    "a single source": lambda s: s[:1],
}


@pytest.mark.parametrize("case", AWKWARD)
def test_every_metric_prefers_the_better_estimate_of_an_awkward_signal(case):
    s = AWKWARD[case](talkers())
    names = [name for name in FORMULAS if name not in ("pel", "pnr")]
    good, bad = (gpusep.score(s, degraded(s, leak), 16_000, names, mixture=s.sum(0)) for leak in (0.003, 0.3))
    assert all(np.isfinite(scores[name]).all() for scores in (good, bad) for name in names)
    for name in ("sdr", "sar", "si_sdr", "sdr_gain", "pesq", "stoi", "estoi"):
        assert (good[name] > bad[name]).all(), name
