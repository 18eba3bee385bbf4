import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gpusep
from gpusep import testing
from gpusep.dsp.fft import irfft_
from gpusep.methods.registry import method_class
from tests.material import agreement_db

pytestmark = pytest.mark.filterwarnings("ignore:.*(silent or identical channels|gave only silence)")
every_method = pytest.mark.parametrize("method", gpusep.list_methods())
ON_CPU = [check for check in testing.CHECKS if check is not testing.agrees_on_cuda]


def sdr_gain(s, y):
    return gpusep.score(s, y, testing.SAMPLE_RATE, "sdr_gain", mixture=s.sum(-2))["sdr_gain"].mean()


@every_method
@pytest.mark.parametrize("check", ON_CPU)
def test_contract(method, check):
    check(testing.trial_of(method))


@every_method
def test_the_contract_is_kept_on_distinct_mixtures_that_are_really_separated(method):
    trial = testing.trial_of(method)
    y = trial(trial.images)
    assert agreement_db(y[0], y[1]) < 3
    gain = sdr_gain(trial.images[:, :, 0], y)
    assert abs(gain) < 1e-3 if method == "unprocessed" else gain > 4


AWKWARD = {
    "a dead channel": lambda x: x * torch.tensor([[1], [0]]),
    "identical channels": lambda x: x[..., [0, 0], :],
    "a DC offset": lambda x: x + 1,
    "a constant": lambda x: 0 * x + 1,
    "clipping": lambda x: x.clamp(-0.02, 0.02),
    "one click": lambda x: torch.eye(2, x.shape[-1]).expand_as(x),
    "two samples": lambda x: x[..., :2],
    "a single source": lambda x: x[:1],
    "very quiet": lambda x: x * 1e-30,
    "very loud": lambda x: x * 1e30,
}


@every_method
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_signals_give_bounded_outputs(method, case):
    trial = testing.trial_of(method)
    images = AWKWARD[case](trial.images[0, ..., :4000])
    most = 100 if method == "ebs" else 30  # the paper's inverse is not regularised
    assert trial(images).abs().max() <= most * images.sum(0).abs().max()


@every_method
@settings(max_examples=6)
@given(st.integers(2, 3000), st.integers(-20, 20), st.sampled_from(list(AWKWARD)[:5]), st.booleans())
def test_any_length_level_and_flaw_gives_finite_outputs(method, length, exponent, flaw, as_integers):
    trial = testing.trial_of(method)
    images = AWKWARD[flaw](trial.images[0, ..., 2000 : 2000 + length])
    images[..., length // 3 : length // 2] = 0
    images = (images * 10_000).int() if as_integers else images * 10.0**exponent
    y = trial(images)
    assert y.shape == (2, length) and y.isfinite().all()


@every_method
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda x: x.mT, "transposed"), (lambda x: x / 0, "infinite"), (lambda x: x * torch.nan, "NaN")],
)
def test_unusable_signals_are_refused(method, spoil, cause):
    trial = testing.trial_of(method)
    with pytest.raises(ValueError, match=cause):
        trial(trial.images, spoil(trial.images.sum(1)))


@every_method
def test_a_band_limited_mixture_is_separated(method):
    trial = testing.trial_of(method)
    spectra = torch.fft.rfft(trial.images[0])
    spectra[..., spectra.shape[-1] // 2 :] = 0
    images = irfft_(spectra)
    gain = sdr_gain(images[:, 0], trial(images))
    assert abs(gain) < 1e-3 if method == "unprocessed" else gain > 3


@every_method
def test_stages_have_the_names_that_the_method_declares(method):
    table = gpusep.study(
        {"scene.duration": [0.3]}, scene="anechoic", method=method, mixtures=1, metrics=["sdr"]
    )
    assert tuple(table["stage"].unique()) == method_class(method).stage_names


def shares_a_level(x):
    return x / x.std() * x.std(-1, keepdim=True) ** 2


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (lambda x: x[:, 1:], "keeps_shape_and_length"),
        (lambda x: x + 1e-4, "ignores_gain"),
        (lambda x: x / x.std() * x.std(), "keeps_silence_finite"),
        (lambda x: x * np.random.default_rng().random(), "repeats_itself"),
        (gpusep.batched(shares_a_level), "alone_equals_batched"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_contract_catches_a_users_faults(broken, complaint):
    with pytest.raises(AssertionError, match=complaint):
        gpusep.check_method(broken)


def test_a_sound_method_passes():
    assert "ignores_gain" in gpusep.check_method(lambda x: x[::-1])


def test_a_users_method_may_return_spare_outputs():
    assert "keeps_shape_and_length" in gpusep.check_method(lambda x: np.vstack([x, x[:1] - x[1:]]))
