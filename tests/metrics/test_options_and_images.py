"""SI-SDR as a loss, the image measures, metrics' options, and what a match costs."""

from pathlib import Path

import fast_bss_eval
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mir_eval.separation import bss_eval_images

import gpusep
from gpusep.io import audio
from gpusep.metrics import truth
from gpusep.scenes.kinds import Room
from tests.material import mixtures

RATE = 10_000
BATCH = mixtures(Room(duration=0.8, rt60=0.15), 3)
IMAGES, S, X = BATCH.images, BATCH.images[:, :, 0], BATCH.mixture[:, 0]


def noisy(s, leak, seed=0):
    noise = torch.randn(s.shape, generator=torch.Generator().manual_seed(seed))
    return s + leak * s.flip(1) + leak * s.std() * noise


def test_si_sdr_gain_equals_fast_bss_evals_difference():
    y = noisy(S, 0.3).flip(1)
    expected = fast_bss_eval.si_sdr(S.double(), y.double())
    expected -= fast_bss_eval.si_sdr(S.double(), X[:, None].expand_as(S).double())
    torch.testing.assert_close(gpusep.score(S, y, RATE, "si_sdr_gain", mixture=X)["si_sdr_gain"], expected)


@pytest.mark.parametrize("channels", [1, 2])
def test_the_image_measures_equal_mir_evals(channels):
    s = IMAGES[:, :, :channels]
    y = (0.8 * noisy(s, 0.1) + 0.1 * s.roll(3, -1)).flip(1)
    signals = (s, y) if channels > 1 else (s[:, :, 0], y[:, :, 0])
    ours = gpusep.score(*signals, RATE, ["image_sdr", "isr"], multichannel=channels > 1)
    sdr, isr, *_ = bss_eval_images(s[2].mT.double().numpy(), y[2].flip(0).mT.double().numpy(), False)
    np.testing.assert_allclose([ours["image_sdr"][2], ours["isr"][2]], [sdr, isr], atol=1e-4)


def test_a_talker_in_one_channel_alone_has_image_measures():
    s = IMAGES[0].clone()
    s[0, 0] = 0
    scores = gpusep.score(s, 0.9 * s, RATE, ["image_sdr", "isr"], multichannel=True)
    np.testing.assert_allclose(list(scores.values()), 20, atol=0.01)


def test_the_command_scores_stereo_images_whole(cli):
    y = IMAGES[0] * torch.tensor([[1], [0.5]])
    for name, signal in zip(("s1", "s2", "y1", "y2"), (*IMAGES[0], *y), strict=True):
        audio.write(Path(f"{name}.wav"), signal.numpy(), RATE)
    Path("found.csv").write_text(
        cli("score --reference s1.wav s2.wav --estimate y2.wav y1.wav --metrics image_sdr sdr --csv").ok()
    )
    found, energies = pd.read_csv("found.csv"), IMAGES[0].square().sum(-1)
    np.testing.assert_allclose(
        found["image_sdr"], 10 * (energies.sum(-1) / (energies[:, 1] / 4)).log10(), 1e-5
    )
    assert found["sdr"].eq(100).all()


@pytest.mark.parametrize("taps", [1, 80, 1024])
def test_bss_eval_takes_any_number_of_taps(taps):
    y = noisy(S, 0.2)
    *theirs, _ = fast_bss_eval.bss_eval_sources(S.double(), y.double(), filter_length=taps)
    np.testing.assert_allclose(list(gpusep.score(S, y, RATE, taps=taps).values()), theirs, atol=1e-4)


@pytest.mark.usefixtures("unrendered")
def test_other_options_are_other_columns_and_lose_nothing(sweep, cli):
    assert "The column sdr is SDR [taps=8]" in sweep("metrics=[sdr] metric.taps=8").ok()
    assert gpusep.load_results("out")["sdr_options"].eq("taps=8").all()
    short = gpusep.load_results("out")["sdr"]
    sweep("metrics=[sdr,stoi] metric.taps=512,64").ok()
    table = gpusep.load_results("out")
    assert table["sdr[taps=8]"].equals(short) and table["stoi"].notna().all()
    assert (short < table["sdr[taps=64]"]).all() and (table["sdr[taps=64]"] < table["sdr"]).all()
    assert "SDR [taps=8]" in cli("report out --metric sdr[taps=8]").ok()


def test_an_option_that_no_metric_takes_is_not_passed_over(sweep):
    assert (
        "metric.taps has no effect: it needs one of the metrics sdr"
        in sweep("metrics=[stoi] metric.taps=8").ok()
    )
    sweep("metric.taps=8,64 method.iterations=1,2 hydra/sweeper=optuna").refused("give metric.taps one value")
    both = gpusep.score(S, noisy(S, 0.2), RATE, [{"name": "sdr", "taps": 8}, "sdr"], taps=64)
    assert (both["sdr[taps=8]"] < both["sdr"]).all()
    sweep("metric.tap=8").refused("did you mean metric.taps")
    sweep("metric.taps=0").refused("metric.taps must be between")
    for options, words in (({"taps": 8}, "no effect"), ({"tap": 8}, "did you mean taps")):
        with pytest.raises(gpusep.InputError, match=words):
            gpusep.score(S, S, RATE, "stoi", **options)


@given(st.integers(0, 10**6), st.floats(0, 1.5), st.integers(0, 40))
def test_the_order_is_bss_evals_whatever_is_asked_for(seed, leak, delay):
    s = S[..., :3000]
    mixing = torch.eye(2) + leak * torch.randn(3, 2, 2, generator=torch.Generator().manual_seed(seed))
    y = (mixing @ noisy(s, 0.05)).roll(delay, -1).flip(1)
    with pytest.warns(RuntimeWarning):  # of the delay, and always of pel
        quick, full = (
            gpusep.score(s, y, RATE, [m, "pel"], mixture=s.sum(1), order=True) for m in ("snr_in", "sir")
        )
    assert quick["order"].equal(full["order"])


def test_bss_eval_is_spent_only_on_mixtures_in_doubt(monkeypatch):
    sizes, real = [], truth.BssEval
    monkeypatch.setattr(truth, "BssEval", lambda s, taps: sizes.append(len(s)) or real(s, taps))
    y = noisy(S, 0.1)
    gpusep.score(S, y, RATE, "stoi")
    y[1] = X[1]
    gpusep.score(S, y, RATE, "si_sdr")
    assert sizes == []
    gpusep.score(S, y, RATE, "stoi")
    assert sizes == [1]


def test_si_sdr_is_a_permutation_invariant_loss():
    s, y = S[:1, :, 2000:2020].double(), noisy(S, 0.3)[:1, :, 2000:2020].flip(1).double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda y: gpusep.score(s, y, RATE, "si_sdr")["si_sdr"], y, eps=1e-8, atol=1e-3
    )
    y = torch.randn(20, 3, 500, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    s = y.roll(1, 0)
    scores = gpusep.score(s, y.clone().requires_grad_(), RATE, "si_sdr")["si_sdr"]
    torch.testing.assert_close(scores, fast_bss_eval.si_sdr(s, y))


def test_no_gradient_comes_from_silence_perfection_or_other_metrics():
    s, y = S.clone(), noisy(S, 0.1)
    s[0, 0], y[1, 1], y[2, 0] = 0, 0, S[2, 0]
    with pytest.warns(RuntimeWarning, match="silent"):
        scores = gpusep.score(s, y.requires_grad_(), RATE, ["stoi", "si_sdr_gain", "sdr"], mixture=X)
    scores["si_sdr_gain"].nanmean().backward()
    assert y.grad.isfinite().all() and y.grad.any(-1).tolist() == [
        [False, True],
        [True, False],
        [False, True],
    ]
    assert scores["sdr"].requires_grad and not scores["stoi"].requires_grad
    assert gpusep.score(S[2], list(y[2]), RATE, "si_sdr")["si_sdr"].requires_grad
    with torch.no_grad():
        assert not gpusep.score(S[:1], y[:1], RATE, "si_sdr")["si_sdr"].requires_grad


def test_a_users_metric_may_ask_for_the_mixture_the_text_and_the_facts():
    def bearing(reference, estimate, facts):
        return facts.pop("angle")

    @gpusep.batched
    def residue(reference, estimate, mixture, facts):
        assert [len(row) for row in facts] == [2] * len(reference)
        return (mixture - reference.sum(1, keepdim=True)).abs().amax(-1)

    def letters(reference, estimate, *, transcript):
        return len(transcript)

    table = gpusep.study(
        None, {"scene.duration": 0.5}, method="auxiva", mixtures=2, metrics=[residue, bearing]
    )
    assert table["residue"].lt(1e-6).all() and table["bearing"].equals(table["angle"])
    texts = [["a", "bb"], ["ccc", ""], ["e", "f"]]
    assert gpusep.score(S, S.flip(1), RATE, [letters], transcripts=texts)["letters"].tolist() == [
        [1, 2],
        [3, 0],
        [1, 1],
    ]
    for metric, words in (
        (letters, "transcripts="),
        (bearing, "run a study"),
        (lambda s, y, text: 0, "transcript"),
    ):
        with pytest.raises(gpusep.InputError, match=words):
            gpusep.score(S, S, RATE, [metric])
