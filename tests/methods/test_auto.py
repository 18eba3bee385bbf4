"""auto and the steps that it is made of, cACGMM among them."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

import gpusep
from gpusep.bss.clustering import Directions, in_each_bin, in_each_frame
from gpusep.bss.crosstalk import as_heard, without_crosstalk
from gpusep.bss.full_rank import FullRank
from gpusep.bss.guided import Guided
from gpusep.bss.motion import are_moving, in_blocks
from gpusep.bss.noise import noise_floor, noise_share
from gpusep.bss.permutation import align_bands, in_order
from gpusep.dsp.elementwise import power
from gpusep.dsp.regression import Regression, lagged
from gpusep.dsp.stft import Stft
from gpusep.scenes.kinds import Room, SmsWsj
from tests.material import agreement_db, mixtures
from tests.oracles import arrays as oracle

RATE = 4000
STFT = Stft(128, 128, 32)
quickly = settings(max_examples=20, derandomize=True, deadline=None)


@cache
def room(count=1, **options):
    return mixtures(
        Room(**{"sample_rate": RATE, "duration": 4, "spacing": 0.2, "rt60": 0.15} | options), count
    )


def sdr(batch, method, **options):
    y = gpusep.separate(batch.mixture, RATE, method, batch.images.shape[1], **options)
    return float(gpusep.score(batch.images[:, :, 0], y, RATE, ["sdr"])["sdr"].mean())


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.cfloat, generator=torch.Generator().manual_seed(seed))


def bursts(talkers, bins, frames):
    """Spectra ``(1, talker, freq, frame)`` that pause for long stretches, as speech does."""
    loudness = torch.rand(talkers, 1, frames // 20, generator=torch.Generator().manual_seed(0)) ** 6
    return normal(1, talkers, bins, frames) * loudness.repeat_interleave(20, -1)


@pytest.mark.parametrize("noise_class", [False, True])
@pytest.mark.parametrize(("pooled", "axis"), [(in_each_bin, -1), (in_each_frame, -2)])
@pytest.mark.parametrize(("mics", "talkers"), [(2, 3), (4, 2)])
def test_cacgmm_follows_its_equations(mics, talkers, pooled, axis, noise_class):
    X = STFT.forward(room(mics=mics, noise_db=-20).mixture)[:, :, 1:-1]
    start = normal(1, talkers, *X.shape[2:]).real.softmax(1)
    share = noise_share(power(X).sum(1, keepdim=True))[0, 0].numpy() if noise_class else None
    # The likelihood does not depend on whitening, but the first weights, which are of unit vectors, do.
    by_bin = X[0].transpose(0, 1).cdouble().numpy()
    Z = np.linalg.solve(np.linalg.cholesky(by_bin @ oracle.adjoint(by_bin)), by_bin)
    found = Directions.of(X, talkers, noise_class).clustered(start, pooled, 6)
    assert agreement_db(oracle.cacgmm(Z, start[0].double().numpy(), 6, axis, share), found[0]) > 50


def test_cacgmm_gains_from_its_noise_class_and_from_more_microphones():
    noisy = {"sample_rate": RATE, "duration": 5, "noise_db": -10}
    six, three = (mixtures(SmsWsj(use_mics=use, **noisy), 3) for use in (None, (0, 2, 4)))
    assert sdr(six, "cacgmm") > max(sdr(three, "cacgmm"), sdr(six, "cacgmm", noise_class=False) + 1)


@quickly
@given(st.integers(2, 4), st.integers(0, 2**16), st.sets(st.integers(0, 257), min_size=2, max_size=2))
def test_a_run_of_bands_in_another_order_is_mended(talkers, seed, ends):
    random, (low, high) = torch.Generator().manual_seed(seed), sorted(ends)
    activity = torch.rand(1, talkers, 1, 200, generator=random).repeat(1, 1, 257, 1)
    activity[:, :, low:high] = activity[:, torch.randperm(talkers, generator=random), low:high]
    mended = in_order(activity, align_bands(activity))
    in_one_order = (mended == mended.mode(2, keepdim=True).values).all(-1).all(1)
    assert in_one_order.sum() >= 257 - 2 * 15  # the widest band has 30 bins, and each end may split one


@quickly
@given(st.integers(-4, 3), st.integers(1, 5), st.integers(1, 3))
def test_a_regression_on_frames_is_weighted_least_squares(first, count, channels):
    lags, X, y = range(first, max(first + count, 1)), normal(1, channels, 80), normal(1, 1, 80, seed=1)
    weight = normal(1, 1, 80, seed=2).abs() + 0.1
    A = np.concatenate([np.roll(pad(X[0], (8, 8)).numpy(), lag, -1)[:, 8:-8] for lag in lags]).T
    root, target = weight.sqrt().numpy().ravel(), y.numpy().ravel()
    expected = target - A @ np.linalg.lstsq(A * root[:, None], target * root)[0]
    assert agreement_db(expected, Regression.of(y, lagged(X, lags)).unpredicted(weight, 0).ravel()) > 80


@pytest.mark.parametrize("talkers", [2, 3])
def test_crosstalk_from_other_frames_is_cancelled(talkers):
    S = bursts(talkers, 8, 2000)
    leaky = S + 0.2 * pad(S, (3, -3)).roll(1, 1) + 0.2j * pad(S, (-2, 2)).roll(1, 1)
    images = 2 * S + 0.5j * pad(S, (1, -1))
    assert agreement_db(S, leaky) < 12
    assert agreement_db(images, as_heard(without_crosstalk(leaky, 4), images.sum(1, keepdim=True))) > 25


@pytest.mark.parametrize("mics", [2, 3])
def test_the_full_rank_model_gains_likelihood_and_its_filter_follows_its_equation(mics):
    batch = room(mics=mics, sources=3, noise_db=-20)
    mixture = Guided.of(batch.mixture, STFT, (1, 1, 1), batch.images[:, :, 0])
    first = FullRank.of(mixture, batch.images[:, :, 0])
    Z, likelihoods = mixture.white.Z[0].transpose(0, 1).cdouble().numpy(), []
    for model in (first, first.refitted(1), first.refitted(4)):
        images, likelihood = oracle.full_rank_wiener(Z, model.v[0].numpy(), model.R[0].movedim(-1, 1).numpy())
        likelihoods.append(likelihood)
    assert likelihoods == sorted(set(likelihoods))
    at_mic = np.einsum("mf,nfmt->nft", mixture.white.back[0, 1].numpy(), images[:3])
    assert agreement_db(STFT.inverse(torch.tensor(at_mic), 4 * RATE), model.talkers()[0]) > 50


def test_digital_silence_does_not_hide_the_noise():
    P = power(normal(1, 4, 8, 500)).sum(1)
    assert torch.allclose(noise_floor(pad(P, (200, 0))), noise_floor(P), rtol=0.3)


def test_talkers_who_walk_are_told_from_those_who_take_turns():
    scene = {"count": 2, "mics": 4, "duration": 20, "sample_rate": 8000}
    assert are_moving(room(speed=0.3, **scene).mixture, 8000, 2).all()
    assert not are_moving(room(overlap=0.3, **scene).mixture, 8000, 2).any()


@quickly
@given(st.integers(2, 4), st.integers(100, 999))
def test_blocks_in_any_order_are_joined_into_whole_talkers(talkers, length):
    x, random = normal(2, talkers, length).real, torch.Generator().manual_seed(0)
    x = x + 0.9 * x.roll(1, -1) * torch.linspace(-1, 1, talkers)[:, None]  # voices of their own

    def shuffled(blocks):
        return torch.stack([block[torch.randperm(talkers, generator=random)] for block in blocks])

    y = in_blocks(shuffled, x, 100, Stft(16, 16, 8))
    assert agreement_db(x.sort(1).values, y.sort(1).values) > 80
    assert all(any(torch.allclose(a, b, atol=1e-5) for b in x[1]) for a in y[1])


def test_auto_follows_talkers_who_move_without_changing_those_who_stay():
    moving, still = (
        room(count, mics=4, duration=20, speed=speed, rt60=0.2) for count, speed in ((3, 0.3), (1, 0))
    )
    assert sdr(moving, "auto") > max(sdr(moving, "online_auxiva"), sdr(moving, "auxiva"))
    both = torch.cat([moving.mixture[:1], still.mixture])
    for x, y in zip(both, gpusep.separate(both, RATE, "auto", 2), strict=True):
        assert agreement_db(gpusep.separate(x, RATE, "auto", 2), y) > 40


@pytest.mark.parametrize("noise", [{}, {"noise_db": -25}, {"noise_db": -10, "noise": "diffuse"}])
def test_auto_loses_nothing_by_having_more_microphones(noise):
    two, eight = (room(2, mics=8, spacing=0.08, use_mics=use, **noise) for use in ((0, 7), None))
    assert sdr(eight, "auto") > max(sdr(two, "auto") - 0.3, sdr(eight, "cacgmm") + 2)


def test_a_loud_talker_does_not_crowd_a_quiet_one_out_of_the_components():
    images = room(mics=8, spacing=0.1, rt60=0.3).images * torch.tensor([1, 0.05])[:, None, None]
    white = Guided.of(images.sum(1), Stft(512, 512, 128), (0, 0), images[:, :, 0]).white
    quiet = Stft(512, 512, 128).forward(images[:, 1]).cdouble()
    kept = torch.einsum("bmcf,bcnf,bnft->bmft", white.back[:, :, :2], white.V[:, :2], quiet)
    assert agreement_db(quiet, kept) > 5


def test_auto_leads_spatial_clustering_with_more_talkers_than_microphones():
    batch = room(2, sources=3, mics=2, spacing=0.5, rt60=0.13, duration=6)
    assert sdr(batch, "auto") > sdr(batch, "cacgmm") + 2
